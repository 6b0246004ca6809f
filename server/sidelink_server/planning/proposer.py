"""The built-in D2D policies, `balance` and `mix`, for devices that work at a given pace."""

import copy

import numpy as np

from sidelink_server.planning import integer, lp_relaxation, mixing
from sidelink_server.planning.forecast import holdings
from sidelink_server.planning.links import links, transfer_s
from sidelink_server.planning.network import AffineCost, Cut, Network
from sidelink_server.planning.plan import Move, PlanningProblem


class Proposer:
    """Cuts hold at every pace, so each solve starts from those that earlier ones found."""

    def __init__(self, question: PlanningProblem) -> None:
        self.question = question
        self.bps = links(question.job, question.profiles).bps
        offline = [question.positions[name] for name in question.offline & question.positions.keys()]
        self.bps[offline] = self.bps[:, offline] = 0
        self._network = Network.of(question, self.bps)
        self._deadline_s = question.job.scenario.training.deadline_s or np.inf
        self._cuts: list[Cut] = []

    def fork(self) -> "Proposer":
        """A proposer whose answers do not depend on what this one is asked from now on."""
        twin = copy.copy(self)
        twin._cuts = list(self._cuts)
        return twin

    def bound_s(self, pace: AffineCost) -> float:
        return min(lp_relaxation.bound_s(self._network, pace, self._cuts), self.question.rounds * self._deadline_s)

    def balance(self, pace: AffineCost) -> tuple[Move, ...]:
        """The fastest loans. There are none if even they would not end the run sooner than its deadlines do."""
        moves = self._network.moves(self.question, integer.best_loans(self._network, pace, self._cuts))
        if self._deadline_s < np.inf and self._total_s(moves, pace) >= self.question.rounds * self._deadline_s:
            return ()
        return moves

    def finish(self, balanced: tuple[Move, ...], pace: AffineCost) -> tuple[Move, ...]:
        """What the scenario's policy makes of a balanced plan."""
        d2d = self.question.job.scenario.d2d
        if d2d.policy != "mix":
            return balanced
        most_s = transfer_s(self.question, self.bps, balanced) + (
            0.25 if d2d.mix_time is None else d2d.mix_time
        ) * self._total_s(balanced, pace)
        return mixing.mix(self.question, self.bps, balanced, most_s)

    def _total_s(self, moves: tuple[Move, ...], pace: AffineCost) -> float:
        round_s = min(pace.slowest_s(holdings(self.question, moves).held), self._deadline_s)
        return transfer_s(self.question, self.bps, moves) + self.question.rounds * round_s
