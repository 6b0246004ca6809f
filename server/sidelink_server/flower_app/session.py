"""A whole run of a user's ServerApp: start it, watch over it, and close the run folder."""

import logging
import threading
import traceback
from concurrent.futures import Future, wait
from pathlib import Path

from flwr.app import Context, RecordDict
from flwr.serverapp import Grid, ServerApp

from sidelink_server.flower_app import outputs
from sidelink_server.flower_app.costs import Costs
from sidelink_server.flower_app.grid import FleetGrid
from sidelink_server.flower_app.hooks import Hooks
from sidelink_server.flower_app.rounds import Rounds
from sidelink_server.flower_app.watch import APP_THREAD, Watch
from sidelink_server.record.recorder import Recorder
from sidelink_shared.config.flower_project import Project
from sidelink_shared.config.scenario import Scenario
from sidelink_shared.errors import RunError, SidelinkError, explain
from sidelink_shared.system import clock
from sidelink_shared.transport import flower

_MEANWHILE_S = 0.2
_UNUSED_SECTIONS = ("data", "model", "training", "strategy")


def host(
    grid: Grid, scenario: Scenario, project: Project, folder: Path, patience_s: float, commanded_at: float
) -> None:
    """Run the project in a folder that has been begun. The last two arguments are those of `conduct`."""
    logging.getLogger("flwr").setLevel(logging.INFO)  # the server's log reads as it would under `flwr run`
    recorder, costs = Recorder(folder, scenario.runtime, commanded_at), Costs(scenario)
    names = {node: spec.name for node, spec in costs.specs.items()}
    with recorder.outcome():
        recorder.note(outputs.describe_fleet(folder, scenario, {}))
        _note_unused(scenario, recorder)
        app = project.load("serverapp", ServerApp, scenario.seed, flower.SERVER_NODE_ID)
        watch = Watch(grid, scenario.runtime, names, recorder)
        watch.gather(patience_s)
        recorder.totals.startup_s = clock.now() - commanded_at
        rounds = Rounds(recorder, names, watch.require_devices)
        hooks = Hooks(rounds, watch, len(names))
        hooks.install()
        context = Context(flower.RUN_ID, flower.SERVER_NODE_ID, {}, RecordDict(), dict(project.run_config))
        try:
            _see_through(_start(app, FleetGrid(grid, scenario, costs, rounds, watch), context), rounds, watch, recorder)
        finally:
            rounds.lock.acquire()  # for good: the app's threads may live on, and must record nothing more
            recorder.note(outputs.describe_fleet(folder, scenario, rounds.samples))
            recorder.note({"rounds": rounds.number, "metrics_from": rounds.metrics.chosen})
        rounds.finish()
        recorder.note({"model_from": outputs.write_model(folder, hooks.final_arrays())})


def _note_unused(scenario: Scenario, recorder: Recorder) -> None:
    if unused := [f"[{name}]" for name in _UNUSED_SECTIONS if (part := getattr(scenario, name)) != type(part)()]:
        recorder.event("settings_unused", None, f"the Flower project replaces the scenario's {', '.join(unused)}")


def _start(app: ServerApp, grid: Grid, context: Context) -> Future[None]:
    """In a thread of its own, so that the run can end whatever the app is waiting for."""
    outcome: Future[None] = Future()

    def main() -> None:
        try:
            app(grid, context)
        except BaseException as error:
            if not (isinstance(error, SystemExit) and not error.code):
                traceback.print_exc()
                return outcome.set_exception(error)
        outcome.set_result(None)

    threading.Thread(target=main, name=APP_THREAD, daemon=True).start()
    return outcome


def _see_through(outcome: Future[None], rounds: Rounds, watch: Watch, recorder: Recorder) -> None:
    ended, summarised, folder = False, 0, recorder.folder
    while not ended:
        ended = bool(wait([outcome], _MEANWHILE_S).done)
        with rounds.lock:
            watch.poll()
            if summarised < recorder.totals.rounds_done:  # so that a killed run's summary is true as well
                summarised = recorder.totals.rounds_done
                recorder.write_summary()
        if failure := watch.failure or rounds.failure:
            raise failure
    if isinstance(error := outcome.exception(), SidelinkError):
        raise error
    if error:
        raise RunError(f"the ServerApp failed: {explain(error)} (see {folder / 'logs' / 'server.log'}){rounds.hint}")
