"""A whole run of a user's ServerApp: start it, watch over it, and close the run folder."""

import threading
import traceback
from concurrent.futures import Future
from pathlib import Path

from flwr.app import Context, RecordDict
from flwr.serverapp import Grid, ServerApp

from sidelink_server.flower_app import outputs
from sidelink_server.flower_app.costs import Costs
from sidelink_server.flower_app.fleet import Fleet
from sidelink_server.flower_app.grid import FleetGrid
from sidelink_server.flower_app.hooks import Hooks
from sidelink_server.flower_app.presence import APP_THREAD, Presence
from sidelink_server.flower_app.rounds import Rounds
from sidelink_server.record.recorder import Recorder
from sidelink_server.rounds.fleet_world import FleetWorld
from sidelink_server.transport.grid import StreamGrid
from sidelink_shared.config.fleet import devices
from sidelink_shared.config.flower_project import REPLACED_SECTIONS, read_project
from sidelink_shared.config.global_seeds import seed_globals
from sidelink_shared.config.job import ProjectJob
from sidelink_shared.config.scenario import Scenario
from sidelink_shared.errors import RunError, SidelinkError, explain
from sidelink_shared.system import clock
from sidelink_shared.transport import flower

_SUMMARY_EVERY_S = 0.2


def host(stream: StreamGrid, job: ProjectJob, folder: Path, patience_s: float, commanded_at: float) -> None:
    """Run the project in a folder that has been begun. The last two arguments are those of `conduct`."""
    scenario, project, specs = job.scenario, read_project(job.app), devices(job.scenario)
    recorder = Recorder(folder, scenario.runtime, commanded_at)
    with recorder.outcome():
        _note_unused(scenario, recorder)
        context = Context(flower.RUN_ID, flower.SERVER_NODE_ID, {}, RecordDict(), dict(project.run_config))
        fleet, world = Fleet(stream, job, specs, recorder), FleetWorld(scenario, specs)
        costs, rounds = Costs(job, world), Rounds(recorder, [spec.name for spec in specs], context.state)
        presence = Presence(fleet, world, rounds, scenario.runtime)
        grid = FleetGrid(scenario.runtime, fleet, world, costs, rounds, presence)
        hooks = Hooks(grid, rounds, presence, len(specs))
        try:
            with hooks.installed():
                seed_globals(scenario.seed, flower.SERVER_NODE_ID)
                app = project.load("serverapp", ServerApp)
                fleet.membership.gather(patience_s)
                recorder.note(outputs.describe_fleet(folder, job, fleet.membership.known, {}))
                recorder.totals.startup_s = clock.now() - commanded_at
                (outcome := _start(app, grid, context)).add_done_callback(lambda _: stream.wake())
                _see_through(outcome, fleet, rounds, presence, recorder)
            fleet.drain()
            fleet.lock.acquire()
            costs.price()
            rounds.finish()
        finally:
            fleet.lock.acquire()  # for good: the app's threads may live on, and must record nothing more
            recorder.note(outputs.describe_fleet(folder, job, fleet.membership.known, rounds.samples))
            recorder.note({"rounds": rounds.number, "metrics_from": rounds.metrics.chosen})
        recorder.note({"model_from": outputs.write_model(folder, hooks.final_arrays())})


def _note_unused(scenario: Scenario, recorder: Recorder) -> None:
    parts = {name: getattr(scenario, name) for name in REPLACED_SECTIONS}
    if unused := [f"[{name}]" for name, part in parts.items() if part != type(part)()]:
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


def _see_through(outcome: Future[None], fleet: Fleet, rounds: Rounds, presence: Presence, recorder: Recorder) -> None:
    ended, summarised, summary_due, folder = False, 0, 0.0, recorder.folder
    while not ended:
        fleet.listen()
        ended = outcome.done()
        with fleet.lock:
            if summarised < recorder.totals.rounds_done and clock.now() >= summary_due:
                summarised, summary_due = recorder.totals.rounds_done, clock.now() + _SUMMARY_EVERY_S
                recorder.write_summary()  # so that a killed run's summary is true as well
        if failure := presence.failure or rounds.failure:
            raise failure
    if isinstance(error := outcome.exception(), SidelinkError):
        raise error
    if error:
        raise RunError(f"the ServerApp failed: {explain(error)} (see {folder / 'logs' / 'server.log'}){rounds.hint}")
