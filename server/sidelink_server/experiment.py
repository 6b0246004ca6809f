"""A whole run on the server: round 0, the rounds, and the checkpoints between them."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from flwr.serverapp import Grid
from pydantic import BaseModel

from sidelink_server.loans.coordinator import Coordinator, CoordinatorState
from sidelink_server.planning import planner
from sidelink_server.record import checkpoint, files, strategy_state
from sidelink_server.record.holdings import drop_holdings_after
from sidelink_server.record.recorder import Finished, Position, Recorder, Transfers
from sidelink_server.rounds.loop import Training
from sidelink_server.rounds.membership import Membership
from sidelink_shared.config.job import Job
from sidelink_shared.data.samples import Samples
from sidelink_shared.system import clock
from sidelink_shared.transport.orders import Report

_CHECKPOINT_EVERY_S = 0.5  # rounds since the last one are simply held again
_CHECKPOINT_SHARE = 0.02  # of the run's time, at most


class Saved(BaseModel):
    position: Position = Position()
    standing: CoordinatorState = CoordinatorState()
    strategy: dict[str, Any] = {}


def conduct(grid: Grid, job: Job, test: Samples, folder: Path, patience_s: float, commanded_at: float) -> None:
    """Run a job in a folder that has been begun, from its checkpoint if it has one.

    `patience_s` is how long to wait for devices to join, and `commanded_at` the monotonic time of the user's command.
    """
    saved, arrays = checkpoint.read(folder, Saved) or (Saved(), {})
    recorder = Recorder(folder, job.scenario.runtime, commanded_at, saved.position)
    with recorder.outcome():
        planner.warm_up(job.scenario)
        drop_holdings_after(folder, recorder.totals.rounds_done)
        membership = Membership(grid, job, recorder)
        experiment = Experiment(job, test, membership, recorder, saved.standing)
        membership.gather(patience_s)
        if job.scenario.edge.policy != "off" and not job.separable and not arrays:
            recorder.event(
                "stays_local", None, "the model's gradient cannot be split by samples, so the edge is not used"
            )
        if arrays:
            experiment.restore(saved, arrays)
        else:
            recorder.totals.startup_s = clock.now() - commanded_at
            experiment.round_zero()
        experiment.train()
    (folder / checkpoint.NAME).unlink(missing_ok=True)


class Experiment:
    def __init__(
        self, job: Job, test: Samples, membership: Membership, recorder: Recorder, standing: CoordinatorState
    ) -> None:
        self._job, self._membership, self._recorder, self._folder = job, membership, recorder, recorder.folder
        self._coordinator = Coordinator(job, membership, recorder, standing)
        self._training = Training(job, test, membership, recorder)
        self._checkpoint_due = 0.0

    def restore(self, saved: Saved, arrays: dict[str, Any]) -> None:
        done = self._recorder.totals.rounds_done
        self._training.weights = arrays["weights"]
        strategy_state.restore(self._training.strategy, saved.strategy, arrays)
        self._recorder.round = done + 1
        self._recorder.event("resumed", None, f"the run goes on after round {done}")
        self._coordinator.restore(done + 1)

    def train(self) -> None:
        for round_ in range(self._recorder.totals.rounds_done + 1, self._job.scenario.training.rounds + 1):
            self._checkpoint()
            self._round(round_)
        self._write_model()

    def round_zero(self) -> None:
        transfers = Transfers()
        self._coordinator.arrange(1, transfers)
        self._recorder.add_round(Finished(0, self._with_idle({}), transfers, score=self._training.first_score))

    def _round(self, round_: int) -> None:
        coordinator, transfers, done = self._coordinator, Transfers(), None
        self._recorder.round = round_
        while done is None:
            coordinator.arrange(round_, transfers)
            holders = [name for name, samples in coordinator.now.held.items() if samples]
            start_s = self._recorder.totals.modelled_s + transfers.modelled_s
            done = self._training.run_round(round_, coordinator.now.epoch, start_s, holders)
        coordinator.observe(done.reports)
        self._recorder.add_round(replace(done, reports=self._with_idle(done.reports), transfers=transfers))

    def _with_idle(self, reports: Mapping[str, Report]) -> dict[str, Report]:
        held = self._coordinator.now.held
        return {name: reports.get(name) or Report(status="idle", samples=held[name]) for name in self._membership.nodes}

    def _checkpoint(self) -> None:
        if (began := clock.now()) < self._checkpoint_due or self._membership.changed:
            return
        arrays = {"weights": self._training.weights}
        state = strategy_state.save(self._training.strategy, arrays)
        saved = Saved(position=self._recorder.position(), standing=self._coordinator.standing(), strategy=state)
        checkpoint.write(self._folder, saved, arrays)
        self._write_model()
        self._recorder.write_summary()
        self._checkpoint_due = began + max(_CHECKPOINT_EVERY_S, (clock.now() - began) / _CHECKPOINT_SHARE)

    def _write_model(self) -> None:
        files.write_arrays(self._folder / "model.npz", {"weights": self._training.weights})
