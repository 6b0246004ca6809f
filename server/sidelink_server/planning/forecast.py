"""A plan's modelled time in the scenario's own world, with its seed, traces and changes. No decision rests on this."""

from collections.abc import Mapping
from dataclasses import replace

from sidelink_server.planning.links import turns
from sidelink_server.planning.plan import NEVER_S, Move, Plan, PlanningProblem
from sidelink_server.planning.round_times import holdings
from sidelink_server.rounds.aggregation import Average
from sidelink_server.rounds.baseline import can_replay
from sidelink_server.rounds.fleet_world import FleetWorld
from sidelink_server.rounds.flight import Member
from sidelink_server.rounds.replay import replay_s
from sidelink_shared.offload.steps import steps_per_pass

MOST_TIMELINES = 200_000  # laid out for one forecast. Past them, the rounds so far stand for the rest


def forecast(problem: PlanningProblem, plan: Plan, most: int = MOST_TIMELINES, baseline: bool = True) -> Plan:
    """The first plan of a run, with its expected times replaced by those of a replay, where one is possible."""
    job, scenario = problem.job, problem.job.scenario
    if not can_replay(job, Average(), {}):
        return plan
    known = ":" not in scenario.strategy.name  # a user's own strategy may choose its own devices
    everyone = len(plan.held) == scenario.device_count and all(plan.held.values())
    if (
        scenario.steady
        and not scenario.training.partial_work
        and everyone
        and problem.each("samples").all()
        and max(plan.round_s.values()) < NEVER_S
    ):
        return replace(plan, exact=known)
    moves, transfer_s = _arrivals(problem, plan.moves)
    rounds_s, whole = _rounds_s(problem, moves, plan.edge_flops_per_s, transfer_s, most)
    if not (plan.moves or plan.edge_flops_per_s):
        plan = replace(plan, baseline_s=rounds_s)
    elif baseline:
        baseline_s, whole_too = _rounds_s(problem, (), {}, 0.0, most)
        plan, whole = replace(plan, baseline_s=baseline_s), whole and whole_too
    modelled_s, exact = transfer_s + rounds_s, known and whole and max(rounds_s, plan.baseline_s) < float("inf")
    return replace(
        plan, transfer_s=transfer_s, modelled_s=modelled_s, bound_s=min(plan.bound_s, modelled_s), exact=exact
    )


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
    alike, each = scenario.steady and not shares, scenario.invited
    if shares and scenario.edge.task == "step":
        each *= scenario.training.local_steps * steps_per_pass(job, int(holding.held.max()))
    count = 1 if alike else min(problem.rounds, max(2, most // each))
    rounds_s = replay_s(job, problem.specs, members, range(1, count + 1), start_s)
    later_s = rounds_s[len(rounds_s) // 2 :]
    rest_s = (problem.rounds - count) * sum(later_s) / len(later_s) if count < problem.rounds else 0.0
    return sum(rounds_s) + rest_s, alike or count == problem.rounds
