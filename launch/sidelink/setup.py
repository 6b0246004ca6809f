"""From a scenario to a job: load the data, build the model, and settle every value that was left open."""

import math
from dataclasses import dataclass

import numpy as np

from sidelink_shared import fleet, limits, seeds
from sidelink_shared.data.split import Split, load_split
from sidelink_shared.errors import InputError
from sidelink_shared.fleet import DeviceSpec
from sidelink_shared.job import Job
from sidelink_shared.models import build_model
from sidelink_shared.own_samples import describe
from sidelink_shared.profile import Profile
from sidelink_shared.scenario import Scenario


@dataclass(frozen=True)
class Setup:
    job: Job
    devices: tuple[DeviceSpec, ...]
    split: Split

    def profiles(self) -> tuple[Profile, ...]:
        """What the devices would tell the coordinator."""
        return tuple(describe(self.job, *pair) for pair in zip(self.devices, self.split.shards, strict=True))


def set_up(scenario: Scenario) -> Setup:
    scenario = fleet.pinned(scenario)
    devices = fleet.devices(scenario)
    split = load_split(scenario, devices)
    model = build_model(scenario, split.shape)
    weights = model.initial_weights(seeds.stream(scenario.seed, "weights")).size
    if weights > limits.WEIGHTS:
        raise InputError(f"model.kind: {weights:,} weights are past the limit of {limits.WEIGHTS:,}")
    feature_bits = 8 * np.dtype(split.shape.dtype).itemsize * math.prod(split.shape.features)
    label_bits = 8 * np.min_scalar_type(split.shape.labels - 1).itemsize
    flops = scenario.model.flops_per_sample or float(model.flops_per_sample)
    sample_bits = scenario.data.bits_per_sample or float(feature_bits + label_bits)
    model_bits = scenario.model.bits or 32.0 * weights
    stated = {
        "model": scenario.model.model_copy(update={"flops_per_sample": flops, "bits": model_bits}),
        "data": scenario.data.model_copy(update={"bits_per_sample": sample_bits}),
    }
    job = Job(
        scenario=scenario.model_copy(update=stated),
        shape=split.shape,
        data_hash=split.hash,
        flops_per_sample=flops,
        sample_bits=sample_bits,
        model_bits=model_bits,
        separable=model.separable,
    )
    return Setup(job, devices, split)
