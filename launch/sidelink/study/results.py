"""Reading a comparison or a sweep: its runs, gathered into rows, with the spread over seeds."""

import math
import os.path
import statistics
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sidelink.report import text
from sidelink.report.history import History
from sidelink.results import Row, read_run
from sidelink.study.manifest import Entry, Kind, Manifest, is_study
from sidelink_shared.data.files import reading
from sidelink_shared.errors import InputError, RunError

MEASURES = ("modelled_s", "measured_s", "time_to_target_s", "energy_j", "bytes", "idle_share", "accuracy", "loss")
ESTIMATE = (
    "Compute time is an estimate: the CPU time of the app's own code on this host, times each device's slowdown. "
    "Modelled time and energy rest on it."
)

_CAUSES_SHOWN = 10
_TARGET_STEPS = 1000  # a default target is a whole number of thousandths


@dataclass(frozen=True)
class Spread:
    """One measure over the seeds that have it. `sd` is the sample standard deviation, which one seed has none of."""

    mean: float
    sd: float | None
    low: float
    high: float
    seeds: int


@dataclass(frozen=True)
class Trial:
    """One run. Only a complete one has a history and figures."""

    folder: Path
    seed: int
    status: str  # complete, failed, interrupted or pending
    error: str | None
    summary: dict[str, Any]
    history: History | None

    def figures(self, target: float | None) -> dict[str, float | None]:
        if self.history is None:
            return dict.fromkeys(MEASURES)
        reached_s = None if target is None else self.history.time_to_s(target)
        known = self.summary | {"time_to_target_s": reached_s, "idle_share": idle_share(self.summary)}
        return {measure: known[measure] for measure in MEASURES}


@dataclass(frozen=True)
class Arm:
    """A row of the table: one scenario, under each seed."""

    label: str
    settings: dict[str, Any]  # what sets it apart from the others
    trials: tuple[Trial, ...]
    spreads: dict[str, Spread]  # each of MEASURES that a complete run has

    @property
    def complete(self) -> list[Trial]:
        return [trial for trial in self.trials if trial.history is not None]

    @property
    def histories(self) -> list[History]:
        return [trial.history for trial in self.trials if trial.history is not None]


@dataclass(frozen=True)
class Study:
    """`table` and `runs` are lists of dicts, which `pandas.DataFrame` accepts."""

    folder: Path
    kind: Kind
    name: str
    target: float | None  # the accuracy that `time_to_target_s` refers to
    arms: tuple[Arm, ...]
    notes: tuple[str, ...] = ()

    @property
    def table(self) -> list[Row]:
        """A row for each arm: the mean and the standard deviation of each measure."""
        rows = []
        for arm in self.arms:
            reached = arm.spreads.get("time_to_target_s")
            row = {"label": arm.label, **arm.settings, "seeds": len(arm.trials), "complete": len(arm.complete)}
            row |= {"target": self.target, "reached": reached.seeds if reached else 0}
            for measure in MEASURES:
                spread = arm.spreads.get(measure)
                row |= {measure: spread and spread.mean, f"{measure}_sd": spread and spread.sd}
            rows.append(row)
        return rows

    @property
    def runs(self) -> list[Row]:
        return [
            {"label": arm.label, **arm.settings, "seed": trial.seed, "status": trial.status}
            | trial.figures(self.target)
            | {"error": trial.error, "folder": str(trial.folder)}
            for arm in self.arms
            for trial in arm.trials
        ]

    @property
    def unfinished(self) -> list[Row]:
        return [row for row in self.runs if row["status"] != "complete"]

    def raise_if_unfinished(self) -> None:
        """A RunError that names the runs and their causes."""
        if failed := self.unfinished:
            causes = [f"{row['label']}, seed {row['seed']}: {row['error'] or row['status']}" for row in failed]
            causes[_CAUSES_SHOWN:] = ["runs.csv lists the rest"] if causes[_CAUSES_SHOWN:] else []
            raise RunError("\n  ".join([f"{len(failed):,} of {len(self.runs):,} runs did not finish:", *causes]))

    @property
    def summaries(self) -> list[dict[str, Any]]:
        return [trial.summary for arm in self.arms for trial in arm.trials if trial.summary]

    @property
    def clocks(self) -> list[str]:
        return list(dict.fromkeys(text.clock_name(summary["clock"], summary["speed"]) for summary in self.summaries))


Gathered = tuple[str, dict[str, Any], tuple[Trial, ...]]  # an arm before its target is known


def read_study(folder: str | Path, target: float | None = None) -> Study:
    """A comparison's or a sweep's folder. `target` replaces the accuracy that its runs were timed to."""
    folder = Path(folder)
    manifest = Manifest.read(folder)
    gathered = [
        (cell.label, cell.settings, tuple(_trial(folder / entry.folder, entry) for entry in cell.runs))
        for cell in manifest.cells
    ]
    target, arms = _arms(gathered, target or manifest.target)
    return Study(folder, manifest.kind, manifest.name, target, arms, tuple(manifest.notes))


def side_by_side(folders: Sequence[Path], target: float | None) -> Study:
    """Runs and studies as one: a row for each run, and for each row of a study."""
    places = [folder.resolve() for folder in folders]
    parent = Path(os.path.commonpath([place.parent for place in places]))
    gathered: list[Gathered] = []
    for folder, place in zip(folders, places, strict=True):
        name = str(place.relative_to(parent))
        if is_study(folder):
            gathered += [(f"{name}: {arm.label}", {}, arm.trials) for arm in read_study(folder).arms]
        else:
            read_run(folder)
            entry = Entry(folder=name, seed=read_settings(folder)["seed"])
            gathered.append((name, {}, (_trial(folder, entry),)))
    return Study(parent, "runs", f"{text.count(len(folders), 'folder')} side by side", *_arms(gathered, target))


def check_target(target: float | None) -> None:
    if target is not None and not 0 < target <= 1:
        raise InputError(f"target: should be an accuracy above 0 and at most 1, such as 0.85, not {target:g}")


def idle_share(summary: Mapping[str, Any]) -> float | None:
    total_s = summary["idle_device_s"] + summary["busy_device_s"]
    return summary["idle_device_s"] / total_s if total_s else None


def read_settings(folder: Path) -> dict[str, Any]:
    """A run's scenario by dotted key. It is not validated, so the files that it names need not be here."""
    with reading(path := folder / "scenario.toml", "TOML file"):
        return dict(_flat(tomllib.loads(path.read_text(encoding="utf-8-sig")), ""))


def _flat(node: Any, key: str) -> Iterator[tuple[str, Any]]:
    if isinstance(node, list) and node and isinstance(node[0], dict):
        node = dict(enumerate(node))
    if isinstance(node, dict):
        for name, value in node.items():
            yield from _flat(value, f"{key}.{name}" if key else name)
    else:
        yield key, node


def _trial(folder: Path, entry: Entry) -> Trial:
    if not (folder / "summary.json").exists():
        return Trial(folder, entry.seed, "failed" if entry.error else "pending", entry.error, {}, None)
    run = read_run(folder)
    if run.summary["status"] == "complete":
        return Trial(folder, entry.seed, "complete", None, run.summary, History.of(run))
    error = run.summary["error"] or entry.error
    return Trial(folder, entry.seed, "failed" if error else "interrupted", error, run.summary, None)


def _arms(gathered: Sequence[Gathered], target: float | None) -> tuple[float | None, tuple[Arm, ...]]:
    target = target or _default_target(gathered)
    arms = []
    for label, settings, trials in gathered:
        figures = [trial.figures(target) for trial in trials]
        known = {name: [value for each in figures if (value := each[name]) is not None] for name in MEASURES}
        arms.append(Arm(label, settings, trials, {name: _spread(values) for name, values in known.items() if values}))
    return target, tuple(arms)


def _default_target(gathered: Sequence[Gathered]) -> float | None:
    """The accuracy that the first row with any ends at, on its worst seed."""
    for _, _, trials in gathered:
        if final := [accuracy for trial in trials if (accuracy := trial.figures(None)["accuracy"]) is not None]:
            return min(*final, math.floor(round(min(final) * _TARGET_STEPS, 6)) / _TARGET_STEPS)
    return None


def _spread(values: list[float]) -> Spread:
    sd = statistics.stdev(values) if len(values) > 1 else None
    return Spread(statistics.fmean(values), sd, min(values), max(values), len(values))
