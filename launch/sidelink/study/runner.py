"""Carrying out a study: check every cell, run what is not yet done, and write the tables and the report."""

import contextlib
import importlib.util
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Self

from sidelink.report import write_report
from sidelink.study import exports, identity, pool
from sidelink.study.design import Variant
from sidelink.study.manifest import Cell, Entry, Manifest, is_study
from sidelink.study.orders import set_aside
from sidelink.study.results import Study, read_study
from sidelink.study.tasks import Executor, Narrator, Task
from sidelink.study.tasks import StudyWatcher as StudyWatcher
from sidelink.study.trial import read_trial
from sidelink_server.record.folder import claim, locked
from sidelink_shared.config.scenario import Scenario
from sidelink_shared.errors import InputError

_SLUG_LENGTH = 60


class Runner:
    """A study's folder and workers. The folder is taken at the first `run`, so that bad input leaves nothing."""

    def __init__(
        self,
        manifest: Manifest,
        base: Scenario,
        out: str | Path | None,
        watcher: StudyWatcher | None,
        workers: int | None,
        cluster: str | None,
    ) -> None:
        """`manifest` has the study's rows, as yet without their runs."""
        if workers is not None and workers < 1:
            raise InputError(f"workers: should be at least 1, not {workers}")
        if workers and cluster:
            raise InputError("workers: counts processes on this machine; a cluster has its own, so give only one")
        if cluster is not None and not importlib.util.find_spec("distributed"):
            raise InputError("cluster: needs Dask; install it with: pip install 'sidelink[cluster]'")
        self.manifest, self._workers, self._cluster = manifest, workers, cluster
        self.folder = _default_folder(manifest, base) if out is None else Path(out)
        self._watcher, self._checker = watcher or StudyWatcher(), identity.Checker()
        self._exits = contextlib.ExitStack()
        self._pool = self._exits.enter_context(contextlib.closing(pool.Pool()))
        self._executor: Executor | None = None
        self._taken = False

    def __enter__(self) -> Self:
        if self._cluster is None and not is_study(self.folder):
            self._pool.warm_up()
        return self

    def __exit__(self, *error: object) -> None:
        self._pool.close()  # before the folder is let go
        self._exits.close()

    def check(self, variants: Iterable[Variant]) -> None:
        for variant in variants:
            self._watcher.checking(variant.label)
            self._inputs(variant)

    def run(self, variants: Sequence[Variant], shelf: str) -> list[Cell]:
        """Make their runs under `shelf`/, without making them rows of the table."""
        self.check(variants)
        cells, tasks = self._plan(variants, shelf)
        self._execute(cells, tasks)
        return cells

    def finish(self, variants: Sequence[Variant], report: bool) -> Study:
        """Run the rows of the table, and write it."""
        self.check(variants)
        self.manifest.cells, tasks = self._plan(variants, "runs")
        self.manifest.write(self.folder)
        self._execute(self.manifest.cells, tasks)
        self._pool.close()
        exports.write_files(study := read_study(self.folder))
        if report:
            write_report(self.folder, figures=True)
        return study

    def _inputs(self, variant: Variant) -> str:
        scenario = variant.scenarios[0]
        if self._cluster is not None and scenario.runtime.clock != "virtual":
            raise InputError(f"cluster: runs on the {scenario.runtime.clock} clock are timed here, one at a time")
        try:
            return self._checker.check(scenario)
        except InputError as error:
            raise InputError(f"{variant.label}: {error}") from None

    def _plan(self, variants: Sequence[Variant], shelf: str) -> tuple[list[Cell], list[Task]]:
        """A run's folder ends with its digest, by which it is found again under any label."""
        self._take_folder()
        known = {path.name.rpartition("-")[2]: path for path in sorted(self.folder.glob(f"{shelf}/*-*"))}
        cells, tasks = [], dict[str, Task]()
        for variant in variants:
            inputs, entries = self._inputs(variant), []
            for scenario in variant.scenarios:
                digest = identity.digest(identity.effective(scenario), inputs)
                name = f"{_slug(variant.label)}-seed{scenario.seed}-{digest}"
                task = tasks.setdefault(
                    digest, Task(variant.label, scenario, known.get(digest, self.folder / shelf / name))
                )
                entries.append(Entry(folder=f"{shelf}/{task.folder.name}", seed=scenario.seed))
            cells.append(Cell(label=variant.label, settings=variant.settings, runs=entries, tuning=variant.tuning))
        return cells, list(tasks.values())

    def _execute(self, cells: Sequence[Cell], tasks: Sequence[Task]) -> None:
        left = [task for task in tasks if not self._is_done(task)]
        self._watcher.planned(self.folder, len(tasks), len(tasks) - len(left))
        if not left:
            return
        narrator = Narrator(left, self._watcher)
        with contextlib.closing(self._connect().run(left)) as progress:
            for news in progress:
                if errors := {task.folder: task.error for task in news if task.error}:
                    for entry in (entry for cell in cells for entry in cell.runs):
                        entry.error = errors.get(self.folder / entry.folder, entry.error)
                    self.manifest.write(self.folder)
                narrator.tell(news)

    def _is_done(self, task: Task) -> bool:
        """A folder that can't be resumed is set aside, and its run is made anew."""
        trial = read_trial(task.folder.parent, Entry(folder=task.folder.name, seed=task.scenario.seed))
        if trial.status == "running":  # `resume` waits a little, and then says so
            return False
        resumable = trial.status in ("interrupted", "failed") and not task.scenario.app and self._cluster is None
        if task.folder.exists() and not (trial.settled or resumable):
            set_aside(task.folder)
        return trial.settled

    def _connect(self) -> Executor:
        if self._cluster is None:
            self._pool.size = self._workers or pool.workers_for(self._checker.data_bytes)
            return self._pool
        if self._executor is None:
            from sidelink.study.cluster import connect

            self._executor = self._exits.enter_context(connect(self._cluster, self._watcher))
        return self._executor

    def _take_folder(self) -> None:
        """Hold a new folder, or the one that the same kind of study of the same scenario left."""
        if self._taken:
            return
        if not is_study(self.folder):
            claim(self.folder)
        elif _subject(Manifest.read(self.folder)) != _subject(self.manifest):
            raise InputError(
                f"{self.folder}: holds another study, whose results would be replaced; choose a new folder"
            )
        try:
            self._exits.enter_context(locked(self.folder))
        except InputError:
            raise InputError(f"{self.folder}: this study is still going") from None
        self._taken = True
        if not is_study(self.folder):
            self.manifest.write(self.folder)


def _subject(manifest: Manifest) -> tuple[str, str, list[str]]:
    """A sweep is over certain keys. A comparison may gain and lose methods."""
    keys = {key for cell in manifest.cells for key in cell.settings} if manifest.kind == "sweep" else ()
    return manifest.kind, manifest.name, sorted(keys)


def _default_folder(manifest: Manifest, base: Scenario) -> Path:
    """Other methods and another target go to the same folder, where they find the runs that they can use."""
    untimed = base.training.model_copy(update={"target_accuracy": None, "target_rounds": 1})
    digest = identity.digest(base.model_copy(update={"methods": (), "training": untimed}), _subject(manifest))
    return Path("runs", f"{manifest.kind}-{_slug(manifest.name)}-{digest}")


def _slug(label: str) -> str:
    return "-".join(re.findall(r"[a-z0-9_.]+", label.lower()))[-_SLUG_LENGTH:].strip("-.")
