"""Running a scenario on this machine, and finishing a run that was cut short."""

import subprocess
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from sidelink.app_setup import app_overrides, set_up_app
from sidelink.following import Follower, Watcher
from sidelink.local import capacity, launcher, process
from sidelink.results import Run, read_run
from sidelink.scenarios import ScenarioLike, clock_overrides, load
from sidelink.setup import set_up
from sidelink_server.record import folder as run_folder
from sidelink_shared.config.job import Job
from sidelink_shared.config.scenario import ClockName, Scenario
from sidelink_shared.errors import InputError
from sidelink_shared.system import clock as clocks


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
    """Run a scenario with real processes, and return its run folder: `out`, or a new one under runs/.

    `app` is the folder of a Flower project, to run on the scenario's fleet in place of its data and model.
    Raises InputError for bad input and RunError for a run that fails. No process is left behind either way.
    """
    commanded_at = clocks.now()
    with process.supervisor() as supervisor:
        loaded = load(scenario, {**app_overrides(app), **(overrides or {}), **clock_overrides(clock, speed)})
        return start(supervisor, loaded, out, report, watcher, commanded_at)


def start(
    supervisor: "subprocess.Popen[str]",
    scenario: Scenario,
    out: str | Path | None,
    report: bool,
    watcher: Watcher | None,
    commanded_at: float,
) -> Run:
    """`run`, for a caller that started the supervisor before it imported this module."""

    def new_folder(job: Job) -> Path:
        folder = run_folder.claim(None if out is None else Path(out))
        run_folder.begin(folder, job)
        return folder

    return finish(_execute(supervisor, scenario, new_folder, watcher, commanded_at), report)


def resume(folder: str | Path, *, report: bool = True, watcher: Watcher | None = None) -> Run:
    """Finish an interrupted or failed run in its own folder, with the weights that an unbroken run would have had."""
    commanded_at, earlier = clocks.now(), read_run(folder)

    def same_folder(job: Job) -> Path:
        for name, digest in run_folder.hashes(job).items():
            if digest != earlier.summary["hashes"][name]:
                raise InputError(f"{folder}: the {name} has changed since this run began, so it cannot go on")
        return earlier.folder

    if earlier.summary["status"] != "complete":
        if earlier.scenario.app:
            raise InputError(f"{folder}: a Flower project keeps its own state, so it cannot be resumed; run it again")
        with process.supervisor() as supervisor:
            _execute(supervisor, earlier.scenario, same_folder, watcher, commanded_at)
    return finish(earlier.folder, report)


def _execute(
    supervisor: "subprocess.Popen[str]",
    scenario: Scenario,
    folder_for: Callable[[Job], Path],
    watcher: Watcher | None,
    commanded_at: float,
) -> Path:
    setup = set_up_app(scenario) if scenario.app else set_up(scenario)
    capacity.check_memory(setup)
    job, watcher = setup.job, watcher or Watcher()
    with launcher.workspace(setup) as space:
        del setup  # the devices hold the data from here on
        folder = folder_for(job)
        watcher.began(folder, 0 if scenario.app else scenario.training.rounds)
        launcher.launch(supervisor, job, space, folder, commanded_at, Follower(folder, watcher).catch_up)
    return folder


def finish(folder: Path, report: bool) -> Run:
    if report:
        from sidelink.report import write_report

        write_report(folder)
    return read_run(folder)
