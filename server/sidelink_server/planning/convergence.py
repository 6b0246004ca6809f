"""A rough model of how many rounds training needs, so that a transfer can be weighed against the rounds that it saves.

    progress of a round = steps ^ STEP_EXPONENT / (1 + penalty * skew)
    skew of a shard     = |its label shares - the fleet's|^2 / (1 - |the fleet's|^2)

Skew is 0 for a shard like the fleet, and about 1 for a shard of one label.
Both are means over the replies that a round uses. Steps are weighted by samples, as replies are. Skew is weighted by
samples times steps, which is how far a reply pulls the average. docs/planning.md says where the constants are from.
"""

from collections.abc import Iterable

import numpy as np

from sidelink_server.planning.cohorts import Expected
from sidelink_server.planning.plan import Floats, Ints, Move, PlanningProblem

STEP_EXPONENT = 0.45
DRIFT_PENALTY = 2.0  # for drifting apart in local steps, which skewed shards do even if all of them train
SAMPLING_PENALTY = 1.5  # more, for a small cohort whose labels are not the fleet's
CAP_SHARE = 0.4  # of `training.rounds`, which shards of one label each are taken to need
MOST_ROUNDS = 200  # a larger `training.rounds` is taken for a cap that was never meant to be reached


def own_labels(problem: PlanningProblem) -> Floats:
    """Counts by device and label. A device that hides its counts is taken to have the fleet's labels."""
    own = problem.label_tables()[0]
    known, hidden = own[:, :-1], own[:, -1]
    return known + np.outer(hidden, _shares(known.sum(axis=0) + (not known.any())))


def labels_after(problem: PlanningProblem, own: Floats, moves: Iterable[Move]) -> Floats:
    """The counts once these loans stand. One made without labels is taken to have its owner's."""
    counts, shares, position = own.copy(), _shares(own), problem.positions
    for move in moves:
        lent = move.by_label or move.samples * shares[position[move.sender]]
        counts[position[move.sender]] -= lent
        counts[position[move.receiver]] += lent
    return counts


def skews(counts: Floats) -> Floats:
    fleet = _shares(counts.sum(axis=0))
    return ((_shares(counts) - fleet) ** 2).sum(axis=1) / max(1e-9, 1 - fleet @ fleet)


def progress(problem: PlanningProblem, held: Ints, skew: Floats, expected: Expected) -> float:
    """The mean over the drawn rounds. One without replies makes none."""
    batch_size = problem.job.scenario.training.batch_size
    steps = (np.ceil(held / batch_size) if batch_size else np.ones(len(held)))[expected.devices]
    weights = _shares(held[expected.devices] * expected.used)
    cohort_skew = (_shares(weights * steps) * skew[expected.devices]).sum(axis=1)
    return float(((weights * steps).sum(axis=1) ** STEP_EXPONENT / (1 + _penalty(problem) * cohort_skew)).mean())


def rounds_needed(problem: PlanningProblem, skew: Floats) -> int:
    """Of the devices' own shards. With a target, the cap on rounds is the only hint of how hard it is to reach."""
    training, penalty = problem.job.scenario.training, _penalty(problem)
    if not training.target_accuracy:
        return problem.rounds
    mean_skew = min(1, float(_shares(problem.each("samples")) @ skew))
    needed = CAP_SHARE * min(training.rounds, MOST_ROUNDS) * (1 + penalty * mean_skew) / (1 + penalty)
    if problem.first_round > 1:  # the target may be near, but a run that has gone on for long tends to go on
        needed = max(needed, problem.first_round) / 2
    return min(problem.rounds, max(1, round(needed)))


def _penalty(problem: PlanningProblem) -> float:
    scenario = problem.job.scenario
    return DRIFT_PENALTY + SAMPLING_PENALTY * (1 - scenario.cohort / scenario.device_count)


def _shares(counts: Floats | Ints) -> Floats:
    return counts / np.maximum(counts.sum(axis=-1, keepdims=True), 1e-12)
