"""`balance` and `mix` where every round waits for every device, and each link has its own band (Cai eq. 20-25)."""

import copy
import math

import numpy as np

from sidelink_server.planning import edge, integer, lp_relaxation, mixing
from sidelink_server.planning.network import AffineCost, Cut, Network
from sidelink_server.planning.plan import Floats, Move
from sidelink_server.planning.pricing import Priced, Pricer
from sidelink_server.planning.round_times import holdings

MOST_PASSES = 4  # of planning with the edge, pricing the plan, and correcting each device's cost
MOST_SIMULATED = 600  # devices over those passes, which leaves large fleets fewer
WORTHWHILE = 0.99  # another pass must promise rounds this much shorter
MIX_TIMES = (0.25, 0.06, 0.0)  # tried in turn where `d2d.mix_time` is unset


class Balancer:
    """Cuts hold whatever the devices' costs, so each solve starts from those that earlier ones found."""

    def __init__(self, pricer: Pricer, rounds: int) -> None:
        self._pricer, self._problem, self._rounds = pricer, pricer.problem, rounds
        self._network = Network.of(pricer.problem, pricer.bps, rounds)
        self._deadline_s = pricer.problem.job.scenario.training.deadline_s or np.inf
        self._cuts: list[Cut] = []

    def fork(self) -> Balancer:
        """One whose answers do not depend on what this one is asked from now on."""
        twin = copy.copy(self)
        twin._cuts = list(self._cuts)
        return twin

    def bound_s(self, cost: AffineCost) -> float:
        return min(lp_relaxation.bound_s(self._network, cost, self._cuts), self._rounds * self._deadline_s)

    def balance(self, cost: AffineCost) -> tuple[Move, ...]:
        """The fastest loans. There are none if even they would not end the run sooner than its deadlines do."""
        moves = self._network.moves(self._problem, integer.best_loans(self._network, cost, self._cuts))
        if self._deadline_s < np.inf and self._total_s(moves, cost) >= self._rounds * self._deadline_s:
            return ()
        return moves

    def finish(self, balanced: tuple[Move, ...], cost: AffineCost) -> tuple[Move, ...]:
        """What the scenario's policy makes of a balanced plan."""
        d2d, pricer = self._problem.job.scenario.d2d, self._pricer
        if d2d.policy != "mix":
            return balanced
        if d2d.mix_time is not None:
            return self._mixed(balanced, cost, d2d.mix_time)
        best, least_s = balanced, math.inf if balanced else self._to_accuracy_s((), cost) * WORTHWHILE
        for share in MIX_TIMES if balanced or self._problem.delivered else MIX_TIMES[:-1]:
            moves = self._mixed(balanced, cost, share)
            if (total_s := self._to_accuracy_s(moves, cost)) < least_s:
                best, least_s = moves, total_s * WORTHWHILE
            if pricer.sending_s(moves) - pricer.sending_s(balanced) <= (1 - WORTHWHILE) * total_s:
                break
        return best

    def _mixed(self, balanced: tuple[Move, ...], cost: AffineCost, share: float) -> tuple[Move, ...]:
        most_s = self._pricer.sending_s(balanced) + share * self._total_s(balanced, cost)
        return mixing.mix(self._problem, self._pricer.bps, balanced, most_s)

    def _to_accuracy_s(self, moves: tuple[Move, ...], cost: AffineCost) -> float:
        pricer = self._pricer
        rounds = pricer.for_progress(pricer.price(moves, shares=np.zeros_like(cost.each_s))).rounds
        return pricer.sending_s(moves) + rounds * self._round_s(moves, cost)

    def _total_s(self, moves: tuple[Move, ...], cost: AffineCost) -> float:
        return self._pricer.sending_s(moves) + self._rounds * self._round_s(moves, cost)

    def _round_s(self, moves: tuple[Move, ...], cost: AffineCost) -> float:
        return min(cost.slowest_s(holdings(self._problem, moves).held), self._deadline_s)


def best(pricer: Pricer, balancer: Balancer) -> Priced:
    """The faster of the plan that counts on the edge and the one that does not."""
    times, shares = pricer.times, edge.offered(pricer.problem)
    bound_s = balancer.bound_s(times.local_cost)
    edge_off = balancer.fork()  # so that the joint plan is held against the very plan that the edge being off gives
    joint = _joint(pricer, balancer, edge.promising(times, shares)) if shares.any() else None
    if joint and joint.total_s <= bound_s:
        return joint
    local = pricer.price(edge_off.finish(edge_off.balance(times.local_cost), times.local_cost))
    return joint if joint and joint.total_s <= local.total_s else local


def _joint(pricer: Pricer, balancer: Balancer, shares: Floats) -> Priced:
    """Balance for the costs expected with the edge, see what devices would really do, and correct the costs."""
    cost = edge.first_cost(pricer.times, shares)
    found = latest = pricer.price(balancer.finish(balancer.balance(cost), cost))
    for _ in range(min(MOST_PASSES, MOST_SIMULATED // len(shares)) - 1):
        cost, worthwhile_s = edge.corrected_cost(pricer.times, latest.holding, shares), WORTHWHILE * latest.round_s
        if cost.level_s(latest.holding.held.sum()) > worthwhile_s:
            break
        balanced = balancer.balance(cost)
        if cost.slowest_s(holdings(pricer.problem, balanced).held) > worthwhile_s:
            break
        latest = pricer.price(balancer.finish(balanced, cost))
        found = min(found, latest, key=lambda priced: priced.total_s)
    return found
