"""Runs and studies that were made apart, as one study. Runs that differ only in their seed share a row."""

import os.path
import tomllib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from sidelink.report import text
from sidelink.results import read_run
from sidelink.study.manifest import Entry, is_study
from sidelink.study.results import Arm, Study, default_target, read_study, scored
from sidelink.study.trial import Trial, read_trial
from sidelink_shared.data.files import reading

_FLEET = "fleet_as_written"


@dataclass
class _Pool:
    settings: dict[str, Any]
    trials: list[Trial]


def side_by_side(folders: Sequence[Path], target: float | None, hold: int | None) -> Study:
    places = [folder.resolve() for folder in folders]
    parent = Path(os.path.commonpath([place.parent for place in places]))
    rows: list[Arm | _Pool] = []
    for folder, place in zip(folders, places, strict=True):
        name = str(place.relative_to(parent))
        if is_study(folder):
            rows += [Arm(f"{name}: {arm.label}", {}, arm.trials) for arm in read_study(folder).arms]
            continue
        read_run(folder)
        settings = read_settings(folder)
        trial = read_trial(parent, Entry(folder=name, seed=settings["seed"]))
        if pool := next((row for row in rows if isinstance(row, _Pool) and _belongs(trial, settings, row)), None):
            pool.trials.append(trial)
        else:
            rows.append(_Pool(settings, [trial]))
    arms = [row if isinstance(row, Arm) else _arm(row, parent) for row in rows]
    first = next((read_settings(trial.folder) for arm in arms for trial in arm.complete), {})
    hold = hold or first.get("training.target_rounds", 1)
    target = target or first.get("training.target_accuracy") or default_target(arms, hold)
    study = Study(parent, "runs", f"{text.count(len(folders), 'folder')} side by side", target, hold, ())
    pooled = any(isinstance(row, _Pool) and len(row.trials) > 1 for row in rows)
    notes = ("Runs that differ only in their seed share a row.",) if pooled else ()
    return replace(study, arms=scored(arms, target, hold), notes=notes)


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


def _belongs(trial: Trial, settings: dict[str, Any], pool: _Pool) -> bool:
    if any(other.seed == trial.seed for other in pool.trials):
        return False
    ours, theirs = trial.summary, pool.trials[0].summary
    if ours.get("hashes") != theirs.get("hashes"):
        return False
    differing = {key for key in settings | pool.settings if settings.get(key) != pool.settings.get(key)} - {"seed"}
    if _FLEET in ours and _FLEET in theirs:  # scenario.toml has the fleet as each seed drew it
        return ours[_FLEET] == theirs[_FLEET] and all(key.startswith("devices.") for key in differing)
    return all(key.endswith(".positions_m") for key in differing)


def _arm(pool: _Pool, parent: Path) -> Arm:
    first, *others = (str(trial.folder.relative_to(parent)) for trial in pool.trials)
    return Arm(first + (f" and {len(others):,} more" if others else ""), {}, tuple(pool.trials))
