"""Carrying out a study: check every cell, run what is not yet done, and write the tables and the report."""

import contextlib
import fcntl
import os
import re
import shutil
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from sidelink.following import Watcher
from sidelink.report import write_report
from sidelink.running import resume, run
from sidelink.scenarios import ScenarioLike, clock_overrides, load
from sidelink.study import identity, tables
from sidelink.study.manifest import Cell, Entry, Kind, Manifest, is_study
from sidelink.study.results import Study, check_target, read_study
from sidelink_server.record.folder import claim, read_summary
from sidelink_shared.config.scenario import ClockName, Scenario
from sidelink_shared.errors import InputError, SidelinkError

MOST_RUNS = 10_000
_SLUG_LENGTH = 60


class StudyWatcher(Watcher):
    """Subclass this to hear about a study while it goes, and about each of its runs."""

    def checking(self, label: str) -> None:
        """A cell's data and code are about to be loaded and checked."""

    def planned(self, folder: Path, runs: int, done: int) -> None:
        """Every cell is valid. The study holds this many runs, of which `done` will be skipped."""

    def run_began(self, label: str, seed: int) -> None:
        """The next run starts or resumes."""

    def run_ended(self, error: str | None) -> None:
        """It is complete, or it failed and the study goes on."""


@dataclass(frozen=True)
class Variant:
    """A cell to run: a scenario for each seed."""

    label: str
    settings: dict[str, Any]
    scenarios: list[Scenario]


@dataclass(frozen=True)
class Design:
    kind: Kind
    source: ScenarioLike
    base: Scenario
    variants: Sequence[Variant]
    target: float | None
    notes: list[str] = field(default_factory=list)

    @property
    def name(self) -> str:
        return Path(self.source).stem if isinstance(self.source, str | Path) else "scenario"


def load_base(
    source: ScenarioLike, overrides: Mapping[str, Any] | None, clock: ClockName | None, speed: float | None
) -> Scenario:
    """The clock is virtual unless the call asks for another, or for a speed."""
    asked = {**(overrides or {}), **clock_overrides(clock, speed)}
    return load(source, {"runtime.clock": "emulated" if "runtime.speed" in asked else "virtual"} | asked)


def check_size(cells: int, seeds: int) -> None:
    if seeds < 1:
        raise InputError(f"seeds: should be at least 1, not {seeds}")
    if cells * seeds > MOST_RUNS:
        raise InputError(f"{cells:,} cells of {seeds:,} seeds are past the limit of {MOST_RUNS:,} runs in a study")


def reseeded(scenario: Scenario, seeds: int) -> list[Scenario]:
    return [load(scenario, {"seed": scenario.seed + step}) for step in range(seeds)]


def conduct(design: Design, out: str | Path | None, report: bool, watcher: StudyWatcher | None) -> Study:
    check_target(design.target)
    watcher = watcher or StudyWatcher()
    keys = list(design.variants[0].settings)
    folder = Path("runs", f"{design.kind}-{_slug(design.name)}-{identity.digest(design.base, keys)}")
    folder = folder if out is None else Path(out)
    cells = [_checked(variant, watcher) for variant in design.variants]
    manifest = Manifest(kind=design.kind, name=design.name, target=design.target, notes=design.notes, cells=cells)
    with _taken(folder, manifest):
        manifest.write(folder)
        left = [
            (cell.label, entry, scenario)
            for cell, variant in zip(cells, design.variants, strict=True)
            for entry, scenario in zip(cell.runs, variant.scenarios, strict=True)
            if _status(folder / entry.folder) != "complete"
        ]
        total = sum(len(cell.runs) for cell in cells)
        watcher.planned(folder, total, total - len(left))
        for label, entry, scenario in left:
            watcher.run_began(label, entry.seed)
            entry.error = _attempt(scenario, folder / entry.folder, watcher)
            if entry.error:
                manifest.write(folder)
            watcher.run_ended(entry.error)
        tables.write_csv_files(study := read_study(folder))
        if report:
            write_report(folder, figures=True)
    return study


def _checked(variant: Variant, watcher: StudyWatcher) -> Cell:
    watcher.checking(variant.label)
    try:
        inputs = identity.check_inputs(variant.scenarios[0])
    except InputError as error:
        raise InputError(f"{variant.label}: {error}") from None
    runs = [
        Entry(folder=f"runs/{_slug(variant.label)}-seed{each.seed}-{identity.digest(each, inputs)}", seed=each.seed)
        for each in variant.scenarios
    ]
    return Cell(label=variant.label, settings=variant.settings, runs=runs)


@contextlib.contextmanager
def _taken(folder: Path, manifest: Manifest) -> Iterator[None]:
    """Hold a new folder, or the one that the same kind of study over the same keys left."""
    if not is_study(folder):
        claim(folder)
    elif _subject(Manifest.read(folder)) != _subject(manifest):
        raise InputError(f"{folder}: holds another study, whose results would be replaced; choose a new folder")
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(f"{folder}: this study is still going") from None
        yield
    finally:
        os.close(descriptor)


def _subject(manifest: Manifest) -> tuple[str, str, set[str]]:
    return manifest.kind, manifest.name, {key for cell in manifest.cells for key in cell.settings}


def _status(folder: Path) -> str | None:
    return read_summary(folder)["status"] if (folder / "summary.json").exists() else None


def _attempt(scenario: Scenario, folder: Path, watcher: Watcher) -> str | None:
    """Run or resume, and return the cause if that fails."""
    try:
        if _status(folder) and not scenario.app:
            resume(folder, report=False, watcher=watcher)
        else:
            shutil.rmtree(folder, ignore_errors=True)  # what is left of a run that cannot be resumed
            run(scenario, out=folder, report=False, watcher=watcher)
    except SidelinkError as error:
        return str(error).partition("\n")[0]
    return None


def _slug(label: str) -> str:
    return "-".join(re.findall(r"[a-z0-9_.]+", label.lower()))[-_SLUG_LENGTH:].strip("-.")
