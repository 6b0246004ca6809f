"""Choosing each method's settings from its grid, on seeds that the table never uses."""

import math
import statistics
from collections.abc import Sequence
from typing import Any

from sidelink.study import design
from sidelink.study.design import Variant
from sidelink.study.manifest import Cell, Setting, Tuning
from sidelink.study.methods import applied
from sidelink.study.results import Arm, default_target, scored, tuning_label
from sidelink.study.runner import Runner
from sidelink.study.trial import read_trial
from sidelink_shared.config.methods import Method
from sidelink_shared.config.scenario import Scenario

SEED_OFFSET = 1_000_000  # far past design.MOST_RUNS, so that no number of seeds in the table reaches these


def grid_size(method: Method) -> int:
    return math.prod(map(len, method.tune.values())) if method.tune else 0


def candidates(base: Scenario, method: Method, seeds: int, target: float | None) -> list[Variant]:
    """Every combination of the method's values. Only the time to the target counts, so these runs stop there."""
    variants = []
    for settings in design.combinations(method.tune):
        label = tuning_label(method.name, settings)
        scenario = applied(base, label, method.set | settings | {"training.target_accuracy": target})
        variants.append(Variant(label, settings, design.reseeded(scenario, range(SEED_OFFSET, SEED_OFFSET + seeds))))
    return variants


def tune(runner: Runner, methods: Sequence[Method], grids: Sequence[list[Variant]]) -> dict[str, Tuning]:
    """By method. With no target given, it is where the first method ends at its most accurate setting."""
    cells = iter(runner.run([variant for grid in grids for variant in grid], "tuning"))
    tried = [[next(cells) for _ in grid] for grid in grids]
    arms = [[_arm(runner, cell) for cell in grid] for grid in tried]
    hold = runner.manifest.hold
    by_accuracy = (arm for grid in arms for arm in sorted(grid, key=_accuracy, reverse=True))
    target = runner.manifest.target or default_target(by_accuracy, hold)
    tunings = {}
    for method, grid, results in zip(methods, tried, arms, strict=True):
        chosen = best(scored(results, target, hold)).settings
        settings = [Setting(settings=cell.settings, runs=cell.runs) for cell in grid]
        at_end = [key for key, values in method.tune.items() if _is_at_end(chosen[key], values)]
        tunings[method.name] = Tuning(target=target, hold=hold, grid=settings, chosen=chosen, at_end=at_end)
    return tunings


def best(arms: Sequence[Arm]) -> Arm:
    """The least median time to the target, where a miss ranks last. Ties go to more seeds there, then to accuracy."""

    def rank(arm: Arm) -> tuple[float, int, float]:
        median = arm.medians.get("time_to_target_s")
        return median.high if median else math.inf, -arm.reached, -_accuracy(arm)

    return min(arms, key=rank)


def _arm(runner: Runner, cell: Cell) -> Arm:
    return Arm(cell.label, cell.settings, tuple(read_trial(runner.folder, entry) for entry in cell.runs))


def _accuracy(arm: Arm) -> float:
    """The mean at the end, with 0 for a run that failed."""
    return statistics.fmean((trial.history and trial.history.final_accuracy(1)) or 0 for trial in arm.trials)


def _is_at_end(value: Any, values: list[Any]) -> bool:
    numbers = {each for each in values if type(each) in (int, float)}
    return len(numbers) > 1 and type(value) in (int, float) and value in (min(numbers), max(numbers))
