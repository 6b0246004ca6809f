"""What a set of loans is expected to cost, with the best use of the edge: the figure that the planner minimises."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from sidelink_server.planning import convergence, edge
from sidelink_server.planning.cohorts import Cohorts
from sidelink_server.planning.links import transfer_s, usable_bps
from sidelink_server.planning.plan import Floats, Mask, Move, PlanningProblem
from sidelink_server.planning.round_times import Holdings, RoundTimes, holdings

# In a world that changes, a plan must be expected to save at least the sum of these:
LEAST_GAIN = 0.01  # of the run
TRANSFER_MARGIN = 0.25  # of its transfer, which is certain while the saving is not
NOISE_MARGIN = 0.5  # standard deviations of the saving in one run
MODEL_MARGIN = 0.03  # of the run, if the saving rests on the model of convergence

ROUNDS_FACTORS = 0.02, 1e6  # limits on that model, for plans under which hardly any reply is in time


@dataclass(frozen=True)
class Priced:
    moves: tuple[Move, ...]
    holding: Holdings
    shares: Floats  # of the edge
    rested: Mask
    table: Floats  # each device's rounds at its usual speeds
    transfer_s: float
    round_s: float  # the mean
    rounds: float  # that it is expected to need
    spread_s: float = 0.0  # the standard deviation of their sum

    @property
    def total_s(self) -> float:
        return self.transfer_s + self.rounds * self.round_s


class Pricer:
    def __init__(self, problem: PlanningProblem, at_edge: Mapping[str, int] | None = None) -> None:
        self.problem, self.times, scenario = problem, RoundTimes(problem, at_edge), problem.job.scenario
        self.steady = scenario.steady and not scenario.training.partial_work
        #: Whether plans are judged by the time to equal accuracy, and not by that of equally many rounds.
        self.counts_progress = bool(scenario.training.target_accuracy or scenario.d2d.policy == "mix")
        self._nobody = np.zeros(len(problem.profiles), bool)

    @cached_property
    def bps(self) -> Floats:
        return usable_bps(self.problem)

    @cached_property
    def own_labels(self) -> Floats:
        return convergence.own_labels(self.problem)

    @cached_property
    def rounds(self) -> int:
        """How many the devices' own shards are expected to need."""
        return convergence.rounds_needed(self.problem, convergence.skews(self.own_labels))

    @cached_property
    def cohorts(self) -> Cohorts:
        return Cohorts(self.times, self.rounds)

    def sending_s(self, moves: tuple[Move, ...]) -> float:
        return transfer_s(self.problem, self.bps, moves) if moves else 0.0

    def price(self, moves: tuple[Move, ...], rested: Mask | None = None, shares: Floats | None = None) -> Priced:
        """For `rounds` rounds. Without `shares`, the edge serves those for whom it is worthwhile."""
        holding, rested = holdings(self.problem, moves), self._nobody if rested is None else rested
        options = self._edge_options(holding, rested) if shares is None else [shares]
        sending_s = self.sending_s(moves)
        return min((self._with(moves, holding, each, rested, sending_s) for each in options), key=lambda p: p.total_s)

    def for_progress(self, priced: Priced) -> Priced:
        """For as many rounds as make the progress of `rounds` rounds on the devices' own shards."""
        if not self.counts_progress:
            return priced
        counts = convergence.labels_after(self.problem, self.own_labels, priced.moves)
        own, made = self._own_progress, self._progress(priced, counts)
        factor = float(np.clip((own + 1e-12) / (made + 1e-12), *ROUNDS_FACTORS))
        return replace(priced, rounds=priced.rounds * factor, spread_s=priced.spread_s * math.sqrt(factor))

    def pays(self, new: Priced, old: Priced) -> bool:
        """Whether `new` is expected to be enough quicker that it will hardly ever prove slower."""
        margin_s = MODEL_MARGIN * old.total_s * (new.rounds != old.rounds)
        if not self.steady:
            margin_s += LEAST_GAIN * old.total_s + TRANSFER_MARGIN * new.transfer_s
            margin_s += NOISE_MARGIN * math.hypot(new.spread_s, old.spread_s)
        return new.total_s + margin_s < old.total_s

    def _edge_options(self, holding: Holdings, rested: Mask) -> list[Floats]:
        """In a changing world, shares that help each device at its usual speeds are still held against having none."""
        shares = np.where((holding.held > holding.pinned) & ~rested, edge.offered(self.problem), 0.0)
        if not edge.may_withhold(self.problem.job):
            return [shares]
        shares = edge.worthwhile(self.times, holding, shares)
        return [shares, np.zeros_like(shares)] if shares.any() and not self.steady else [shares]

    @cached_property
    def _own_progress(self) -> float:
        return self._progress(self.price((), shares=np.zeros(len(self._nobody))), self.own_labels)

    def _progress(self, priced: Priced, counts: Floats) -> float:
        held = priced.holding.held
        expected = self.cohorts.expect(held, priced.table, (held > 0) & ~priced.rested)
        return convergence.progress(self.problem, held, convergence.skews(counts), expected)

    def _with(
        self, moves: tuple[Move, ...], holding: Holdings, shares: Floats, rested: Mask, sending_s: float
    ) -> Priced:
        table, rounds = self.times.table(holding, shares), self.rounds
        if self.steady:
            round_s, spread_s = self.times.total_s(table, holding.held, rounds) / rounds, 0.0
        else:
            expected = self.cohorts.expect(holding.held, table, (holding.held > 0) & ~rested)
            round_s, spread_s = expected.round_s, expected.spread_s * math.sqrt(rounds)
        return Priced(moves, holding, shares, rested, table, sending_s, round_s, rounds, spread_s)
