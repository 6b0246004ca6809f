"""One round of federated training: hold it on the devices, and aggregate the replies that it used."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from sidelink_server.record.recorder import Recorder
from sidelink_server.record.rows import Finished
from sidelink_server.rounds.accounts import account
from sidelink_server.rounds.aggregation import Aggregator, mean_by_samples
from sidelink_server.rounds.device_states import DeviceStates
from sidelink_server.rounds.dispatch import Dispatch
from sidelink_server.rounds.flight import Flight
from sidelink_server.rounds.schedule import Round, Scheduler
from sidelink_shared.learning.algorithms.base import Update
from sidelink_shared.learning.descent import Learner
from sidelink_shared.learning.models.base import Vector
from sidelink_shared.system import clock


@dataclass(frozen=True)
class Held:
    """A round that has closed."""

    done: Finished
    flights: Sequence[Flight]  # all that were under way in it
    weights: Vector | None  # None if it made no new ones
    all_non_finite: bool = False


@dataclass(frozen=True)
class Federated:
    learner: Learner
    scheduler: Scheduler
    dispatch: Dispatch
    aggregator: Aggregator
    states: DeviceStates
    algorithm_state: dict[str, Any]
    recorder: Recorder

    def hold(
        self, number: int, start_s: float, at_s: float, weights: Vector, plan_versions: Mapping[str, int], samples: int
    ) -> Held | None:
        """None if every device asked was lost, so that the round must be held again. The fleet holds `samples`."""
        began, learner = clock.now(), self.learner
        with learner.blamed():
            broadcast = learner.algorithm.broadcast(weights[: learner.trained], self.algorithm_state)
        self.dispatch.open(weights, broadcast, plan_versions)
        round_ = self.scheduler.hold(number, start_s, at_s, self.dispatch)
        if all(flight.status == "lost" for flight in round_.flights):
            return None
        if not learner.scenario.selection.concurrency:
            self.states.keep(round_.used)
        updates = [self._update(flight, number, weights) for flight in round_.used]
        new = self._aggregate(round_, weights, updates, samples) if updates else None
        measured_s = clock.now() - began

        done = account(number, round_.flights, self.scheduler.state.flights)
        done.modelled_s, done.measured_s, done.averaged = round_.now_s, measured_s, len(updates)
        done.asynchronous = bool(learner.scenario.selection.concurrency)
        if updates:
            done.train_loss = sum([u.samples * u.loss for u in updates]) / sum([u.samples for u in updates])
        faults = [isinstance(fault, FloatingPointError) for fault in self.dispatch.faults]
        return Held(done, round_.flights, new, bool(faults) and all(faults) and not updates)

    def _update(self, flight: Flight, number: int, weights: Vector) -> Update:
        """A reply that is s rounds stale counts as the current weights plus its change times (1 + s)^-0.5 (FedBuff)."""
        update: Update = flight.update
        if staleness := number - flight.invitation.round:
            size, update.staleness = self.learner.trained, staleness
            update.weights = weights[:size] + (update.weights - flight.start[:size]) / math.sqrt(1 + staleness)
        return update

    def _aggregate(self, round_: Round, weights: Vector, updates: list[Update], samples: int) -> Vector | None:
        """A round that got all the replies it wanted has no failures: any other invitation was spare."""
        learner = self.learner
        with np.errstate(all="ignore"):
            with learner.blamed():
                learner.algorithm.combine(weights[: learner.trained], updates, samples, self.algorithm_state)
            lacking = round_.flights if len(updates) < round_.wanted else ()
            failures = {flight.device: flight.status for flight in lacking if flight.status != "trained"}
            trained = self.aggregator.aggregate(round_.number, updates, failures)
        if trained is None:
            failed = f" and {len(failures)} failures" if failures else ""
            detail = f"the strategy made no new weights of {len(updates)} replies{failed}"
            self.recorder.event("not_aggregated", None, detail)
            return None
        statistics = mean_by_samples([update.statistics for update in updates], updates)
        return np.concatenate([trained, statistics], dtype=np.float32)
