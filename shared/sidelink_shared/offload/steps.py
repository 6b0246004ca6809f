"""How the two papers join: one gradient step is one task, and blocks of the shard are its movable components.

Devices and the planner both use `Offloader`, so a plan's forecast is what a steady run really does.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from sidelink_shared import seeds
from sidelink_shared.config.job import Job
from sidelink_shared.offload.task import COMPONENTS, Placement, Policy, Task
from sidelink_shared.system.profile import Profile

ALL_LOCAL: Placement = np.zeros(COMPONENTS, dtype=bool)
# Asked the same question, these give an equally good answer, so they are asked only when the question changes.
STEADY_POLICIES = ("learned", "q-learning", "exact", "all")


def block_sizes(movable: int) -> NDArray[np.int64]:
    """Sizes that double from block to block, so that the 512 placements divide the work into 511ths."""
    edges = np.round(movable * (2.0 ** np.arange(COMPONENTS + 1) - 1) / (2**COMPONENTS - 1))
    return np.diff(edges).astype(np.int64)


def placement_text(placement: Placement) -> str:
    return "".join("01"[on_edge] for on_edge in placement.tolist())


def parse_placement(text: str) -> Placement:
    return np.array(list(text)) == "1" if text else ALL_LOCAL


def steps_per_pass(job: Job, samples: int) -> int:
    batch_size = job.scenario.training.batch_size
    return math.ceil(samples / batch_size) if batch_size and samples else 1


@dataclass(frozen=True)
class Speeds:
    flops_per_s: float
    uplink_bps: float


@dataclass(frozen=True)
class StepTime:
    """The modelled times of one step. The device computes for `compute_s` and transmits for `send_s` of `delay_s`."""

    delay_s: float
    compute_s: float
    send_s: float


class Offloader:
    """One device's placements and their modelled times, for as long as its shard and its edge share stand."""

    def __init__(
        self, job: Job, profile: Profile, policy: Policy, pinned: int, movable: int, share: float, down_s: float
    ) -> None:
        """`pinned` samples may not reach the edge. `share` is the device's FLOP/s there, or 0 if it has none."""
        self.job, self.profile, self.policy, self.share, self.down_s = job, profile, policy, share, down_s
        self.blocks = block_sizes(movable)
        self.at_edge = ALL_LOCAL
        per_pass = steps_per_pass(job, pinned + movable)
        self.steps_per_round = job.scenario.training.local_steps * per_pass
        # A mini-batch step is charged for the share of each block that a batch holds on average.
        self._pinned_flops = job.flops_per_sample * pinned / per_pass
        self._block_flops = job.flops_per_sample * self.blocks / per_pass
        self._movable_flops = float(self._block_flops.sum())
        self._block_bits = job.sample_bits * self.blocks / (1 if job.scenario.edge.keep_blocks else per_pass)
        self._settled: tuple[Speeds, Placement] | None = None

    def settled(self, believed: Speeds) -> bool:
        """Whether every later step at these speeds has the last placement, with no block left to upload."""
        if not self.share or not self._movable_flops:
            return True
        return self._settled is not None and self._settled[0] == believed

    def place(self, believed: Speeds, round_: int, step: int) -> Placement:
        """Decide step `step` (from 0) of round `round_` (from 1), on what the device believes of its speeds."""
        if self.settled(believed):
            return self._settled[1] if self._settled else ALL_LOCAL
        scenario = self.job.scenario
        steps_left = (scenario.training.rounds - round_ + 1) * self.steps_per_round - step
        rng = seeds.stream(scenario.seed, "placement", self.profile.index, round_, step)
        placement = self.policy(self.task(believed, steps_left), rng) & (self.blocks > 0)
        uploads = scenario.edge.keep_blocks and (placement & ~self.at_edge).any()
        self._settled = (believed, placement) if scenario.edge.policy in STEADY_POLICIES and not uploads else None
        return placement

    def task(self, believed: Speeds, steps_left: int) -> Task:
        """The step as a policy sees it. An upload that the edge will keep is spread over the steps that remain."""
        scenario = self.job.scenario
        spread = steps_left if scenario.edge.keep_blocks else 1
        return Task(
            local_s=self._block_flops / believed.flops_per_s,
            send_s=self._block_bits * ~self.at_edge / believed.uplink_bps / spread,
            edge_s=self._block_flops / self.share,
            fixed_s=self._pinned_flops / believed.flops_per_s,
            call_send_s=self.job.model_bits / believed.uplink_bps,
            call_wait_s=scenario.world.latency_s + self.down_s,
            cpu_power_w=self.profile.cpu_power_w,
            tx_power_w=self.profile.tx_power_w,
            energy_weight=scenario.edge.energy_weight,
        )

    def charge(self, placement: Placement, flops_per_s: float, sending_s: Callable[[float], float]) -> StepTime:
        """Take a step at the true speeds, paying in full for any upload. `sending_s` turns bits into seconds."""
        fixed_s = self._pinned_flops / flops_per_s
        if placement is ALL_LOCAL or not placement.any():
            compute_s = fixed_s + self._movable_flops / flops_per_s
            return StepTime(compute_s, compute_s, 0.0)
        local_s = float(self._block_flops @ ~placement) / flops_per_s
        send_s = sending_s(self.job.model_bits + float(self._block_bits @ (placement & ~self.at_edge)))
        edge_s = float(self._block_flops @ placement) / self.share
        remote_s = send_s + self.job.scenario.world.latency_s + edge_s + self.down_s
        if self.job.scenario.edge.keep_blocks:
            self.at_edge = self.at_edge | placement
        return StepTime(fixed_s + max(local_s, remote_s), fixed_s + local_s, send_s)
