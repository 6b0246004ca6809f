"""The fastest plan in whole samples.

Room for whole samples grows in steps, so each cut is a staircase of round time against transfer time, and no plan
lies below it. The search takes the best corner above all known staircases and asks a maximum flow whether the samples
fit. If they do, that corner is the optimum; if not, the flow gives one more cut.
"""

from dataclasses import dataclass

import numpy as np

from sidelink_server.planning import flows
from sidelink_server.planning.network import AffineCost, Cut, Network
from sidelink_server.planning.plan import Floats, Ints

EXACT_TRIES = 8  # after these, a corner is tried with a little more time, which ends the search sooner
TOLERANCE = 8e-4  # that extra time, as a share of the total


@dataclass(frozen=True)
class Staircase:
    """After a transfer of `transfer_s[n]` or more, but less than the next, a round takes at least `round_s[n]`."""

    transfer_s: Floats  # rising from 0
    round_s: Floats  # falling

    def at(self, transfer_s: Floats) -> Floats:
        return self.round_s[np.searchsorted(self.transfer_s, transfer_s, side="right") - 1]

    def above(self, other: Staircase) -> Staircase:
        transfer_s = np.union1d(self.transfer_s, other.transfer_s)
        round_s = np.maximum(self.at(transfer_s), other.at(transfer_s))
        corners = np.append(True, round_s[1:] < round_s[:-1])
        return Staircase(transfer_s[corners], round_s[corners])


def best_loans(network: Network, cost: AffineCost, cuts: list[Cut]) -> Ints:
    """The samples to lend on each link. It starts from `cuts`, and adds to them those it finds."""
    staying_s = cost.slowest_s(network.own)
    stairs = Staircase(np.zeros(1), np.array([min(cost.level_s(network.own.sum()), staying_s)]))
    unused = list(cuts)
    tries = 0
    while True:
        while unused:
            stairs = stairs.above(_staircase(unused.pop(), network, cost, stairs.round_s[-1], staying_s))
        totals_s = network.rounds * stairs.round_s + stairs.transfer_s + network.latency_s * (stairs.transfer_s > 0)
        best = totals_s.argmin()
        round_s, transfer_s = stairs.round_s[best], stairs.transfer_s[best]
        if tries >= EXACT_TRIES:
            gain_s = network.rounds * staying_s - totals_s[best]
            extra_s = max(0, min(TOLERANCE * totals_s[best], gain_s / 2)) / 2
            round_s, transfer_s = round_s + extra_s / network.rounds, transfer_s + extra_s * (transfer_s > 0)
        found = _fit(network, cost.integer_room(round_s), network.room(transfer_s).astype(np.int64))
        if not isinstance(found, Cut):
            return found
        cuts.append(found)
        unused.append(found)
        tries += 1


def _fit(network: Network, device_room: Ints, link_room: Ints) -> Ints | Cut:
    """Loans that fit the rooms and the budget and are closest to those delivered, or a cut that rules out all."""
    if cut := flows.bottleneck(network, device_room, link_room):
        return cut
    loans, over_budget = flows.fewest_loans(network, device_room, link_room, network.delivered)
    if network.delivered.any():
        loans = _one_way(network, loans)
        if loans.sum() > network.budget:
            loans, over_budget = flows.fewest_loans(network, device_room, link_room, np.zeros_like(loans))
    return loans if loans.sum() <= network.budget else over_budget


def _one_way(network: Network, loans: Ints) -> Ints:
    """Cancel loans that face each other, which leaves every device with as many samples."""
    matrix = np.zeros((len(network.own),) * 2, np.int64)
    matrix[network.sender, network.receiver] = loans
    return np.maximum(loans - matrix[network.receiver, network.sender], 0)


def _staircase(cut: Cut, network: Network, cost: AffineCost, least_s: float, most_s: float) -> Staircase:
    """The cut's corners, for rounds between those two times."""
    rounds_s, held = _steps(cost[cut.devices], cut.device_weights, least_s, most_s, cut.need)
    links = AffineCost(np.zeros_like(cut.link_rates), 1 / cut.link_rates)
    transfers_s, sent = _steps(links, cut.link_weights, 0.0, network.rounds * (most_s - least_s), cut.need - held[0])
    return Staircase(transfers_s, np.append(rounds_s, most_s)[np.searchsorted(held, cut.need - sent)])


def _steps(cost: AffineCost, weights: Ints, first_s: float, last_s: float, enough: int) -> tuple[Floats, Ints]:
    """The times from `first_s` at which the weighted room grows, and the room then, until `enough` or `last_s`."""
    before = cost.integer_room(first_s)
    lacking = enough - weights @ before
    if lacking <= 0 or not len(weights):
        return np.array([first_s]), np.array([weights @ before])
    span_s = lacking / (weights / cost.each_s).sum()
    while True:
        span_s *= 2
        gained = np.minimum(cost.integer_room(min(first_s + span_s, last_s)) - before, lacking)
        if weights @ gained >= lacking or first_s + span_s >= last_s:
            break
    which = np.repeat(np.arange(len(gained)), gained)
    samples = before[which] + 1 + np.arange(len(which)) - (np.cumsum(gained) - gained)[which]
    times_s = cost.start_s[which] + cost.each_s[which] * samples
    order = np.argsort(times_s)
    return np.append(first_s, times_s[order]), np.cumsum(np.append(weights @ before, weights[which[order]]))
