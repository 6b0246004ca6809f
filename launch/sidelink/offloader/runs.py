"""The decisions that runs produce: a scenario's devices, taken through their steps on the runtime's own timeline."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np

from sidelink import scenarios
from sidelink.setup import set_up
from sidelink_server.planning.edge import offered
from sidelink_server.planning.plan import PlanningProblem
from sidelink_shared import seeds
from sidelink_shared.config.job import Job
from sidelink_shared.config.scenario import Scenario
from sidelink_shared.offload.steps import STEADY_POLICIES, Offloader
from sidelink_shared.offload.task import Placement, Policy, Task
from sidelink_shared.system.invitation import Invitation
from sidelink_shared.system.profile import Profile
from sidelink_shared.system.timeline import lay_out
from sidelink_shared.system.world import Conditions

MAX_DEVICES, MAX_ROUNDS = 9, 40  # of a larger scenario, a sample of devices and the first rounds are taken
DRIFT_SIGMA, DRIFT_ROUNDS = 0.5, 4  # in the drifting run, speeds are drawn anew, lognormally, every few rounds

_REAL_FLOPS = {"model.flops_per_sample": None, "model.bits": None, "data.bits_per_sample": None}
_SLOW_RADIO = {"radio.bandwidth_hz": 1e6}
VARIANTS: dict[str, dict[str, Any]] = {
    "cai2019": {},
    "real FLOPs": _REAL_FLOPS,
    "1 MHz radio": _SLOW_RADIO,
    "real FLOPs, 1 MHz": _REAL_FLOPS | _SLOW_RADIO,
    "edge 30x slower": {"edge.clock_hz": 1e8},
    "devices at 20 MHz": {"devices.*.clock_hz": 2e7},
    "half private": {"devices.*.private_fraction": 0.5},
    "batches, latency": {"training.batch_size": 500, "world.latency_s": 0.005},
    "60 samples each": {"devices.*.samples": 60},
}


@dataclass(frozen=True)
class Case:
    name: str
    job: Job
    profiles: tuple[Profile, ...]


def built_in_cases() -> Iterator[Case]:
    """Variants of cai2019, each with and without an energy weight and `keep_blocks`."""
    for name, overrides in VARIANTS.items():
        case = case_of(name, scenarios.load("cai2019", overrides))
        for weight, keep in product((0.0, 1.0), (True, False)):
            yield Case(name, _with_edge(case.job, energy_weight=weight, keep_blocks=keep), case.profiles)


def case_of(name: str, scenario: Scenario) -> Case:
    setup = set_up(scenario)
    return Case(name, _with_edge(setup.job, policy="learned"), setup.profiles())


def play(case: Case, policy: Policy) -> tuple[list[Task], float]:
    """The tasks that the policy is asked, and the delay plus weighted energy that the devices are then charged.

    Each device runs three times: on its own shard, on one in proportion to its speed as D2D leaves it, and on that
    one with drifting speeds.
    """
    asked: list[Task] = []

    def recording(task: Task, rng: np.random.Generator) -> Placement:
        asked.append(task)
        return policy(task, rng)

    profiles = case.profiles
    shares = offered(PlanningProblem(case.job, profiles)).tolist()
    users = [(profile, share) for profile, share in zip(profiles, shares, strict=True) if share]
    samples_per_speed = sum(one.samples for one in profiles) / sum(one.flops_per_s for one in profiles)
    downlink_bps, cost = min(profile.downlink_bps for profile in profiles), 0.0
    for profile, share in users[:: math.ceil(len(users) / MAX_DEVICES) or 1]:
        balanced = max(round(samples_per_speed * profile.flops_per_s), profile.private)
        for held, sigma in ((profile.samples, 0.0), (balanced, 0.0), (balanced, DRIFT_SIGMA)):
            offloader = Offloader(case.job, profile, recording, profile.private, held - profile.private)
            cost += _device_cost(offloader, Invitation(1, 0.0, len(profiles), downlink_bps, share), sigma)
    return asked, cost


def _device_cost(offloader: Offloader, invitation: Invitation, sigma: float) -> float:
    """Of the steps alone, since no placement changes the download or the upload."""
    scenario, profile = offloader.job.scenario, offloader.profile
    drift = seeds.stream(scenario.seed, "drift", profile.index).lognormal(0, sigma, (MAX_ROUNDS, 2))
    cost, asked = 0.0, None
    for round_ in range(min(scenario.training.rounds, MAX_ROUNDS)):
        cpu, uplink = drift[round_ // DRIFT_ROUNDS].tolist()
        invitation.round = round_ + 1
        conditions = Conditions.steady(cpu * profile.flops_per_s, uplink * profile.uplink_bps)
        if (question := (cpu, uplink, invitation.at_edge)) != asked or scenario.edge.policy not in STEADY_POLICIES:
            asked, (timeline, _) = question, lay_out(offloader, conditions, invitation)
        cost += timeline.work_s + timeline.edge_s
        cost += scenario.edge.energy_weight * timeline.until(timeline.sends_at_s).energy_j
        invitation.at_edge |= sum(blocks for _, blocks in timeline.block_uploads) * scenario.edge.keep_blocks
    return cost


def _with_edge(job: Job, **keys: Any) -> Job:
    scenario = job.scenario.model_copy(update={"edge": job.scenario.edge.model_copy(update=keys)})
    return job.model_copy(update={"scenario": scenario})
