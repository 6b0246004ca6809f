"""`balance` and `mix` where cohorts are drawn or radios are shared: a search over who holds samples at all.

A device that holds nothing is never drawn, so it can pay to gather the samples on fewer, quicker devices. For each of a
few transfer times, the search spreads the samples over every device, drops the least useful receivers, spreads again,
and so on. Every stage is priced, and the cheapest wins.
"""

import math
from collections.abc import Iterator

import numpy as np

from sidelink_server.planning import resting
from sidelink_server.planning.network import AffineCost
from sidelink_server.planning.plan import Mask
from sidelink_server.planning.pricing import Priced, Pricer
from sidelink_server.planning.round_times import holdings
from sidelink_server.planning.spreading import Spread
from sidelink_shared.config.scenario import Scenario

FIRST_TRANSFER = 0.5  # of the run with nothing moved
SHORTER = 0.65  # each later transfer time, as a share of the last
MOST_TRANSFER_TIMES = 8
DROPPED = 0.2  # of the receivers, at each stage
FIRST_STEPS, LATER_STEPS = 24, 12
SPARE = 1.3  # holders for each reply that a round needs, which over-selection keeps at least
PATIENCE = 3  # stages without a gain


def best(pricer: Pricer, cost: AffineCost, staying: Priced) -> Priced:
    """The cheapest plan found for devices whose rounds cost about `cost`. It may be no better than `staying`."""
    d2d = pricer.problem.job.scenario.d2d
    spread = Spread(pricer.problem, pricer.bps, cost, by_label=d2d.policy == "mix")
    mixing = d2d.policy == "mix" and d2d.mix_time is None
    most_s, found = FIRST_TRANSFER * staying.total_s, None
    for _ in range(MOST_TRANSFER_TIMES):
        latest = min(_stages(pricer, spread, most_s, mixing), key=lambda priced: priced.total_s)
        if found and found.total_s < min(latest.total_s, staying.total_s):
            break
        found = min(found or latest, latest, key=lambda priced: priced.total_s)
        if latest.transfer_s < 0.005 * latest.total_s:
            break
        most_s = SHORTER * min(most_s, latest.transfer_s)
    assert found
    return found


def mixed_for(pricer: Pricer, cost: AffineCost, balanced: Priced, most_s: float) -> Priced:
    """Shards of about the same sizes, mixed as well as a transfer of `most_s` allows."""
    spread, held = Spread(pricer.problem, pricer.bps, cost, by_label=True), balanced.holding.held
    receivers = held > pricer.problem.each("private")
    spread.settle(receivers, most_s, 4 * FIRST_STEPS, mixing=True, counts=held)
    return _priced(pricer, spread, receivers)


def _stages(pricer: Pricer, spread: Spread, most_s: float, mixing: bool) -> Iterator[Priced]:
    problem = pricer.problem
    everyone, held = np.ones(len(problem.profiles), bool), holdings(problem, problem.delivered).held
    if mixing:  # levelled shards are not always better than those that the devices have
        spread.restart()
        spread.settle(held > 0, most_s, FIRST_STEPS, mixing, held)
        yield _priced(pricer, spread, held > 0)
    spread.restart()
    holders = spread.flexible > 0
    for receivers in [everyone, holders] if problem.delivered and holders.any() and not holders.all() else [everyone]:
        spread.restart()
        yield from _dropping(pricer, spread, receivers.copy(), most_s, mixing)


def _dropping(pricer: Pricer, spread: Spread, receivers: Mask, most_s: float, mixing: bool) -> Iterator[Priced]:
    least_s, patience, steps = math.inf, PATIENCE, FIRST_STEPS
    while patience:
        spread.settle(receivers, most_s, steps, mixing)
        yield (priced := _priced(pricer, spread, receivers))
        patience = PATIENCE if priced.total_s < least_s else patience - 1
        least_s, steps = min(least_s, priced.total_s), LATER_STEPS
        if not _drop_some(pricer, spread, receivers):
            return


def _drop_some(pricer: Pricer, spread: Spread, receivers: Mask) -> bool:
    """Drop those that took the least, as long as whole cohorts can still be drawn and everyone has a receiver."""
    least, online = _least_holders(pricer.problem.job.scenario), pricer.cohorts.online
    before, spare = int(receivers.sum()), online[receivers].sum() - least
    wanted = math.ceil(DROPPED * before)
    for device in sorted(np.flatnonzero(receivers).tolist(), key=spread.flexible.tolist().__getitem__)[: 3 * wanted]:
        if wanted and online[device] <= spare and not spread.stranded_without(device, receivers):
            receivers[device], wanted, spare = False, wanted - 1, spare - online[device]
    return int(receivers.sum()) < before


def _priced(pricer: Pricer, spread: Spread, receivers: Mask) -> Priced:
    moves = spread.moves(receivers)
    priced = pricer.for_progress(pricer.price(moves, resting.choose(pricer, moves, ~receivers)))
    holders, owners = (priced.holding.held > 0) & ~priced.rested, pricer.problem.each("samples") > 0
    if holders.sum() < min(_least_holders(pricer.problem.job.scenario), int(owners.sum())):
        return pricer.for_progress(pricer.price(()))
    return priced


def _least_holders(scenario: Scenario) -> int:
    """A plan may not shorten rounds by shrinking a cohort that the scenario has set. Spare invitations may go."""
    if scenario.selection.concurrency:
        return max(scenario.cohort, scenario.invited)
    return min(scenario.invited, math.ceil(SPARE * scenario.cohort)) if scenario.cohort < scenario.device_count else 1
