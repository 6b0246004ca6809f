"""A plan's modelled time in the scenario's own world, with its seed, traces and changes. No decision rests on this."""

import math
from collections.abc import Mapping
from dataclasses import replace

from sidelink_server.planning.links import turns
from sidelink_server.planning.plan import NEVER_S, Move, Plan, PlanningProblem
from sidelink_server.planning.round_times import holdings
from sidelink_server.rounds.baseline import can_replay
from sidelink_server.rounds.fleet_world import FleetWorld
from sidelink_server.rounds.flight import Member
from sidelink_server.rounds.replay import replay_s
from sidelink_shared.offload.steps import steps_per_pass

MOST_TIMELINES = 200_000  # laid out for one forecast. Past them, the rounds so far stand for the rest


def forecast(problem: PlanningProblem, plan: Plan, most: int = MOST_TIMELINES, baseline: bool = True) -> Plan:
    """The first plan of a run, with its expected times replaced by those of a replay, where one is possible."""
    if not can_replay(problem.job, strategy_chooses=False, event_counts={}):
        return plan
    exact = ":" not in problem.job.scenario.strategy.name  # a user's own strategy may choose its own devices
    if _is_certain(problem, plan):
        return replace(plan, exact=exact)
    moves, transfer_s = _arrivals(problem, plan.moves)
    rounds_s, whole = _rounds_s(problem, moves, plan.edge_flops_per_s, transfer_s, most)
    baseline_s, whole_baseline = rounds_s, whole
    if plan.moves or plan.edge_flops_per_s:
        baseline_s, whole_baseline = _rounds_s(problem, (), {}, 0.0, most) if baseline else (plan.baseline_s, False)
    if math.isinf(rounds_s + baseline_s):  # the fleet goes offline for good, or one round is too much to replay
        return plan
    return replace(
        plan,
        transfer_s=transfer_s,
        modelled_s=transfer_s + rounds_s,
        baseline_s=baseline_s,
        bound_s=min(plan.bound_s, transfer_s + rounds_s),
        exact=exact and whole and whole_baseline,
    )


def _is_certain(problem: PlanningProblem, plan: Plan) -> bool:
    """If everyone trains in a steady world, with the plan and without, the planner's own sums need no replay."""
    scenario = problem.job.scenario
    everyone = len(plan.held) == scenario.device_count and all(plan.held.values()) and problem.each("samples").all()
    steady = scenario.steady and not scenario.training.partial_work
    return bool(steady and everyone and max(plan.round_s.values()) < NEVER_S)


def _arrivals(problem: PlanningProblem, moves: tuple[Move, ...]) -> tuple[tuple[Move, ...], float]:
    """The loans that arrive before either of their devices goes offline, and when the transfer ends."""
    if not moves:
        return (), 0.0
    world = FleetWorld(problem.job.scenario, problem.specs)
    world.online(0.0)
    until_s = {profile.name: float(world.until_s[profile.index]) for profile in problem.profiles}
    ends = [
        (t.end_s, min(until_s[m.sender], until_s[m.receiver]))
        for m, t in zip(moves, turns(problem, moves), strict=True)
    ]
    arrived = tuple(move for move, (end_s, leaves_s) in zip(moves, ends, strict=True) if end_s <= leaves_s)
    return arrived, max(map(min, ends))


def _rounds_s(
    problem: PlanningProblem, moves: tuple[Move, ...], shares: Mapping[str, float], start_s: float, most: int
) -> tuple[float, bool]:
    """The time of all the rounds, and whether every one of them is accounted for."""
    job, scenario, holding = problem.job, problem.job.scenario, holdings(problem, moves)
    members = {
        profile.name: Member(profile, held, (held - pinned) * (profile.name in shares))
        for profile, held, pinned in zip(problem.profiles, holding.held.tolist(), holding.pinned.tolist(), strict=True)
    }
    alike = scenario.steady and not shares
    count = (
        1 if alike else min(problem.rounds, most // _timelines_a_round(problem, int(holding.held.max()), bool(shares)))
    )
    if not count:
        return math.inf, False
    rounds_s = replay_s(job, problem.specs, members, range(1, count + 1), start_s)
    later_s = rounds_s[len(rounds_s) // 2 :]
    rest_s = (problem.rounds - count) * sum(later_s) / len(later_s) if count < problem.rounds else 0.0
    return sum(rounds_s) + rest_s, alike or count == problem.rounds


def _timelines_a_round(problem: PlanningProblem, samples: int, with_edge: bool) -> int:
    """Placing a step costs about as much as laying out a local round."""
    scenario = problem.job.scenario
    steps = scenario.training.local_steps * steps_per_pass(problem.job, samples)
    return scenario.invited * (steps if with_edge and scenario.edge.task == "step" else 1)
