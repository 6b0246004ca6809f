"""A user's D2D policy, named as `module:function`: what it is given, and how its answer is read."""

import operator
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from sidelink_server.planning.checks import BadPlan, check
from sidelink_server.planning.network import AffineCost
from sidelink_server.planning.plan import Floats, Move, PlanningProblem
from sidelink_shared import seeds
from sidelink_shared.config import plugins
from sidelink_shared.errors import InputError
from sidelink_shared.system.profile import Profile


@dataclass(frozen=True)
class D2DProblem:
    """What a D2D policy knows. Arrays go by device, in the order of `devices`."""

    devices: tuple[Profile, ...]  # those that are present
    overhead_s: Floats  # a device that holds n > 0 samples takes overhead_s + n * sample_s for a round,
    sample_s: Floats  # with the edge work that it is expected to choose
    link_samples_per_s: Floats  # (sender, receiver); 0 where there is no link or no leave to lend
    rounds: int  # those still to run
    budget: int  # the most samples that may be on loan
    delivered: tuple[Move, ...]  # loans already in place, if this is a new plan in mid-run


D2DPolicy = Callable[[D2DProblem, np.random.Generator], Iterable[Move]]


def ask(problem: PlanningProblem, bps: Floats, cost: AffineCost) -> tuple[Move, ...]:
    """The moves of the scenario's own policy, checked."""
    scenario = problem.job.scenario
    name = scenario.d2d.policy
    policy: D2DPolicy = plugins.load(name, "d2d.policy", scenario.python_path)
    shown = D2DProblem(
        devices=problem.profiles,
        overhead_s=cost.start_s.copy(),
        sample_s=cost.each_s.copy(),
        link_samples_per_s=bps / problem.job.sample_bits,
        rounds=problem.rounds,
        budget=problem.budget,
        delivered=problem.delivered,
    )
    try:
        answer = policy(shown, seeds.stream(scenario.seed, "d2d", problem.first_round))
        listed = list(answer) if isinstance(answer, Iterable) else None
    except (Exception, SystemExit) as error:
        raise InputError(f"d2d.policy: {name} failed: {type(error).__name__}: {error}") from error
    try:
        if listed is None:
            raise BadPlan(f"it should return a list of Move, not {answer!r:.100}")
        moves = tuple(move for move in map(_plain, listed) if move.samples or any(move.by_label or ()))
        check(problem, bps, moves)
    except BadPlan as fault:
        raise InputError(f"d2d.policy: {name}: {fault}") from None
    return moves


def _plain(move: object) -> Move:
    """The move in Python's own types, since NumPy's do not go into messages."""
    if not isinstance(move, Move):
        raise BadPlan(f"it should return a list of Move, but one entry is {move!r:.100}")
    try:
        by_label = None if move.by_label is None else tuple(map(operator.index, move.by_label))
        return Move(str(move.sender), str(move.receiver), operator.index(move.samples), by_label)
    except TypeError:
        raise BadPlan(f"counts should be whole numbers, in {move!r:.200}") from None
