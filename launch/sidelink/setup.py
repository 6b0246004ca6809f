"""From a scenario to a job: load the data, build the model, and settle every value that was left open."""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from sidelink_server.rounds.aggregation import build_aggregator
from sidelink_server.rounds.selection import build_rule
from sidelink_shared.config import fleet, plugins
from sidelink_shared.config.fleet import DeviceSpec
from sidelink_shared.config.job import Job, sample_bytes
from sidelink_shared.config.scenario import Scenario
from sidelink_shared.data.intervals import read_intervals, stray_rows
from sidelink_shared.data.split import Split, load_split
from sidelink_shared.errors import InputError
from sidelink_shared.learning.descent import Learner
from sidelink_shared.learning.models import check_tokens
from sidelink_shared.learning.payload import usual_sizes
from sidelink_shared.offload.policies import load_policy
from sidelink_shared.system.describe import describe
from sidelink_shared.system.profile import Profile
from sidelink_shared.system.trace import load_trace
from sidelink_shared.system.world import DeviceWorld


@dataclass(frozen=True)
class Setup:
    job: Job
    devices: tuple[DeviceSpec, ...]
    split: Split
    weights: int  # how many the model has
    learner: Learner

    def profiles(self) -> tuple[Profile, ...]:
        """What the devices would tell the coordinator."""
        worlds = (DeviceWorld(self.job.scenario, spec) for spec in self.devices)
        return tuple(describe(self.job, *pair) for pair in zip(worlds, self.split.shards, strict=True))


def set_up(scenario: Scenario) -> Setup:
    if scenario.app:
        raise InputError(
            "app: a Flower project can only be run on this machine, with `sidelink run`. "
            "Planning and offloading need Sidelink's model interface (model.kind)"
        )
    scenario = fleet.pinned(scenario)
    devices = fleet.devices(scenario)
    _check_parts(scenario, devices)
    split = load_split(scenario, devices)
    learner = Learner(scenario, split.shape)
    model, weights = learner.model, learner.initial_weights.size
    if model.tokens:
        if split.shape.centres and scenario.data.scale == "auto":
            scenario = scenario.model_copy(update={"data": scenario.data.model_copy(update={"scale": "off"})})
            split = load_split(scenario, devices)
        check_tokens(scenario, split.shape, [split.test, *split.shards])
    build_aggregator(scenario, model.statistics, dict)
    download_size, upload_size = usual_sizes(learner)
    feature_bits = 8 * np.dtype(split.shape.dtype).itemsize * math.prod(split.shape.features)
    label_bits = 8 * np.min_scalar_type(split.shape.labels - 1).itemsize
    flops = scenario.model.flops_per_sample or float(model.flops_per_sample)
    sample_bits = scenario.data.bits_per_sample or float(feature_bits + label_bits)
    model_bits = scenario.model.bits or 32.0 * weights
    if scenario.runtime.clock == "host":  # measured links carry real bytes
        sample_bits, model_bits = 8.0 * sample_bytes(split.shape), 32.0 * weights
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
        data_notes=(*split.notes, *stray_rows(devices)),
        download_size=download_size,
        upload_size=upload_size,
    )
    return Setup(job, devices, split, weights, learner)


def check_traces(devices: tuple[DeviceSpec, ...]) -> None:
    load_trace.cache_clear()  # a file may have changed since this process last ran
    for device in devices:
        if device.uplink_trace:
            load_trace(device.uplink_trace, "uplink")
        if device.downlink_trace:
            load_trace(device.downlink_trace, "downlink")
        if isinstance(device.availability, Path):
            read_intervals(device.availability, device.name)


def _check_parts(scenario: Scenario, devices: tuple[DeviceSpec, ...]) -> None:
    """Load what the run's processes will load, so that a fault in it is found before there is a run folder."""
    check_traces(devices)
    load_policy(scenario)
    if ":" in scenario.d2d.policy:
        plugins.load(scenario.d2d.policy, "d2d.policy", scenario.python_path)
    build_rule(scenario)
