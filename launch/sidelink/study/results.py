"""Reading a comparison or a sweep: its runs, gathered into rows, with their figures over the seeds."""

import math
import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from sidelink.report import text
from sidelink.report.history import History
from sidelink.results import Row
from sidelink.study import censored
from sidelink.study.censored import Bounds, Gain
from sidelink.study.manifest import Kind, Manifest, Tuning
from sidelink.study.trial import MEASURES, TO_TARGET, Target, Trial, read_trial
from sidelink_shared.config.methods import Method
from sidelink_shared.errors import InputError, RunError

GAINS = {"time_gain": "time_to_target_s", "energy_gain": "energy_to_target_j", "bytes_gain": "bytes_to_target"}

_CAUSES_SHOWN = 10
_TARGET_STEPS = 1000  # a default target is a whole number of thousandths


@dataclass(frozen=True)
class Spread:
    """One measure over the seeds. `sd` is the sample standard deviation, which one seed has none of."""

    mean: float
    sd: float | None
    low: float
    high: float
    seeds: int


@dataclass(frozen=True)
class Arm:
    """A row of the table: one scenario, under each seed."""

    label: str
    settings: dict[str, Any]  # what sets it apart from the others
    trials: tuple[Trial, ...]
    tuning: Tuning | None = None
    grid: tuple[Arm, ...] = ()  # each setting that was tried, on the tuning seeds
    reached: int = 0  # how many seeds did
    spreads: dict[str, Spread] = field(default_factory=dict)  # of MEASURES; of TO_TARGET only if no seed missed
    medians: dict[str, Bounds] = field(default_factory=dict)  # of TO_TARGET
    gains: dict[str, Gain] = field(default_factory=dict)  # of GAINS; the first row has none

    @property
    def complete(self) -> list[Trial]:
        return [trial for trial in self.trials if trial.history is not None]

    @property
    def histories(self) -> list[History]:
        return [trial.history for trial in self.trials if trial.history is not None]

    @property
    def settled(self) -> list[Trial]:
        """The runs that reached the target or missed it."""
        return [trial for trial in self.trials if trial.settled]

    def figures(self) -> Row:
        row: Row = {}
        for measure in MEASURES:
            spread = self.spreads.get(measure)
            row |= {measure: spread and spread.mean, f"{measure}_sd": spread and spread.sd}
        for measure in TO_TARGET:
            median = self.medians.get(measure)
            row |= {f"{measure}_median": median and median.exact, f"{measure}_at_least": median and _finite(median.low)}
        for name in GAINS:
            row |= _gain_columns(name, self.gains.get(name))
        return row


@dataclass(frozen=True)
class Study:
    """`table`, `runs` and `tuning` are lists of dicts, which `pandas.DataFrame` accepts."""

    folder: Path
    kind: Kind
    name: str
    target: float | None  # the accuracy that the figures "to target" refer to
    hold: int  # for how many scored rounds in a row
    arms: tuple[Arm, ...]
    notes: tuple[str, ...] = ()

    @property
    def goal(self) -> Target | None:
        return None if self.target is None else Target(self.target, self.hold)

    @property
    def table(self) -> list[Row]:
        """A row for each arm."""
        return [
            {"label": arm.label, **settings, "seeds": len(arm.trials), "complete": len(arm.complete)}
            | {"target": self.target, "hold": self.hold, "reached": arm.reached}
            | arm.figures()
            for arm, settings in _aligned(self.arms)
        ]

    @property
    def runs(self) -> list[Row]:
        goal = self.goal
        return [
            {"label": arm.label, **settings, "seed": trial.seed, "status": trial.status}
            | {"round_reached": trial.reached(goal), **trial.figures(goal)}
            | {"error": trial.error, "folder": str(trial.folder)}
            for arm, settings in _aligned(self.arms)
            for trial in arm.trials
        ]

    @property
    def tuning(self) -> list[Row]:
        """A row for each setting that was tried, with its figures on the tuning seeds."""
        tried = [(arm, arm.tuning, setting) for arm in self.arms if arm.tuning for setting in arm.grid]
        shown = ("time_to_target_s_median", "time_to_target_s_at_least", "accuracy")
        return [
            {"label": arm.label, **settings, "chosen": setting.settings == tuning.chosen, "seeds": len(setting.trials)}
            | {"complete": len(setting.complete), "target": tuning.target, "reached": setting.reached}
            | {key: value for key, value in setting.figures().items() if key in shown}
            for (arm, tuning, _), (setting, settings) in zip(tried, _aligned([each[2] for each in tried]), strict=True)
        ]

    @property
    def methods(self) -> list[Method]:
        """The rows with the settings that tuning chose, for `compare(methods=...)`. Empty if nothing was tuned."""
        tuned = any(arm.tuning for arm in self.arms)
        return [Method(name=arm.label, set=arm.settings) for arm in self.arms if tuned]

    @property
    def unfinished(self) -> list[Row]:
        """A tuning run that diverged is not among them: it has shown its setting to be bad."""
        runs = [(arm, trial) for arm in self.arms for trial in arm.trials if trial.status != "complete"]
        runs += [(each, trial) for arm in self.arms for each in arm.grid for trial in each.trials if not trial.settled]
        return [
            {"label": arm.label, **arm.settings, "seed": trial.seed, "status": trial.status, "error": trial.error}
            | {"folder": str(trial.folder)}
            for arm, trial in runs
        ]

    def raise_if_unfinished(self) -> None:
        """A RunError that names the runs and their causes."""
        if failed := self.unfinished:
            causes = [f"{row['label']}, seed {row['seed']}: {row['error'] or row['status']}" for row in failed]
            causes[_CAUSES_SHOWN:] = ["study.json lists the rest"] if causes[_CAUSES_SHOWN:] else []
            total = sum(len(each.trials) for arm in self.arms for each in (arm, *arm.grid))
            raise RunError("\n  ".join([f"{len(failed):,} of {total:,} runs did not finish:", *causes]))

    @property
    def summaries(self) -> list[dict[str, Any]]:
        return [trial.summary for arm in self.arms for trial in arm.trials if trial.summary]

    @property
    def clocks(self) -> list[str]:
        return list(dict.fromkeys(text.clock_name(summary["clock"], summary["speed"]) for summary in self.summaries))


def read_study(folder: str | Path, target: float | None = None, hold: int | None = None) -> Study:
    """A comparison's or a sweep's folder. `target` and `hold` replace those that its runs were timed to."""
    check_target(target, hold)
    folder = Path(folder)
    manifest = Manifest.read(folder)
    arms = [
        Arm(cell.label, cell.settings, tuple(read_trial(folder, entry) for entry in cell.runs), cell.tuning)
        for cell in manifest.cells
    ]
    arms = [replace(arm, grid=_read_grid(folder, arm.label, arm.tuning)) if arm.tuning else arm for arm in arms]
    hold = hold or manifest.hold
    target = target or manifest.target or default_target(arms, hold)
    return Study(folder, manifest.kind, manifest.name, target, hold, scored(arms, target, hold), tuple(manifest.notes))


def check_target(target: float | None, hold: int | None) -> None:
    if target is not None and not 0 < target <= 1:
        raise InputError(f"target: should be an accuracy above 0 and at most 1, such as 0.85, not {target:g}")
    if hold is not None and hold < 1:
        raise InputError(f"hold: should be at least 1 round, not {hold}")


def default_target(arms: Iterable[Arm], hold: int) -> float | None:
    """The accuracy that the first row with any ends at, on its worst seed."""
    for arm in arms:
        if final := [accuracy for history in arm.histories if (accuracy := history.final_accuracy(hold)) is not None]:
            return min(*final, math.floor(round(min(final) * _TARGET_STEPS, 6)) / _TARGET_STEPS)
    return None


def scored(arms: Sequence[Arm], target: float | None, hold: int) -> tuple[Arm, ...]:
    """The same rows, with their figures for this target."""
    goal = None if target is None else Target(target, hold)
    return tuple(_scored(arm, arms[0], goal) for arm in arms)


def _scored(arm: Arm, first: Arm, goal: Target | None) -> Arm:
    reached = sum(trial.reached(goal) is not None for trial in arm.trials)
    figures = [trial.figures(goal) for trial in arm.trials]
    measures = [name for name in MEASURES if name not in TO_TARGET or reached == len(arm.settled)]
    known = {name: [value for each in figures if (value := each[name]) is not None] for name in measures}
    costs = {name: _costs(arm, name, goal) for name in TO_TARGET}
    gains = {}
    for name, measure in GAINS.items() if arm is not first else ():
        theirs = _costs(first, measure, goal)
        if pairs := [(theirs[seed], cost) for seed, cost in costs[measure].items() if seed in theirs]:
            gains[name] = censored.gain(pairs)
    return replace(
        arm,
        reached=reached,
        spreads={name: _spread(values) for name, values in known.items() if values},
        medians={name: censored.median(list(by_seed.values())) for name, by_seed in costs.items() if by_seed},
        gains=gains,
    )


def _costs(arm: Arm, measure: str, goal: Target | None) -> dict[int, Bounds]:
    return {trial.seed: cost for trial in arm.trials if (cost := trial.cost(measure, goal))}


def _read_grid(folder: Path, label: str, tuning: Tuning) -> tuple[Arm, ...]:
    arms = [
        Arm(tuning_label(label, each.settings), each.settings, tuple(read_trial(folder, run) for run in each.runs))
        for each in tuning.grid
    ]
    return scored(arms, tuning.target, tuning.hold)


def tuning_label(method: str, settings: dict[str, Any]) -> str:
    return f"tuning {method}, {text.settings(settings)}"


def _spread(values: list[float]) -> Spread:
    sd = statistics.stdev(values) if len(values) > 1 else None
    return Spread(statistics.fmean(values), sd, min(values), max(values), len(values))


def _aligned(arms: Sequence[Arm]) -> list[tuple[Arm, dict[str, Any]]]:
    """Each arm with its settings, under the keys of all."""
    keys = dict.fromkeys(key for arm in arms for key in arm.settings)
    return [(arm, keys | arm.settings) for arm in arms]


def _gain_columns(name: str, gain: Gain | None) -> Row:
    keys = [name + suffix for suffix in ("", "_at_least", "_at_most", "_ci_low", "_ci_high", "_confidence")]
    if gain is None:
        return dict.fromkeys(keys)
    interval = (gain.interval.low, gain.interval.high, gain.confidence) if gain.pairs > 1 else (None,) * 3
    return dict(zip(keys, map(_finite, (gain.median.exact, gain.median.low, gain.median.high, *interval)), strict=True))


def _finite(amount: float | None) -> float | None:
    """JSON has no infinity."""
    return None if amount == math.inf else amount
