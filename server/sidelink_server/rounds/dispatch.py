"""Carrying out invitations on real devices: send the weights, then vet and decode what comes back."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from sidelink_server.edge_trainer import EdgeFailure, EdgeTrainer
from sidelink_server.record.recorder import Recorder
from sidelink_server.rounds.aggregation import Aggregator, Instruction
from sidelink_server.rounds.device_states import DeviceStates
from sidelink_server.rounds.flight import Flight, Member
from sidelink_server.rounds.membership import Membership, Waiting
from sidelink_server.rounds.replay import Timelines
from sidelink_server.rounds.selection.base import SelectionRule
from sidelink_shared.config.job import Job
from sidelink_shared.learning.algorithms.base import Arrays, Update
from sidelink_shared.learning.descent import PROXIMAL_MU, Learner
from sidelink_shared.learning.models.base import Vector
from sidelink_shared.learning.payload import Payloads, size_bytes
from sidelink_shared.offload.steps import samples_in
from sidelink_shared.system import clock
from sidelink_shared.transport.orders import Report, Train

_FLOWER_S_OWN = "server-round"  # every strategy adds it
_UNFIT = (ValueError, KeyError, TypeError, IndexError, AttributeError, FloatingPointError)


@dataclass(frozen=True)
class Sent:
    """What some devices were given in one round."""

    arrays: Arrays
    config: dict[str, Any]
    penalty: float  # the L2 term at those weights

    @property
    def weights(self) -> Vector:
        return self.arrays["weights"]


class Dispatch:
    def __init__(
        self,
        job: Job,
        learner: Learner,
        aggregator: Aggregator,
        membership: Membership,
        states: DeviceStates,
        edge: EdgeTrainer | None,
        timelines: Timelines,
        recorder: Recorder,
        rule: SelectionRule,
    ) -> None:
        scenario = job.scenario
        self._job, self._learner, self._aggregator, self._membership = job, learner, aggregator, membership
        self._states, self._edge, self._timelines, self._recorder = states, edge, timelines, recorder
        self._payloads, self._wants_loss_rms = Payloads(scenario, learner.trained), rule.needs_loss_rms
        self._asynchronous = bool(scenario.selection.concurrency)
        # Where a round can close early, the server must know every reply's modelled time beforehand. So devices answer
        # when their real work is done, and the server holds the replies.
        self._paced = membership.links.concurrent and not (self._asynchronous or scenario.selection.extra)
        # In memory, the steps of a device that will be too late need not be taken, if its timeline is known for sure.
        own_sizes = ":" in scenario.training.algorithm or ":" in scenario.compression.method
        self._defers = bool(scenario.selection.extra) and not (membership.links.concurrent or job.edge_on or own_sizes)
        self._deferred: list[tuple[float, Flight]] = []  # and when each would be due, the soonest last
        self._waiting: Waiting = {}
        self._flying: dict[str, tuple[Flight, Sent, int]] = {}
        self._reported = {_FLOWER_S_OWN, PROXIMAL_MU, *learner.algorithm.config_keys}
        self.download_bits = job.download_bits
        self.faults: list[Exception] = []  # of the open round's rejected replies

    def open(self, weights: Vector, broadcast: Arrays, plan_versions: Mapping[str, int]) -> None:
        """A round begins, on the real clock too."""
        self._weights, self._plan_versions, self.faults = weights, plan_versions, []
        self._extras = {f"algorithm.{name}": np.array(value) for name, value in broadcast.items()}
        for array in self._extras.values():  # in memory, every device is handed the same ones
            array.setflags(write=False)
        self.download_bits = (1 + size_bytes(self._extras) / weights.nbytes) * self._job.model_bits
        self._sent_at, self._sent = self._membership.sent_at(), dict[str, Sent]()
        self._pacer = clock.Pacer(self._job.scenario.runtime, None)
        self._for_all: Sent | None = None

    def choose(self, round_: int, offered: list[Member]) -> list[Member]:
        """Asynchronous devices start at any moment, so they all get what the strategy says when the round opens."""
        names, trained = [member.profile.name for member in offered], self._weights[: self._learner.trained]
        if self._asynchronous:
            self._for_all = self._for_all or self._prepare(self._aggregator.configure_all(round_, trained))
            self._sent |= dict.fromkeys(names, self._for_all)
            return offered
        instructions = self._aggregator.configure(round_, trained, names)
        prepared = {key: self._prepare(each) for key, each in {id(i): i for i in instructions.values()}.items()}
        self._sent = {name: prepared[id(instruction)] for name, instruction in instructions.items()}
        return [member for member in offered if member.profile.name in instructions]

    @property
    def soonest_s(self) -> float:
        if self._job.scenario.runtime.clock == "host":  # replies count in the order in which they really come
            return math.inf
        return self._deferred[-1][0] if self._deferred and not self._flying else -math.inf

    def send(self, flights: Sequence[Flight]) -> None:
        if self._defers:
            due_s = [f.offset_s + min(self._timelines.of(f).total_s, f.invitation.allowed_s) for f in flights]
            self._deferred = sorted(zip(due_s, flights, strict=True), key=lambda pair: -pair[0])
            flights = [self._deferred.pop()[1] for _ in range(min(len(flights), self._job.scenario.cohort))]
        self._order(flights)

    def _order(self, flights: Sequence[Flight], in_vain: bool = False) -> None:
        orders = {}
        for flight in flights:
            name, sent = flight.device, self._sent[flight.device]
            ticket, kept = self._states.tickets(name)
            self._flying[name] = (flight, sent, ticket)
            orders[name] = Train(
                arrays=sent.arrays,
                plan_version=self._plan_versions[name],
                invitation=flight.invitation,
                config=sent.config,
                ticket=ticket,
                kept=kept,
                paced=self._paced and not flight.offset_s,
                sent_at=self._sent_at,
                in_vain=in_vain,
                wants_loss_rms=self._wants_loss_rms,
            )
        self._waiting |= self._membership.send(orders)

    def settle(self) -> list[Flight]:
        if not self._flying:
            self._order([self._deferred.pop()[1]])
        unsent = self._flying.keys() - self._waiting.values() if len(self._flying) > len(self._waiting) else ()
        answers = [(name, None) for name in unsent] or self._membership.receive(self._waiting)
        return [self._settle(*self._flying.pop(name), answer) for name, answer in answers]

    def abandon(self, flights: Sequence[Flight]) -> None:
        if self._defers:
            self._order(flights, in_vain=True)
            while self._flying:
                for flight in self.settle():
                    flight.bytes_up = round(self._job.upload_size * self._weights.nbytes)
            self._deferred = []
            return
        self._membership.abandon(self._waiting)
        self._waiting, self._flying = {}, {}
        for flight in flights:
            flight.timeline = self._timelines.of(flight)

    def wait_until(self, round_s: float) -> None:
        self._pacer.wait_until(round_s)

    def _prepare(self, instruction: Instruction) -> Sent:
        for key in sorted(instruction.config.keys() - self._reported):
            self._recorder.event("setting_ignored", None, f"the strategy sends {key!r}, which devices do not read")
            self._reported.add(key)
        weights = np.concatenate([instruction.weights, self._weights[self._learner.trained :]])
        weights.setflags(write=False)
        read = (PROXIMAL_MU, *self._learner.algorithm.config_keys)
        config = {key: instruction.config[key] for key in read if key in instruction.config}
        return Sent({"weights": weights} | self._extras, config, self._learner.model.penalty(weights))

    def _settle(self, flight: Flight, sent: Sent, ticket: int, report: object) -> Flight:
        if not isinstance(report, Report):
            flight.status = "lost"
            return flight
        self._membership.reset_failures(flight.device)
        flight.report, flight.timeline = report, report.timeline
        flight.bytes_down, flight.bytes_up = size_bytes(sent.arrays), size_bytes(report.arrays)
        flight.status, flight.ticket = "trained" if report.finished else "missed", ticket
        if report.finished:
            try:
                flight.update, flight.start = self._update(flight, sent, report), sent.weights
            except (*_UNFIT, EdgeFailure) as fault:
                flight.status = "rejected"
                self.faults.append(fault)
                self._recorder.event("reply_rejected", flight.device, f"not averaged: {fault}")
        if self._asynchronous:  # a reply that is fit will be used, and the device does nothing before then
            self._states.keep([flight])
        return flight

    def _update(self, flight: Flight, sent: Sent, report: Report) -> Update:
        weights, extras = self._payloads.decode(report.arrays, sent.weights)
        if report.loss is None:
            raise FloatingPointError("it holds NaN or infinity")
        if report.samples != flight.member.samples:
            raise ValueError("its sample count is wrong")
        loss, covered, steps = report.loss, report.loss_samples, report.effective_steps
        if report.edge_version is not None:
            assert self._edge
            source = (flight.device, report.edge_version, report.placement)
            mu = float(sent.config.get(PROXIMAL_MU, 0))
            weights, edge_loss, edge_steps = self._edge.train([source], weights, sent.weights, mu, flight.invitation)
            loss, steps = loss + edge_loss, steps + edge_steps
            covered += samples_in(flight.member.movable, report.placement)
        if not covered:
            raise ValueError("it took no step")
        size, mean_loss = self._learner.trained, loss / covered + sent.penalty
        total_s = report.timeline.total_s
        return Update(flight.device, weights[:size], report.samples, steps, mean_loss, extras, weights[size:], total_s)
