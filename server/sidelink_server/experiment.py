"""A whole run on the server: round 0, the rounds, and the checkpoints between them."""

import math
from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import dataclass
from pathlib import Path

from sidelink_server.edge_trainer import EdgeTrainer
from sidelink_server.loans.coordinator import Coordinator
from sidelink_server.planning import planner
from sidelink_server.record import checkpoint, files
from sidelink_server.record.holdings import drop_holdings_after
from sidelink_server.record.recorder import Recorder
from sidelink_server.record.rows import DeviceRow, Finished, Transfers
from sidelink_server.rounds import baseline
from sidelink_server.rounds.accounts import rows_sent_to_edge
from sidelink_server.rounds.aggregation import build_aggregator
from sidelink_server.rounds.centralised import Centralised
from sidelink_server.rounds.device_states import DeviceStates
from sidelink_server.rounds.dispatch import Dispatch
from sidelink_server.rounds.federated import Federated, Held
from sidelink_server.rounds.fleet_world import FleetWorld
from sidelink_server.rounds.membership import Membership
from sidelink_server.rounds.replay import Timelines
from sidelink_server.rounds.schedule import Scheduler
from sidelink_server.rounds.scoring import Scorer
from sidelink_server.rounds.selection import build_rule
from sidelink_server.saved import Saved
from sidelink_server.transport.links import DeviceLinks
from sidelink_shared.config.fleet import DeviceSpec
from sidelink_shared.config.job import Job
from sidelink_shared.data.samples import Samples
from sidelink_shared.errors import RunError
from sidelink_shared.learning.descent import Learner
from sidelink_shared.system import clock

_CHECKPOINT_EVERY_S = 0.5  # rounds since the last one are simply held again
_CHECKPOINT_SHARE = 0.02  # of the run's time, at most


@dataclass(frozen=True)
class Server:
    """What a run's server is given, whatever its transport."""

    job: Job
    specs: tuple[DeviceSpec, ...]
    learner: Learner
    test: Samples
    links: DeviceLinks
    edge: EdgeTrainer | None
    after_round: Callable[[], object] = lambda: None
    scorers: Executor | None = None  # threads that share the test set with the server's own


def conduct(server: Server, folder: Path, patience_s: float, commanded_at: float) -> None:
    """Run a job in a folder that has been begun, from its checkpoint if it has one.

    `patience_s` is how long to wait for devices to join, and `commanded_at` the monotonic time of the user's command.
    """
    job, saved = server.job, Saved.read(folder)
    recorder = Recorder(folder, job.scenario.runtime, commanded_at, saved.position)
    with recorder.outcome():
        planner.warm_up(job.scenario)
        drop_holdings_after(folder, recorder.totals.rounds_done)
        membership = Membership(server.links, server.specs, job.scenario.runtime, job.fingerprint, recorder)
        experiment = Experiment(server, membership, recorder, saved)
        membership.gather(patience_s)
        if saved.weights is None:
            recorder.totals.startup_s = clock.now() - commanded_at
            experiment.round_zero()
        else:
            experiment.restore()
        experiment.train()
    (folder / checkpoint.NAME).unlink(missing_ok=True)


class Experiment:
    def __init__(self, server: Server, membership: Membership, recorder: Recorder, saved: Saved) -> None:
        job, learner, scenario = server.job, server.learner, server.job.scenario
        self._server, self._membership, self._recorder, self._saved = server, membership, recorder, saved
        self._scenario, self._scorer = scenario, Scorer(learner, server.test, server.scorers)
        world, rule = FleetWorld(scenario, server.specs), build_rule(scenario)
        self._coordinator = Coordinator(job, membership, world, recorder, saved.coordinator)
        self._aggregator = aggregator = build_aggregator(scenario, learner.model.statistics, lambda: membership.nodes)
        self._scheduler = Scheduler(job, world, rule, saved.schedule, aggregator.cohort)
        self._states = states = DeviceStates(membership, saved.states)
        timelines = Timelines(job, world)
        dispatch = Dispatch(job, learner, aggregator, membership, states, server.edge, timelines, recorder, rule)
        self._federated = Federated(learner, self._scheduler, dispatch, aggregator, states, saved.algorithm, recorder)
        self._centralised = None
        if scenario.training.centralised:
            assert server.edge
            self._centralised = Centralised(job, learner, membership, world, server.edge, saved.progress.pool)
        self._members: object = None  # those that the scheduler was last told of
        self._samples, self._checkpoint_due = 0, 0.0

    def round_zero(self) -> None:
        job, transfers = self._server.job, Transfers()
        self._saved.weights = self._server.learner.initial_weights
        for note in job.data_notes:
            self._recorder.event("data_note", None, note)
        if self._scenario.edge.policy != "off" and not (job.edge_on or self._centralised):
            detail = "the model's gradient cannot be split by samples, so the edge is not used"
            self._recorder.event("stays_local", None, detail)
        self._arrange(1, 0.0, transfers)
        rows = [DeviceRow(name, "idle", member.samples) for name, member in self._coordinator.members.items()]
        self._record(Finished(0, rows, score=self._scorer.first), transfers, [])

    def restore(self) -> None:
        done = self._recorder.totals.rounds_done
        self._aggregator.restore(self._saved.strategy, self._server.learner.initial_weights.size)
        self._recorder.round = done + 1
        self._recorder.event("resumed", None, f"the run goes on after round {done}")
        self._states.restore()
        self._coordinator.restore(done + 1)

    def train(self) -> None:
        training, totals, progress = self._scenario.training, self._recorder.totals, self._saved.progress
        while totals.rounds_done < training.rounds and progress.target_streak < training.target_rounds:
            self._checkpoint()
            self._round(totals.rounds_done + 1)
        self._write_model()
        if not progress.aggregated:
            raise self._nothing_learned()
        if training.target_accuracy:
            totals.reached_target = progress.target_streak >= training.target_rounds
        self._conclude()

    def _round(self, number: int) -> None:
        saved, transfers, training = self._saved, Transfers(), self._scenario.training
        self._recorder.round = number
        while not (held := self._hold(number, transfers)):
            pass
        if held.all_non_finite:
            raise self._scorer.diverged(number, "every device's weights became NaN or infinite")
        weights = saved.weights if held.weights is None else held.weights
        held.done.score = score = self._scorer.score(number, weights)
        saved.weights = weights
        saved.progress.aggregated |= held.weights is not None
        if training.target_accuracy and score.accuracy is not None:
            saved.progress.target_streak = (saved.progress.target_streak + 1) * (
                score.accuracy >= training.target_accuracy
            )
        self._coordinator.observe(f for f in held.flights if saved.schedule.flights.get(f.device) is not f)
        self._record(held.done, transfers, rows_sent_to_edge(held.flights, self._coordinator.assigned))
        if not saved.progress.aggregated:
            self._note_misses(held)

    def _hold(self, number: int, transfers: Transfers) -> Held | None:
        """Time passes until a device can be invited. Meanwhile a long absence may return samples to one that can."""
        coordinator, began_s, idle_s = self._coordinator, self._recorder.totals.modelled_s, 0.0
        at_s = began_s
        while True:
            self._arrange(number, began_s + idle_s, transfers)
            start_s = began_s + transfers.modelled_s
            at_s = max(at_s, start_s + idle_s)
            if (next_s := self._scheduler.next_start_s(at_s)) == at_s:
                break
            if (at_s := max(math.nextafter(at_s, math.inf), min(next_s, coordinator.next_recall_s()))) == math.inf:
                raise RunError(
                    f"devices[].availability: in round {number}, no device with samples is ever online again"
                )
            idle_s = at_s - start_s
        if self._centralised:
            return self._centralised.hold(number, start_s, at_s, self._saved.weights, coordinator.members)
        return self._federated.hold(
            number, start_s, at_s, self._saved.weights, coordinator.plan_versions, self._samples
        )

    def _arrange(self, number: int, at_s: float, transfers: Transfers) -> None:
        coordinator, schedule = self._coordinator, self._saved.schedule
        self._membership.refresh()
        self._states.forget(self._membership.changed)
        coordinator.arrange(
            number, at_s, transfers, lambda name: schedule.blocks_at_edge(name, coordinator.members[name])
        )
        if coordinator.members is not self._members:
            self._members, self._samples = coordinator.members, sum(coordinator.state.held.values())
            self._scheduler.rearrange(coordinator.job, coordinator.members)

    def _record(self, done: Finished, transfers: Transfers, sent_rows: list[int]) -> None:
        sent, members = self._saved.sent_rows, self._coordinator.members
        if transfers.by_device:
            listed = {row.device for row in done.rows}
            others = [name for name in members if name in transfers.by_device and name not in listed]
            done.rows = [*done.rows, *(DeviceRow(name, "idle", members[name].samples) for name in others)]
        before = len(sent)
        sent.update(sent_rows, transfers.rows)
        done.transfers, done.samples_sent = transfers, len(sent) - before
        self._recorder.add_round(done)
        self._server.after_round()

    def _note_misses(self, held: Held) -> None:
        """Where every round is like this one, a deadline that nobody has met ends the run at once."""
        progress = self._saved.progress
        if times_s := [f.timeline.total_s for f in held.flights if f.status == "missed" and f.timeline]:
            progress.quickest_miss_s = min(*times_s, progress.quickest_miss_s or math.inf)
            if self._scenario.steady and not self._server.job.edge_on and len(times_s) == len(self._holders()):
                raise self._nothing_learned()

    def _holders(self) -> list[str]:
        return [name for name, member in self._coordinator.members.items() if member.samples]

    def _nothing_learned(self) -> RunError:
        deadline_s, quickest_s = self._scenario.training.deadline_s, self._saved.progress.quickest_miss_s
        if "not_aggregated" in self._recorder.totals.event_counts:
            return RunError("strategy: it made no new weights in any round, so nothing was learned; see events.csv")
        if deadline_s and quickest_s:
            return RunError(
                f"training.deadline_s: no device met the deadline of {deadline_s:g} s, so nothing was learned; "
                f"the quickest needs {quickest_s:.4g} s"
            )
        return RunError("no device's reply was ever used, so nothing was learned; see `status` in devices.csv")

    def _conclude(self) -> None:
        job, totals, scenario = self._server.job, self._recorder.totals, self._scenario
        totals.baseline_s = None
        if baseline.can_replay(job, not self._aggregator.takes_all, totals.event_counts):
            profiles = [intro.profile for intro in self._membership.known.values()]
            if scenario.d2d.policy == "off" and not job.edge_on:
                totals.baseline_s = totals.modelled_s
            else:
                totals.baseline_s = baseline.baseline_s(job, self._server.specs, profiles, self._aggregator.cohort)
        used = {"D2D": totals.samples_moved, "The edge": totals.components_offloaded}
        totals.unused = [line for line in totals.unused if not any(n and line.startswith(k) for k, n in used.items())]

    def _checkpoint(self) -> None:
        if (began := clock.now()) < self._checkpoint_due:
            return
        saved = self._saved
        self._states.save()
        if self._membership.changed:
            return
        saved.position, saved.coordinator = self._recorder.position(), self._coordinator.state
        saved.strategy = self._aggregator.state()
        saved.write(self._recorder.folder)
        self._write_model()
        self._recorder.write_summary()
        self._checkpoint_due = began + max(_CHECKPOINT_EVERY_S, (clock.now() - began) / _CHECKPOINT_SHARE)

    def _write_model(self) -> None:
        files.write_arrays(self._recorder.folder / "model.npz", {"weights": self._saved.weights})
