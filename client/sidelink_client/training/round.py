"""One device's round: lay out its timeline, take the real steps that it holds, and keep to its time."""

import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from sidelink_client.host import Host
from sidelink_client.training.work import Work
from sidelink_shared import seeds
from sidelink_shared.learning.algorithms.base import Arrays, ClientAlgorithm, LocalRound
from sidelink_shared.learning.descent import Batch, Descended, Gradient
from sidelink_shared.learning.models.base import Vector
from sidelink_shared.learning.payload import part, size_bytes
from sidelink_shared.offload.steps import EVERY_BLOCK, Offloader, samples_in
from sidelink_shared.system import clock
from sidelink_shared.system.invitation import Invitation
from sidelink_shared.system.timeline import charge_upload, lay_out, lay_out_block_upload
from sidelink_shared.system.world import Conditions
from sidelink_shared.transport.orders import Report, Train

_ALGORITHM = "algorithm."  # prefixes its part of the device's state, and of the order's arrays


class Round:
    def __init__(self, host: Host, work: Work, offloader: Offloader, conditions: Conditions, order: Train) -> None:
        self._began = clock.now()
        self._host, self._work, self._order, self._conditions = host, work, order, conditions
        self._offloader, self._invitation = offloader, order.invitation
        self._pacer = clock.Pacer(host.job.scenario.runtime, order.sent_at) if order.paced else None
        self._on_host_clock = host.job.scenario.runtime.clock == "host"
        self._edge_bytes, self._working_s, self._edge_version = work.edge_bytes, 0.0, None
        work.retry_edge()
        self._lay_out(0 if work.edge_failure else math.inf)
        if self._steps.handed_over and self._steps_begin():
            self._edge_version = work.hand_over(self._steps.handed_over)
            if work.edge_failure:
                self._lay_out(0)

    def train(self, state: Arrays) -> Report:
        """`state`, of the algorithm and the codec, is brought up to date."""
        learner, order, invitation = self._host.learner, self._order, self._invitation
        start, samples = order.arrays["weights"], self._work.samples
        local = LocalRound(
            invitation.round,
            start[: learner.trained],
            len(samples),
            learner.learning_rate(invitation.round),
            order.config,
        )
        if state or len(order.arrays) > 1:
            local.received, local.state = part(order.arrays, _ALGORITHM), part(state, _ALGORITHM)
        began = clock.now()
        weights, loss, loss_samples, local.effective_steps = self._descend(start, local)
        self._working_s += clock.now() - began
        sends = self._in_time(self._timeline.sends_at_s) and not order.in_vain
        upload = self._upload(weights, local, state) if sends else {}
        finished = bool(upload) and self._in_time(self._timeline.total_s)
        loss_rms = learner.loss_rms(start, samples) if finished and order.wants_loss_rms else math.nan
        if self._pacer:
            self._pacer.wait_until(min(self._timeline.total_s - self._timeline.edge_s, invitation.allowed_s))
        return Report(
            arrays=upload,
            finished=finished,
            timeline=self._timeline,
            samples=len(samples),
            loss=loss if math.isfinite(loss) else None,
            loss_samples=loss_samples,
            loss_rms=loss_rms if math.isfinite(loss_rms) else None,
            effective_steps=local.effective_steps,
            has_state=bool(state),
            measured_s=clock.now() - self._began,
            measured_compute_s=self._working_s,
            **self._speeds_found(size_bytes(upload) / start.nbytes, finished),
            **self._edge_use(),
        )

    def _lay_out(self, edge_steps: float) -> None:
        self._timeline, self._steps = lay_out(self._offloader, self._conditions, self._invitation, edge_steps)

    def _steps_begin(self) -> bool:
        return self._timeline.receive_s + self._timeline.latency_s < self._invitation.allowed_s

    def _descend(self, weights: Vector, local: LocalRound) -> Descended:
        learner, work, invitation, steps = self._host.learner, self._work, self._invitation, self._steps
        if self._order.in_vain or not (steps.ends_s and self._steps_begin()):
            return Descended(weights)
        if descended := self._host.foreseen(self._order):
            return descended
        samples = work.kept(steps.handed_over)
        batches = learner.batches(len(samples), "batches", work.spec.index, invitation.round, invitation.turn)
        batches = batches[: steps.begun_by(invitation.allowed_s)]
        in_blocks = len(work.movable) and self._host.job.scenario.edge.task == "step"
        if learner.is_plain(local.config) and not (in_blocks or (self._on_host_clock and invitation.limit_s)):
            held = learner.hold(samples) if steps.handed_over else work.held()
            return learner.descend_plainly(weights, held, len(samples), batches, invitation.round)
        gradients: Iterator[Gradient]
        if in_blocks or (batches[0] is None and not steps.handed_over):  # blocks keep a whole shard laid out
            gradients = (partial(self._gradient, step, batch) for step, batch in enumerate(batches))
        else:
            gradients = learner.gradients(samples, batches)
        return learner.descend(weights, self._paced(gradients), len(samples), batches, local)

    def _paced(self, gradients: Iterator[Gradient]) -> Iterator[Gradient]:
        """Each step starts when the one before it ends in modelled time, so the edge is called when it would be."""
        for step, gradient in enumerate(gradients):
            if step >= len(self._steps.ends_s) or not self._in_time(0.0):
                return
            if self._pacer and step:
                began = clock.now()
                self._pacer.wait_until(self._steps.ends_s[step - 1])
                self._working_s -= clock.now() - began
            yield gradient

    def _gradient(self, step: int, batch: Batch, weights: Vector) -> tuple[Any, float, int]:
        work, placements = self._work, self._steps.placements
        placement = placements[step] if placements else 0
        gradient, loss = work.gradient(weights, batch, placement)
        if placement and work.edge_failure:
            self._lay_out(step)
        return gradient, loss, len(work.samples if batch is None else batch)

    def _upload(self, weights: Vector, local: LocalRound, state: Arrays) -> Arrays:
        """The reply's arrays. The timeline is charged their real size, on the scale of `model.bits`."""
        host, invitation, extras = self._host, self._invitation, {}
        if type(host.learner.algorithm) is not ClientAlgorithm:
            with host.learner.blamed():
                extras = host.learner.algorithm.finish(weights[: host.learner.trained], local)
            for name in part(state, _ALGORITHM):
                del state[_ALGORITHM + name]
            state.update({_ALGORITHM + name: np.asarray(value) for name, value in local.state.items()})
        keys = (host.job.scenario.seed, "codec", self._work.spec.index, invitation.round, invitation.turn)
        upload = host.payloads.encode(weights, local.start, extras, state, partial(seeds.for_turn, *keys))
        if (size := size_bytes(upload) / weights.nbytes) != host.job.upload_size:
            charge_upload(self._timeline, self._conditions, invitation.start_s, size * host.job.model_bits)
        return upload

    def _in_time(self, modelled_s: float) -> bool:
        return (clock.now() - self._began if self._on_host_clock else modelled_s) <= self._invitation.allowed_s

    def _speeds_found(self, upload_size: float, finished: bool) -> dict[str, Any]:
        job, steps = self._host.job, self._steps
        if not self._on_host_clock:
            usual_s = (upload_size or job.upload_size) * job.model_bits / self._conditions.uplink.mean_bps
            return {"s_per_flop": steps.s_per_flop, "uplink_slowness": self._timeline.send_s / usual_s}
        if not finished or steps.handed_over or any(steps.placements):  # waiting for the edge hides the CPU's speed
            return {}
        flops = job.flops_per_sample * len(self._work.samples) * len(steps.ends_s) / self._offloader.per_pass
        return {"s_per_flop": self._working_s / flops}

    def _edge_use(self) -> dict[str, Any]:
        work, steps = self._work, self._steps
        if not len(work.movable):
            return {}
        placements = steps.placements[: steps.begun_by(self._invitation.allowed_s)] or [steps.handed_over]
        offloaded = sum(samples_in(len(work.movable), placement) for placement in placements)
        return {
            "bytes_edge": work.edge_bytes - self._edge_bytes,
            "placement": placements[-1],
            "components_offloaded": sum(placement.bit_count() for placement in placements),
            "offloaded_share": offloaded / len(work.samples) / (len(steps.placements) or 1),
            "edge_failure": work.edge_failure,
            "edge_version": self._edge_version,
        }


def send_blocks(work: Work, offloader: Offloader, conditions: Conditions, invitation: Invitation) -> Report:
    """Give the edge every sample that may go there."""
    began, sent = clock.now(), work.edge_bytes
    version = work.hand_over(EVERY_BLOCK)
    timeline = lay_out_block_upload(offloader, conditions, invitation)
    return Report(
        finished=version is not None and timeline.total_s <= invitation.allowed_s,
        timeline=timeline,
        samples=len(work.samples),
        measured_s=clock.now() - began,
        bytes_edge=work.edge_bytes - sent,
        placement=EVERY_BLOCK,
        edge_failure=work.edge_failure,
        edge_version=version,
    )
