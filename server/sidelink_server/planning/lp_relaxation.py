"""Cai's linear programme (eq. 20-25), solved over its two times.

A variable per link would be a million variables at 1,000 devices. The links enter as cuts instead: solve, ask a
maximum flow whether the samples fit those times, add the cut that they fail, and solve again.
"""

import numpy as np

from sidelink_server.planning import flows
from sidelink_server.planning.network import MANY, AffineCost, Cut, Network
from sidelink_server.planning.plan import Floats
from sidelink_server.planning.solver import Unsolved, minimise

SLACK = 1e-7  # the share by which the solver's times may fall short
MOST_CUTS = 200  # far more than any fleet has needed; stopping early only loosens the bound


def bound_s(network: Network, cost: AffineCost, cuts: list[Cut]) -> float:
    """The least total time if samples could be split. It starts from `cuts`, and adds to them those it finds."""
    staying_s = cost.slowest_s(network.own)
    least_s = max(cost.level_s(network.own.sum()), cost.slowest_s(network.own - network.lendable))
    if least_s >= staying_s * (1 - SLACK):
        return network.rounds * min(least_s, staying_s)
    cost = _straightened(cost, least_s, staying_s)
    rows = [_row(cut, cost) for cut in cuts]
    scale = MANY // int(network.own.sum())
    for _ in range(MOST_CUTS):
        round_s, transfer_s = _best_times(np.array(rows).reshape(-1, 3), network.rounds, least_s)
        rooms = cost.room(round_s * (1 + SLACK)), network.room(transfer_s * (1 + SLACK))
        cut = flows.bottleneck(network, *rooms, scale)
        if cut is None and network.budget < network.lendable.sum():
            loans, over_budget = flows.fewest_loans(network, *rooms, np.zeros_like(network.delivered), scale)
            cut = over_budget if loans.sum() > network.budget * scale else None
        if cut is None or _row(cut, cost) in rows:
            break
        cuts.append(cut)
        rows.append(_row(cut, cost))
    latency_s = 0.0 if network.delivered.any() else network.latency_s
    return min(network.rounds * round_s + transfer_s + latency_s, network.rounds * staying_s)


def _straightened(cost: AffineCost, least_s: float, most_s: float) -> AffineCost:
    """A device whose overhead alone may outlast a round can sit out, which is not linear. Its chord bounds it."""
    late = cost.start_s > least_s
    chord_s = (most_s - least_s) / np.maximum(cost.room(most_s), SLACK)
    return AffineCost(np.where(late, least_s, cost.start_s), np.where(late, chord_s, cost.each_s))


def _row(cut: Cut, cost: AffineCost) -> tuple[float, float, float]:
    """The cut as a * round_s + b * transfer_s >= c."""
    rates = cut.device_weights / cost.each_s[cut.devices]
    need = cut.need + float(rates @ cost.start_s[cut.devices])
    return float(rates.sum()), float(cut.link_weights @ cut.link_rates), need


def _best_times(rows: Floats, rounds: int, least_s: float) -> tuple[float, float]:
    rows = rows[rows[:, 2] > 0]
    units_s = np.array([least_s, least_s * rounds])  # both times are then near 1, and weigh the same
    try:
        times = minimise(np.ones(2), ([1.0, 0.0], np.inf), -rows[:, :2] * units_s / rows[:, 2:], -np.ones(len(rows)))
    except Unsolved:  # the bound is then loose, but still a bound
        return least_s, 0.0
    round_s, transfer_s = np.maximum(times, 0) * units_s
    return float(round_s), float(transfer_s)
