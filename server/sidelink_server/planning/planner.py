"""The planner: find loans under the D2D policy, price them with the edge, and keep them only if they pay."""

import importlib
import time
from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np

from sidelink_server.planning import edge, own_policy, search, unused
from sidelink_server.planning.checks import BadPlan, check
from sidelink_server.planning.plan import Move, Plan, PlanningProblem, is_partial
from sidelink_server.planning.pricing import Priced, Pricer
from sidelink_server.planning.round_times import standing
from sidelink_shared.config.scenario import Scenario
from sidelink_shared.errors import RunError
from sidelink_shared.offload.policies import load_policy
lazy from sidelink_server.planning import barrier

BUILT_IN = ("balance", "mix")
WORTH_REPLANNING = 0.02  # of the time left: a smaller gain is within the noise of the estimates


def warm_up(scenario: Scenario) -> None:
    """Load the solvers and the network that this scenario needs, which takes far longer than most plans."""
    load_policy(scenario)
    if scenario.d2d.policy != "off" and not is_partial(scenario):
        importlib.import_module("sidelink_server.planning.barrier")


def make_plan(problem: PlanningProblem) -> Plan:
    """The loans and edge shares for rounds `first_round` to the last. Its times are expectations; see `forecast`."""
    warm_up(problem.job.scenario)
    started = time.perf_counter()
    pricer = Pricer(replace(problem, delivered=standing(problem, problem.delivered)))
    return _as_plan(pricer, *_choose(pricer), started)


def better_plan(
    problem: PlanningProblem, shares: Mapping[str, float], rested: Collection[str], at_edge: Mapping[str, int]
) -> tuple[Plan, float] | None:
    """A new plan and the share of the time left that it should save, if that pays for leaving the one in force.

    `at_edge` has the blocks that devices have uploaded, which count only while their shards stay as they are.
    """
    started, problem = time.perf_counter(), replace(problem, delivered=standing(problem, problem.delivered))
    pricer, names = Pricer(problem), list(problem.positions)
    best, bound_s = _choose(pricer)
    in_force = np.array([shares.get(name, 0.0) for name in names]) * (edge.offered(problem) > 0)
    staying = Pricer(problem, at_edge).price(problem.delivered, np.isin(names, list(rested)), in_force)
    new, old = pricer.for_progress(best), pricer.for_progress(staying)
    # The same draws lie behind both prices, and only a change that is beyond noise leads here.
    if not pricer.pays(replace(new, spread_s=0.0), replace(old, spread_s=0.0)):
        return None
    gain = 1 - new.total_s / old.total_s
    return (_as_plan(pricer, best, bound_s, started), gain) if gain >= WORTH_REPLANNING else None


def _choose(pricer: Pricer) -> tuple[Priced, float]:
    """The best plan, and a time for all the rounds that no plan beats at the devices' usual speeds."""
    problem, times, policy = pricer.problem, pricer.times, pricer.problem.job.scenario.d2d.policy
    ideal = edge.ideal_cost(times, shares := edge.offered(problem))
    if policy == "off":
        own = problem.each("samples").astype(np.int64)
        return pricer.price(()), problem.rounds * float(times.capped(np.array(ideal.slowest_s(own))))
    if problem.partial:
        return _checked(pricer, _searched(pricer) if policy in BUILT_IN else _own(pricer)), 0.0
    balancer = barrier.Balancer(pricer, pricer.rounds)
    if policy not in BUILT_IN:
        best = _own(pricer)
    elif problem.job.scenario.d2d.shared_radio:
        best = _searched(pricer, barrier.best(pricer, balancer).moves if policy == "balance" else ())
    elif (best := barrier.best(pricer, balancer)).moves and policy == "balance":
        best = best if pricer.pays(best, staying := pricer.price(())) else staying
    if pricer.rounds != problem.rounds:
        balancer = barrier.Balancer(pricer, problem.rounds)
    return _checked(pricer, best), balancer.bound_s(ideal if shares.any() else times.local_cost)


def _own(pricer: Pricer) -> Priced:
    cost = edge.first_cost(pricer.times, edge.offered(pricer.problem))
    return pricer.price(own_policy.ask(pricer.problem, pricer.bps, cost))


def _searched(pricer: Pricer, proposal: tuple[Move, ...] = ()) -> Priced:
    """The best of the search's plan, `proposal` and the loans that stand, if it beats having no loans."""
    problem, d2d, shares = pricer.problem, pricer.problem.job.scenario.d2d, edge.offered(pricer.problem)
    best = nothing = pricer.for_progress(pricer.price(()))
    if not (problem.budget and nothing.total_s and (pricer.bps.any() or problem.delivered)):
        return pricer.price(())
    cost = edge.first_cost(pricer.times, shares) if shares.any() else pricer.times.local_cost
    found = [pricer.for_progress(pricer.price(moves)) for moves in (problem.delivered, proposal) if moves]
    cheapest = min([*found, search.best(pricer, cost, nothing)], key=lambda priced: priced.total_s)
    if cheapest.total_s < nothing.total_s if problem.delivered else pricer.pays(cheapest, nothing):
        best = cheapest
    if d2d.policy == "mix" and d2d.mix_time:
        best = search.mixed_for(pricer, cost, best, best.transfer_s + d2d.mix_time * best.total_s)
    return pricer.price(best.moves, best.rested, best.shares)


def _checked(pricer: Pricer, priced: Priced) -> Priced:
    try:
        check(pricer.problem, pricer.bps, priced.moves)
    except BadPlan as fault:
        raise RunError(f"planning failed: {fault}") from None
    return priced


def _as_plan(pricer: Pricer, best: Priced, bound_s: float, started: float) -> Plan:
    problem, names = pricer.problem, list(pricer.problem.positions)
    idle = not (best.moves or best.shares.any())
    baseline = best if idle else pricer.price((), shares=np.zeros(len(names)))
    modelled_s = best.transfer_s + problem.rounds * best.round_s
    return Plan(
        moves=best.moves,
        edge_flops_per_s={name: share for name, share in zip(names, best.shares.tolist(), strict=True) if share},
        held=dict(zip(names, best.holding.held.tolist(), strict=True)),
        round_s=dict(zip(names, (best.table[:, -1] * ~best.rested).tolist(), strict=True)),
        transfer_s=best.transfer_s,
        modelled_s=modelled_s,
        baseline_s=problem.rounds * baseline.round_s,
        bound_s=min(bound_s, modelled_s) if pricer.steady else 0.0,  # one that meets it can differ by rounding
        solve_s=time.perf_counter() - started,
        unused=unused.reasons(pricer, best),
        rested=tuple(name for name, rests in zip(names, best.rested.tolist(), strict=True) if rests),
    )
