"""The one model of a device's time and energy in a round. It is pure: nothing here trains, waits or sends.

    download -> steps, some of which may call the edge -> upload -> the edge's own steps, if it took a round's blocks

`lay_out` gives the timeline of a round, and `Timeline.until` what a device has spent of it by some moment.
"""

import bisect
import itertools
import math
from dataclasses import dataclass, field
from typing import NamedTuple

from sidelink_shared.offload.steps import EVERY_BLOCK, Offloader, samples_in, steps_per_pass
from sidelink_shared.system.invitation import Invitation
from sidelink_shared.system.world import Conditions


class Stretch(NamedTuple):
    """The device computes and then waits for the edge. Its radio sends for the first `send_s` of the two."""

    compute_s: float
    wait_s: float = 0.0
    send_s: float = 0.0


class Spent(NamedTuple):
    """Seconds in each phase, energy, and the share that is done of the download, the steps and the upload."""

    download_s: float = 0.0
    compute_s: float = 0.0
    offload_s: float = 0.0
    upload_s: float = 0.0
    energy_j: float = 0.0
    downloaded: float = 0.0
    worked: float = 0.0
    uploaded: float = 0.0

    @property
    def busy_s(self) -> float:
        return self.download_s + self.compute_s + self.offload_s + self.upload_s


@dataclass(slots=True)
class Timeline:
    """Times count from the invitation, and run to the end, whatever deadline cuts them short."""

    cpu_power_w: float
    tx_power_w: float
    latency_s: float  # follows the download, and the upload
    receive_s: float
    stretches: list[Stretch]
    work_s: float  # all of them
    send_s: float = 0.0  # of the reply
    edge_s: float = 0.0  # the edge's own steps
    block_uploads: list[tuple[float, int]] = field(default_factory=list)  # when they end, and which blocks

    @property
    def sends_at_s(self) -> float:
        return self.receive_s + self.latency_s + self.work_s

    @property
    def total_s(self) -> float:
        return self.sends_at_s + self.send_s + self.latency_s + self.edge_s

    def until(self, end_s: float) -> Spent:
        if end_s <= 0:
            return Spent()
        if end_s >= self.total_s:
            end_s = math.inf
        download_s = min(end_s, self.receive_s + self.latency_s)
        left_s, compute_s, offload_s, radio_s = end_s - self.receive_s - self.latency_s, 0.0, 0.0, 0.0
        for stretch in self.stretches:
            if left_s <= 0:
                break
            compute_s += min(left_s, stretch.compute_s)
            if stretch.wait_s or stretch.send_s:
                offload_s += _within(left_s - stretch.compute_s, stretch.wait_s)
                radio_s += min(left_s, stretch.send_s)
            left_s -= stretch.compute_s + stretch.wait_s
        sent_s, upload_s = _within(left_s, self.send_s), _within(left_s, self.send_s + self.latency_s)
        return Spent(
            download_s,
            compute_s,
            offload_s + _within(left_s - upload_s, self.edge_s),
            upload_s,
            self.cpu_power_w * compute_s + self.tx_power_w * (radio_s + sent_s),
            1.0 if end_s >= self.receive_s else end_s / self.receive_s,
            1.0 if left_s >= 0 else (compute_s + offload_s) / (self.work_s or 1),
            1.0 if left_s >= self.send_s else sent_s / (self.send_s or 1),
        )


def _within(left_s: float, phase_s: float) -> float:
    return phase_s if left_s >= phase_s else max(0.0, left_s)


@dataclass(slots=True)
class Steps:
    """A round's gradient steps on the device: when each ends, and which blocks the edge computes meanwhile."""

    ends_s: list[float]
    placements: list[int]  # one for each step; none if every step is local
    handed_over: int = 0  # the blocks that the edge trains on afterwards, with `edge.task = "round"`
    s_per_flop: float = 0.0  # as the device finds its CPU in this round

    def begun_by(self, end_s: float) -> int:
        return min(len(self.ends_s), bisect.bisect_left(self.ends_s, end_s) + 1)


def lay_out(
    offloader: Offloader, conditions: Conditions, invitation: Invitation, edge_steps: float = math.inf
) -> tuple[Timeline, Steps]:
    """A device's round, with a reply of the usual size. The edge, if it has a share, fails after `edge_steps` steps."""
    job, profile = offloader.job, offloader.profile
    latency_s, receive_s = (
        job.scenario.world.latency_s,
        (invitation.download_bits or job.download_bits) / invitation.downlink_bps,
    )
    timeline = Timeline(profile.cpu_power_w, profile.tx_power_w, latency_s, receive_s, [], 0.0)
    if not (invitation.edge_flops_per_s and offloader.movable and edge_steps):
        steps = _local_steps(timeline, offloader, conditions, offloader.pinned + offloader.movable)
    elif job.scenario.edge.task == "round":
        steps = _round_with_edge(timeline, offloader, conditions, invitation)
    else:
        steps = _steps_with_edge(timeline, offloader, conditions, invitation, edge_steps)
    if job.scenario.training.partial_work:
        _stop_early(timeline, steps, offloader, conditions, invitation)
    charge_upload(timeline, conditions, invitation.start_s, job.upload_bits)
    return timeline, steps


def lay_out_block_upload(offloader: Offloader, conditions: Conditions, invitation: Invitation) -> Timeline:
    """A device that only sends its blocks to the edge."""
    job, profile = offloader.job, offloader.profile
    timeline = Timeline(profile.cpu_power_w, profile.tx_power_w, job.scenario.world.latency_s, 0.0, [], 0.0)
    send_s = conditions.sending_s(job.sample_bits * offloader.movable, invitation.start_s + timeline.sends_at_s)
    _add(timeline, Stretch(0.0, send_s, send_s))
    timeline.block_uploads.append((timeline.total_s, EVERY_BLOCK))
    return timeline


def charge_upload(timeline: Timeline, conditions: Conditions, start_s: float, bits: float) -> None:
    """`start_s` is when the timeline begins, in the run's modelled time."""
    timeline.send_s = conditions.sending_s(bits, start_s + timeline.sends_at_s)


def _local_steps(timeline: Timeline, offloader: Offloader, conditions: Conditions, samples: int) -> Steps:
    """Cai eq. 9."""
    job = offloader.job
    per_pass = steps_per_pass(job, samples)
    count, flops = job.scenario.training.local_steps * per_pass, job.flops_per_sample * samples / per_pass
    if not samples:
        return Steps([], [])
    start_s, times_s = timeline.sends_at_s, [flops / speed for speed in conditions.flops_per_s(count)]
    timeline.work_s = sum(times_s)
    timeline.stretches = [Stretch(timeline.work_s)]
    return Steps([*itertools.accumulate(times_s, initial=start_s)][1:], [], 0, timeline.work_s / flops / count)


def _steps_with_edge(
    timeline: Timeline, offloader: Offloader, conditions: Conditions, invitation: Invitation, edge_steps: float
) -> Steps:
    """step = fixed + max(local, remote) (Meng eq. 2-5). A step pays in full for the blocks that it uploads."""
    job, movable, at_edge = offloader.job, offloader.movable, invitation.at_edge
    keep, flops = job.scenario.edge.keep_blocks, job.flops_per_sample / offloader.per_pass
    sample_bits, call_wait_s = job.sample_bits / (1 if keep else offloader.per_pass), offloader.call_wait_s(invitation)
    speeds, seen = conditions.flops_per_s(offloader.steps), at_edge
    steps = Steps([], [], 0, sum(1 / speed for speed in speeds) / len(speeds))
    for step, speed in enumerate(speeds):
        at_s, placement = invitation.start_s + timeline.sends_at_s, 0
        if step < edge_steps:
            placement = offloader.place(conditions.believed(speeds, step, at_s), invitation, at_edge, step)
        offloaded = samples_in(movable, placement)
        local_s, send_s, remote_s = flops * (movable - offloaded) / speed, 0.0, 0.0
        if placement:
            send_s = conditions.sending_s(
                job.model_bits + sample_bits * samples_in(movable, placement & ~at_edge), at_s
            )
            remote_s = send_s + flops * offloaded / invitation.edge_flops_per_s + call_wait_s
            if placement & ~seen:
                timeline.block_uploads.append((timeline.sends_at_s + send_s, placement & ~seen))
            seen |= placement
            at_edge = seen if keep else 0
        _add(timeline, Stretch(flops * offloader.pinned / speed + local_s, max(0.0, remote_s - local_s), send_s))
        steps.ends_s.append(timeline.sends_at_s)
        steps.placements.append(placement)
    return steps


def _round_with_edge(timeline: Timeline, offloader: Offloader, conditions: Conditions, invitation: Invitation) -> Steps:
    """round = fixed + max(local, upload of blocks) + edge. The edge goes on from the weights that the device sends."""
    job, movable, at_edge = offloader.job, offloader.movable, invitation.at_edge
    at_s = invitation.start_s + timeline.sends_at_s
    placement = offloader.place(conditions.believed((), 0, at_s), invitation, at_edge)
    offloaded, began_s = samples_in(movable, placement), timeline.sends_at_s
    steps = _local_steps(timeline, offloader, conditions, kept := offloader.pinned + movable - offloaded)
    steps.handed_over = placement
    if new := placement & ~at_edge:
        fixed_s = timeline.work_s * offloader.pinned / (kept or 1)
        local_s = timeline.work_s - fixed_s
        send_s = conditions.sending_s(job.sample_bits * samples_in(movable, new), at_s + fixed_s)
        timeline.stretches, timeline.work_s = [Stretch(fixed_s)], fixed_s
        _add(timeline, Stretch(local_s, max(0.0, send_s - local_s), send_s))
        timeline.block_uploads.append((began_s + fixed_s + send_s, new))
    timeline.edge_s = job.scenario.training.local_steps * job.flops_per_sample * offloaded / invitation.edge_flops_per_s
    return steps


def _add(timeline: Timeline, stretch: Stretch) -> None:
    timeline.stretches.append(stretch)
    timeline.work_s += stretch.compute_s + stretch.wait_s


def _stop_early(
    timeline: Timeline, steps: Steps, offloader: Offloader, conditions: Conditions, invitation: Invitation
) -> None:
    """Keep the steps that leave time for the upload, at the rate that the device expects (Li et al. 2020).

    With none, or with blocks still on their way to the edge, stopping is no use, and the device misses the round.
    """
    job = offloader.job
    assert job.scenario.training.deadline_s
    uplink_bps = conditions.uplink.recent_bps(invitation.start_s) * conditions.uplink_factor
    last_s = job.scenario.training.deadline_s - job.upload_bits / uplink_bps - timeline.latency_s - timeline.edge_s
    count = bisect.bisect_right(steps.ends_s, last_s)
    if not 0 < count < len(steps.ends_s):
        return
    end_s = steps.ends_s[count - 1]
    if steps.handed_over and any(uploaded_s > end_s for uploaded_s, _ in timeline.block_uploads):
        return
    whole, left_s = timeline.stretches, end_s - timeline.receive_s - timeline.latency_s
    timeline.stretches, timeline.work_s = [], 0.0
    for stretch in whole[:count] if steps.placements else whole:
        _add(timeline, stretch._replace(compute_s=_within(left_s - timeline.work_s, stretch.compute_s)))
    timeline.block_uploads = [upload for upload in timeline.block_uploads if upload[0] <= end_s]
    del steps.ends_s[count:], steps.placements[count:]
