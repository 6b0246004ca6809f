"""How the two papers join: a gradient step, or a whole round, is one task, and blocks of the shard are its components.

Outside the policies a placement is a number, whose bit j says that block j is on the edge.
"""

import functools
import math

import numpy as np
from numpy.typing import NDArray

from sidelink_shared import seeds
from sidelink_shared.config.job import Job
from sidelink_shared.offload.task import BITS, COMPONENTS, PLACEMENTS, Policy, Task
from sidelink_shared.system.invitation import Invitation
from sidelink_shared.system.profile import Profile
from sidelink_shared.system.world import Speeds

# Asked the same question, these give an equally good answer, so they are asked only when the question changes.
STEADY_POLICIES = ("learned", "q-learning", "exact", "all")
EVERY_BLOCK = 2**COMPONENTS - 1


def block_sizes(movable: int) -> NDArray[np.int64]:
    """Sizes that double from block to block, so that the 512 placements divide the work into 511ths."""
    edges = np.round(movable * (2.0 ** np.arange(COMPONENTS + 1) - 1) / (2**COMPONENTS - 1))
    return np.diff(edges).astype(np.int64)


@functools.lru_cache(1 << 16)
def samples_in(movable: int, placement: int) -> int:
    """How many samples the blocks of a placement hold."""
    return int(block_sizes(movable) @ PLACEMENTS[placement]) if placement else 0


def blocks_of(placement: int) -> list[int]:
    return [block for block in range(COMPONENTS) if placement >> block & 1]


def placement_text(placement: int) -> str:
    """Smallest block first."""
    return f"{placement:0{COMPONENTS}b}"[::-1]


def steps_per_pass(job: Job, samples: int) -> int:
    batch_size = job.scenario.training.batch_size
    return math.ceil(samples / batch_size) if batch_size and samples else 1


class Offloader:
    """One device's shard, in blocks, and its decisions about them."""

    def __init__(self, job: Job, profile: Profile, policy: Policy, pinned: int, movable: int) -> None:
        """`pinned` samples may not reach the edge."""
        self.job, self.profile, self.policy, self.pinned, self.movable = job, profile, policy, pinned, movable
        self.per_pass = steps_per_pass(job, pinned + movable)
        self.steps = job.scenario.training.local_steps * self.per_pass
        self._settled: tuple[object, int] = (None, 0)

    def place(self, believed: Speeds, invitation: Invitation, at_edge: int, step: int = 0) -> int:
        """Decide a step (from 0), or the round, on what the device believes of its speeds."""
        question = (believed, invitation.downlink_bps, invitation.edge_flops_per_s, at_edge)
        if self._settled[0] == question:
            return self._settled[1]
        scenario = self.job.scenario
        rng = seeds.stream(scenario.seed, "placement", self.profile.index, invitation.round, step)
        task = self.task(believed, invitation, at_edge, step)
        placement = int(BITS @ (self.policy(task, rng) & (task.local_s > 0)))
        uploads = scenario.edge.keep_blocks and placement & ~at_edge
        # A round's placement shows in the weights, so it must not depend on anything that a restart would forget.
        if scenario.edge.policy in STEADY_POLICIES and not uploads and not task.in_turn:
            self._settled = (question, placement)
        return placement

    def task(self, believed: Speeds, invitation: Invitation, at_edge: int, step: int = 0) -> Task:
        """What a policy sees. An upload that the edge will keep is spread over the tasks that the device can expect."""
        job, scenario = self.job, self.job.scenario
        whole_round, blocks = scenario.edge.task == "round", self._blocks
        # A mini-batch step is charged for the share of each block that a batch holds on average.
        tasks, passes = (1, scenario.training.local_steps) if whole_round else (self.steps, 1 / self.per_pass)
        later_rounds = (scenario.training.rounds - invitation.round) * scenario.cohort / scenario.device_count
        uploads = 1 / ((1 + later_rounds) * tasks - step) if scenario.edge.keep_blocks else min(1, passes)
        flops = job.flops_per_sample * passes
        return Task(
            local_s=flops * blocks / believed.flops_per_s,
            send_s=job.sample_bits * uploads * blocks * ~PLACEMENTS[at_edge] / believed.uplink_bps,
            edge_s=flops * blocks / invitation.edge_flops_per_s,
            fixed_s=flops * self.pinned / believed.flops_per_s,
            call_send_s=0.0 if whole_round else job.model_bits / believed.uplink_bps,
            call_wait_s=0.0 if whole_round else self.call_wait_s(invitation),
            cpu_power_w=self.profile.cpu_power_w,
            tx_power_w=self.profile.tx_power_w,
            energy_weight=scenario.edge.energy_weight,
            in_turn=whole_round,
        )

    def call_wait_s(self, invitation: Invitation) -> float:
        """Latency both ways, and the gradient's way down."""
        return 2 * self.job.scenario.world.latency_s + self.job.model_bits / invitation.downlink_bps

    @functools.cached_property
    def _blocks(self) -> NDArray[np.int64]:
        return block_sizes(self.movable)
