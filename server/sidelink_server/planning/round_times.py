"""Each device's time in a round at its usual speeds, under given loans and edge shares."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sidelink_server.planning.network import AffineCost
from sidelink_server.planning.plan import NEVER_S, Floats, Ints, Move, PlanningProblem
from sidelink_shared.offload.policies import load_policy
from sidelink_shared.offload.steps import STEADY_POLICIES, Offloader
from sidelink_shared.offload.task import Policy
from sidelink_shared.system.invitation import Invitation
from sidelink_shared.system.timeline import lay_out
from sidelink_shared.system.world import Conditions

MOST_VISITS = 4  # simulated for each device, where it takes part only in some rounds


@dataclass(frozen=True)
class Holdings:
    held: Ints  # the samples that each device trains on
    pinned: Ints  # how many of them may not reach the edge


def holdings(problem: PlanningProblem, moves: Iterable[Move]) -> Holdings:
    profiles, position = problem.profiles, problem.positions
    held = [profile.samples for profile in profiles]
    pinned = [profile.private if profile.uses_edge else profile.samples for profile in profiles]
    for move in moves:
        sender, receiver = position[move.sender], position[move.receiver]
        for counts in (held,) if profiles[sender].uses_edge else (held, pinned):
            counts[sender] -= move.samples
            counts[receiver] += move.samples
    return Holdings(np.array(held), np.array(pinned))


class RoundTimes:
    """Round times for one problem. A table of them has a row per device and a column per round.

    A table stops once every device has settled: its last column stands for all later rounds too.
    """

    def __init__(self, problem: PlanningProblem, at_edge: Mapping[str, int] | None = None) -> None:
        """`at_edge` has the blocks that devices have uploaded, which count only while their shards stay as they are."""
        self.problem, self.job, self._at_edge = problem, problem.job, at_edge or {}
        job, scenario = self.job, self.job.scenario
        self.downlink_bps = _usual_downlinks_bps(problem)
        self.download_s = np.minimum(job.download_bits / self.downlink_bps, NEVER_S)
        self.upload_s = np.minimum(job.upload_bits / problem.each("uplink_bps"), NEVER_S)
        #: What a round costs a device that holds any sample: its download and its upload.
        self.overhead_s = self.download_s + scenario.world.latency_s + self.upload_s + scenario.world.latency_s
        #: What each sample adds to a round, computed locally (Cai eq. 9).
        self.sample_s = scenario.training.local_steps * job.flops_per_sample / problem.each("flops_per_s")
        #: How many more rounds a device can expect to be invited to.
        self.visits = 1 + (problem.rounds - 1) * scenario.invited / scenario.device_count
        self._simulated: dict[tuple[int, int, int, float], list[float]] = {}

    @cached_property
    def _policy(self) -> Policy:
        return load_policy(self.job.scenario)

    @property
    def local_cost(self) -> AffineCost:
        return AffineCost(self.overhead_s, self.sample_s)

    def local(self, held: Ints) -> Floats:
        """The table with no edge. Empty devices sit out."""
        return np.where(held > 0, self.overhead_s + self.sample_s * held, 0.0)[:, None]

    def table(self, holding: Holdings, shares: Floats) -> Floats:
        """The table when each device has `shares` FLOP/s at the edge."""
        users = np.flatnonzero((shares > 0) & (holding.held > holding.pinned)).tolist()
        keys = [(n, int(holding.pinned[n]), int(holding.held[n] - holding.pinned[n]), float(shares[n])) for n in users]
        self._simulated |= {key: self._simulate(*key) for key in keys if key not in self._simulated}
        rows = [self._simulated[key] for key in keys]
        table = self.local(holding.held).repeat(max(map(len, rows), default=1), axis=1)
        for device, row in zip(users, rows, strict=True):
            table[device] = row + row[-1:] * (table.shape[1] - len(row))
        return table

    def sum_s(self, table: Floats, rounds: int | None = None) -> Floats:
        """Each row's sum over that many rounds, or over all that are left."""
        steady_s = table[..., -1]
        return steady_s * (rounds or self.problem.rounds) + (table - steady_s[..., None]).sum(axis=-1)

    def capped(self, table: Floats) -> Floats:
        return np.minimum(table, self.job.scenario.training.deadline_s or np.inf)

    def total_s(self, table: Floats, held: Ints, rounds: int) -> float:
        """If every round waits for its slowest device, or until the deadline. A broadcast serves only the holders."""
        rounds_s = table.max(axis=0)
        if self.job.scenario.radio.downlink == "broadcast" and held.any() and not held.all():
            worst_bps = self.problem.each("downlink_bps")[held > 0].min()
            rounds_s += min(self.job.download_bits / worst_bps, NEVER_S) - self.download_s.max()
        return float(self.sum_s(self.capped(rounds_s), rounds))

    def _simulate(self, device: int, pinned: int, movable: int, share: float) -> list[float]:
        profile = self.problem.profiles[device]
        offloader, rounds_s = Offloader(self.job, profile, self._policy, pinned, movable), []
        conditions = Conditions.steady(profile.flops_per_s, profile.uplink_bps)
        scenario, at_edge = self.job.scenario, self._at_edge.get(profile.name, 0)
        rounds = range(self.problem.first_round, scenario.training.rounds + 1)
        downlink_bps = float(self.downlink_bps[device])
        for round_ in rounds[:MOST_VISITS] if self.problem.partial else rounds:
            invitation = Invitation(round_, 0.0, scenario.invited, downlink_bps, share, at_edge)
            timeline, _ = lay_out(offloader, conditions, invitation)
            rounds_s.append(timeline.total_s)
            uploaded = sum(blocks for _, blocks in timeline.block_uploads) * scenario.edge.keep_blocks
            if not uploaded and scenario.edge.policy in STEADY_POLICIES:
                break
            at_edge |= uploaded
        return rounds_s


def _usual_downlinks_bps(problem: PlanningProblem) -> Floats:
    """A broadcast runs at the worst rate in the cohort (Cai eq. 7): at best, that of a typical cohort's worst."""
    scenario, rates = problem.job.scenario, problem.each("downlink_bps")
    if scenario.radio.downlink == "unicast" or scenario.selection.concurrency:
        return rates
    return np.minimum(rates, np.sort(rates)[max(0, round((len(rates) + 1) / (scenario.invited + 1)) - 1)])


def standing(problem: PlanningProblem, moves: Iterable[Move]) -> tuple[Move, ...]:
    """The loans whose owner and borrower are both present."""
    return tuple(move for move in moves if move.sender in problem.positions and move.receiver in problem.positions)
