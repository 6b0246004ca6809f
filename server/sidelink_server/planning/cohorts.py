"""The rounds to expect of given shards: the mean over many drawn cohorts, closed by the scheduler's rules.

The draws come from a stream of the planner's own, and are the same for every plan that it weighs. They use only the
world's statistics: a trace counts for how its rate is distributed, and not for when, and `world.changes` not at all.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from sidelink_server.planning import asynchronous, uncertainty
from sidelink_server.planning.plan import Floats, Ints, Mask
from sidelink_server.planning.round_times import RoundTimes
from sidelink_shared import seeds
from sidelink_shared.offload.steps import STEADY_POLICIES
from sidelink_shared.system import channel

INVITATIONS = 6_000  # drawn for each estimate
LEAST_ROUNDS, MOST_ROUNDS = 24, 800
MOST_CELLS = 100_000  # of a table of draws by device
NEWCOMER_SHARES = np.array([0, 0.03, 0.1, 0.3, 0.6, 1])  # of a cohort, which have yet to upload to the edge


@dataclass(frozen=True)
class Expected:
    round_s: float  # the mean, over the rounds planned for
    spread_s: float  # the standard deviation of one round
    devices: Ints  # (draw, seat): the cohorts
    used: Mask  # whose replies counted


class _Seats(NamedTuple):
    """Drawn cohorts, as arrays of (draw, seat)."""

    passes: Ints  # the row of the tables of draws that each seat takes its luck from
    devices: Ints
    filled: Mask


class Cohorts:
    """Each pass shuffles the fleet and cuts it into cohorts, so that every device is drawn equally often."""

    def __init__(self, times: RoundTimes, rounds: int) -> None:
        """`rounds` is how many the plan is expected to serve."""
        self._times, self._problem, self._scenario, self._rounds = times, times.problem, times.job.scenario, rounds
        self._count, self._deadline_s = len(times.sample_s), self._scenario.training.deadline_s or np.inf
        self._draws = min(MOST_ROUNDS, max(LEAST_ROUNDS, INVITATIONS // self._scenario.invited))
        #: The share of those rounds for which each device is expected to be online.
        self.online = uncertainty.online_shares(
            self._problem, rounds * float(np.median(times.overhead_s + self._own_s))
        )

    @property
    def _own_s(self) -> Floats:
        return self._times.sample_s * self._problem.each("samples")

    @cached_property
    def _luck(self) -> uncertainty.Luck:
        passes = max(LEAST_ROUNDS, min(self._draws, MOST_CELLS // self._count))
        rng = seeds.stream(self._scenario.seed, "planning", self._problem.first_round)
        return uncertainty.draw(self._times, self.online, passes, rng)

    def expect(self, held: Ints, table: Floats, drawn: Mask) -> Expected:
        """`table` has each device's rounds at its usual speeds, and `drawn` marks those that may be invited."""
        times, scenario = self._times, self._scenario
        if not drawn.any():
            return Expected(0.0, 0.0, np.zeros((1, 1), np.int64), np.zeros((1, 1), bool))
        work_s = np.maximum(table - times.overhead_s[:, None], 0)
        if scenario.edge.policy not in STEADY_POLICIES:
            work_s = work_s.mean(axis=1, keepdims=True)
        later_s, extra_s = work_s[:, -1], (work_s - work_s[:, -1:]).sum(axis=1)
        invited = min(1, scenario.invited / max(1, self.online[drawn].sum()))
        newcomers = (1 - invited) ** np.arange(self._rounds)
        if scenario.selection.concurrency:
            return self._asynchronous(held, later_s + extra_s * newcomers.mean(), drawn)
        seats = self._seats(drawn)
        rounds_s, used = self._close(seats, self._took_s(seats, held, later_s[seats.devices], drawn))
        means_s = [rounds_s.mean()]
        for share in NEWCOMER_SHARES[1:] if extra_s.any() else ():
            first_s = extra_s[seats.devices] * (self._luck.newness[seats.passes, seats.devices] < share)
            means_s.append(
                self._close(seats, self._took_s(seats, held, later_s[seats.devices] + first_s, drawn))[0].mean()
            )
        mean_s = np.interp(newcomers, NEWCOMER_SHARES[: len(means_s)], means_s).mean()
        return Expected(float(mean_s), float(rounds_s.std()), seats.devices, used)

    def _seats(self, drawn: Mask) -> _Seats:
        luck, size = self._luck, min(self._scenario.invited, int(drawn.sum()))
        cohorts = max(1, int(self.online[drawn].sum()) // size)
        order = luck.order[: math.ceil(self._draws / cohorts)]
        free = drawn[order] & np.take_along_axis(luck.online[: len(order)], order, axis=1)
        first = np.argsort(~free, axis=1, kind="stable")[:, : cohorts * size]
        devices = np.take_along_axis(order, first, axis=1).reshape(-1, size)
        filled = np.take_along_axis(free, first, axis=1).reshape(-1, size)
        passes = np.arange(len(order)).repeat(cohorts)[:, None]
        whole = filled.all(axis=1) | (np.arange(len(passes)) % cohorts == 0)  # a pass's leftovers make no cohort
        return _Seats(passes[whole], devices[whole], filled[whole])

    def _took_s(self, seats: _Seats, held: Ints, work_s: Floats, drawn: Mask) -> Floats:
        """Each invitation's time, or NaN where the device never answers."""
        times, luck, scenario, training = self._times, self._luck, self._scenario, self._scenario.training
        at = seats.passes, seats.devices
        steps = training.local_steps * np.ceil(np.maximum(held, 1) / (training.batch_size or np.maximum(held, 1)))
        if scenario.world.cpu_jitter:
            sigma = np.sqrt(np.log1p(np.expm1(scenario.world.cpu_jitter**2) / steps))[seats.devices]
            work_s = work_s * np.exp(sigma * luck.jitter[at] - sigma**2 / 2)
        download_s = luck.download_s[at] * seats.filled
        if scenario.radio.downlink == "broadcast" and not scenario.selection.concurrency:
            download_s = download_s.max(axis=1, keepdims=True)
        upload_s = luck.upload_s[at] * self._band_factor(int(drawn.sum()))[seats.devices]
        overhead_s = download_s + upload_s + 2 * times.job.scenario.world.latency_s
        if training.partial_work:
            step_s = np.maximum(work_s / steps[seats.devices], 1e-300)
            fitting = np.floor((self._deadline_s - overhead_s) / step_s)
            work_s = np.where(fitting > 0, np.minimum(work_s, fitting * step_s), work_s)
        return np.where(seats.filled & ~luck.absent[at], overhead_s + work_s, np.nan)

    def _band_factor(self, holders: int) -> Floats:
        """With fewer devices at work than usual, each has more of the uplink band, and its upload takes less."""
        problem, radio, invited = self._problem, self._scenario.radio, self._scenario.invited
        if holders >= invited or not problem.specs:
            return np.ones(self._count)
        received_w = self._received_w
        usual, now = (channel.rate_bps(radio, radio.bandwidth_hz / n, received_w) for n in (invited, holders))
        return np.divide(usual, now, out=np.ones(self._count), where=now > 0)

    @cached_property
    def _received_w(self) -> Floats:
        """At the server; 0 for a device whose uplink's rate is given."""
        problem = self._problem
        modelled = [not (spec.uplink_bps or spec.uplink_trace) for spec in uncertainty.specs(problem)]
        distance_m = np.hypot(*problem.each("position_m").T)
        return channel.gain(self._scenario.radio, distance_m) * problem.each("tx_power_w") * modelled

    def _close(self, seats: _Seats, took_s: Floats) -> tuple[Floats, Mask]:
        """A round closes at its K-th reply, or else when the last device has answered or run out of time."""
        wanted = min(self._scenario.cohort, took_s.shape[1])
        closed_s = np.partition(np.nan_to_num(took_s, nan=np.inf), wanted - 1, axis=1)[:, wanted - 1]
        closed_s = np.minimum(np.minimum(closed_s, np.nan_to_num(took_s).max(axis=1)), self._deadline_s)
        return closed_s, took_s <= closed_s[:, None]

    def _asynchronous(self, held: Ints, work_s: Floats, drawn: Mask) -> Expected:
        devices = np.flatnonzero(drawn)[None, :]
        passes = np.arange(len(self._luck.order))[:, None]
        seats = _Seats(passes, devices, self._luck.online[passes, devices])
        took_s = self._took_s(seats, held, work_s[devices], drawn)
        rounds_s, replies = asynchronous.simulate(self._scenario, took_s, self._rounds)
        return Expected(float(rounds_s.mean()), float(rounds_s.std()), devices[0, replies], replies >= 0)
