"""One device's round: real gradient steps, each held to its modelled time."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from sidelink_client.host import Host
from sidelink_client.training.work import Work
from sidelink_shared.config.fleet import DeviceSpec
from sidelink_shared.learning.models.base import Vector
from sidelink_shared.offload.steps import ALL_LOCAL, Offloader, Speeds, placement_text
from sidelink_shared.offload.task import Placement
from sidelink_shared.system import clock
from sidelink_shared.system.world import Conditions
from sidelink_shared.transport.orders import Report, Train


@dataclass(frozen=True)
class Outcome:
    report: Report
    weights: Vector | None = None  # None if the device missed the round
    train_loss: float = 0.0


class Round:
    def __init__(self, host: Host, spec: DeviceSpec, work: Work, offloader: Offloader, order: Train) -> None:
        self._began = clock.now()
        self._host, self._work, self._offloader, self._order = host, work, offloader, order
        self._scenario, self._profile = host.job.scenario, offloader.profile
        usual = Speeds(self._profile.flops_per_s, self._profile.uplink_bps)
        self._conditions = Conditions(self._scenario, spec, usual, order.round, offloader.steps_per_round)
        self._pacer = clock.Pacer(self._scenario.runtime, order.sent_at)
        self._deadline_s = self._scenario.training.deadline_s or np.inf
        self._modelled_s = self._sending_s = self._working_s = self._offloaded = 0.0
        self._phases = dict.fromkeys(("download_s", "compute_s", "offload_s", "upload_s"), 0.0)
        self._components, self._placement, self._edge_bytes = 0, ALL_LOCAL, work.edge.bytes

    def train(self, weights: Vector, proximal_mu: float) -> Outcome:
        """`proximal_mu` is FedProx's pull toward the global weights."""
        if self._conditions.absent:
            return Outcome(Report(status="absent", samples=len(self._work.rows)))
        self._work.retry_edge()
        self._spend("download_s", self._offloader.down_s)
        trained, loss = self._descend(weights, proximal_mu)
        steps, at_s = self._offloader.steps_per_round, self._order.start_s + self._modelled_s
        sending_s = self._conditions.sending_s(steps, at_s, self._host.job.model_bits)
        self._sending_s += self._spend("upload_s", sending_s)
        self._spend("upload_s", self._scenario.world.latency_s)
        self._pacer.wait_until(min(self._modelled_s, self._deadline_s))
        if self._missed():
            return Outcome(self._report(weights.nbytes, 0))
        return Outcome(self._report(weights.nbytes, trained.nbytes), trained, loss)

    def _descend(self, start: Vector, proximal_mu: float) -> tuple[Vector, float]:
        """The new weights, and the mean loss over the first pass (Cai eq. 2)."""
        model, training = self._host.model, self._scenario.training
        first_pass = self._offloader.steps_per_round // training.local_steps
        weights, first_loss = start, 0.0
        for step, (picks, samples) in enumerate(self._work.batches(self._order.round)):
            if self._missed():
                break
            self._pacer.wait_until(self._modelled_s)
            began = clock.now()
            (gradient, loss), self._placement = self._work.gradient(weights, picks, self._place(step))
            mean = (gradient / samples).astype(np.float32)
            if proximal_mu:
                mean += proximal_mu * (weights - start)
            weights = model.step(weights, mean, training.learning_rate)
            first_loss += loss if step < first_pass else 0.0
            self._working_s += clock.now() - began
            self._charge(step)
        return weights, first_loss / len(self._work.rows) + model.penalty(start)

    def _place(self, step: int) -> Placement:
        if self._work.edge_failure or not self._offloader.share:
            return ALL_LOCAL
        believed = self._conditions.believed(step, self._order.start_s + self._modelled_s)
        return self._offloader.place(believed, self._order.round, step)

    def _charge(self, step: int) -> None:
        sending_s = partial(self._conditions.sending_s, step, self._order.start_s + self._modelled_s)
        time = self._offloader.charge(self._placement, self._conditions.flops_per_s(step), sending_s)
        spent_s = self._spend("compute_s", time.compute_s) + self._spend("offload_s", time.delay_s - time.compute_s)
        self._sending_s += min(time.send_s, spent_s)
        if self._placement is not ALL_LOCAL:
            self._components += int(self._placement.sum())
            self._offloaded += float(self._offloader.blocks @ self._placement)

    def _spend(self, phase: str, seconds: float) -> float:
        """Advance modelled time, and return the part that came before the deadline."""
        spent_s = max(0.0, min(seconds, self._deadline_s - self._modelled_s))
        self._phases[phase] += spent_s
        self._modelled_s += seconds
        return spent_s

    def _missed(self) -> bool:
        on_host = self._scenario.runtime.clock == "host"
        return (clock.now() - self._began if on_host else self._modelled_s) > self._deadline_s

    def _report(self, bytes_down: int, bytes_up: int) -> Report:
        profile, samples = self._profile, len(self._work.rows)
        found = self._conditions.found(self._order.start_s + self._modelled_s)
        return Report(
            status="trained" if bytes_up else "missed",
            samples=samples,
            **self._phases,
            energy_j=profile.cpu_power_w * self._phases["compute_s"] + profile.tx_power_w * self._sending_s,
            measured_s=clock.now() - self._began,
            measured_compute_s=self._working_s,
            bytes_down=bytes_down,
            bytes_up=bytes_up,
            bytes_edge=self._work.edge.bytes - self._edge_bytes,
            placement=placement_text(self._placement),
            components_offloaded=self._components,
            offloaded_share=self._offloaded / samples / self._offloader.steps_per_round,
            at_edge=placement_text(self._offloader.at_edge),
            edge_failure=self._work.edge_failure,
            flops_per_s=found.flops_per_s,
            uplink_bps=found.uplink_bps,
        )
