"""Running a scenario on this machine, and finishing a run that was cut short."""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from sidelink import inputs
from sidelink.app_setup import app_overrides, set_up_app
from sidelink.following import Follower, Watcher
from sidelink.local import capacity, launcher, process
from sidelink.local.crew import Crew
from sidelink.results import Run, read_run
from sidelink.scenarios import ScenarioLike, clock_overrides, load
from sidelink.setup import Setup, set_up
from sidelink_server.record import checkpoint, origin
from sidelink_server.record import folder as run_folder
from sidelink_shared.config.job import BaseJob
from sidelink_shared.config.scenario import ClockName, Scenario
from sidelink_shared.data import file_cache
from sidelink_shared.errors import InputError
from sidelink_shared.system import clock as clocks
lazy from sidelink.local.in_memory import run_in_memory
lazy from sidelink.report import write_report


def run(
    scenario: ScenarioLike = "default",
    *,
    overrides: Mapping[str, Any] | None = None,
    app: str | Path | None = None,
    clock: ClockName | None = None,
    speed: float | None = None,
    out: str | Path | None = None,
    report: bool = True,
    watcher: Watcher | None = None,
) -> Run:
    """Run a scenario, by default with real processes, and return its run folder: `out`, or a new one under runs/.

    `app` is the folder of a Flower project, to run on the scenario's fleet in place of its data and model.
    Raises InputError for bad input and RunError for a run that fails. No process is left behind either way.
    """
    commanded_at = clocks.now()
    loaded = load(scenario, {**app_overrides(app), **(overrides or {}), **clock_overrides(clock, speed)})
    with process.supervisor_for(loaded) as supervisor:
        return start(supervisor, loaded, out, report, watcher, commanded_at)


def start(
    supervisor: process.Supervisor | None,
    scenario: Scenario,
    out: str | Path | None,
    report: bool,
    watcher: Watcher | None,
    commanded_at: float,
    only_run: bool = False,
) -> Run:
    """`run`, for a caller that started the supervisor before it imported this module.

    A process that makes its `only_run` need not keep the data's files in memory for a next one.
    """

    @contextlib.contextmanager
    def new_folder(job: BaseJob, digests: Mapping[str, str]) -> Iterator[tuple[Path, int]]:
        if only_run and supervisor:
            file_cache.clear()
        folder = run_folder.claim(None if out is None else Path(out))
        with run_folder.locked(folder) as lock:
            run_folder.begin(folder, job, digests, scenario)
            yield folder, lock

    return finish(_execute(supervisor, scenario, new_folder, watcher, commanded_at), report)


def resume(folder: str | Path, *, report: bool = True, watcher: Watcher | None = None) -> Run:
    """Finish an interrupted or failed run in its own folder, with the weights that an unbroken run would have had."""
    commanded_at, path = clocks.now(), Path(folder)
    with run_folder.locked(path) as lock:  # first, or the status could be that of a run about to end
        earlier = Run(path, run_folder.read_summary(path))

        @contextlib.contextmanager
        def same_folder(job: BaseJob, digests: Mapping[str, str]) -> Iterator[tuple[Path, int]]:
            origin.check(path, earlier.summary, job, digests)
            checkpoint.mend(path)  # before anyone follows the tables
            (path / "logs").mkdir(exist_ok=True)
            yield path, lock

        if earlier.summary["status"] != "complete":
            if earlier.scenario.app:
                raise InputError(f"{path}: a Flower project keeps its own state, so it cannot be resumed; run it again")
            with process.supervisor_for(earlier.scenario) as supervisor:
                _execute(supervisor, earlier.scenario, same_folder, watcher, commanded_at)
    return finish(path, report)


def _execute(
    supervisor: process.Supervisor | None,
    scenario: Scenario,
    take_folder: Callable[[BaseJob, Mapping[str, str]], AbstractContextManager[tuple[Path, int]]],
    watcher: Watcher | None,
    commanded_at: float,
) -> Path:
    """`take_folder` gives the run's folder, ready for it, and the descriptor that locks it."""
    with Crew(scenario) as crew:
        setup = set_up_app(scenario) if scenario.app else set_up(scenario)
        capacity.check_memory(setup)
        digests, watcher = inputs.digests(scenario, setup.devices), watcher or Watcher()
        if not supervisor:
            assert isinstance(setup, Setup)
            with take_folder(setup.job, digests) as (folder, _):
                watcher.began(folder, scenario.training.rounds)
                run_in_memory(setup, crew, folder, commanded_at, Follower(folder, watcher).catch_up)
            return folder
    with launcher.pack(setup) as packed, take_folder(packed.job, digests) as (folder, lock):
        del setup  # the devices hold the data from here on
        watcher.began(folder, 0 if scenario.app else scenario.training.rounds)
        launcher.launch(supervisor, packed, folder, lock, commanded_at, Follower(folder, watcher).catch_up)
    return folder


def finish(folder: Path, report: bool) -> Run:
    if report:
        write_report(folder)
    return read_run(folder)
