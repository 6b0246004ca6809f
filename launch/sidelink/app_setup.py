"""From a scenario with an [app] section to a job. The user's Flower project brings its own data, so none is loaded."""

from pathlib import Path
from typing import Any

import numpy as np

from sidelink.setup import Setup, check_traces
from sidelink_shared.config import fleet
from sidelink_shared.config.flower_project import is_finite, read_project
from sidelink_shared.config.job import Job
from sidelink_shared.config.scenario import Scenario
from sidelink_shared.data.samples import Samples, Shape
from sidelink_shared.data.split import Split
from sidelink_shared.errors import InputError

_REPLACED_SECTIONS = ("data", "model", "training", "strategy", "d2d", "edge")


def app_overrides(app: str | Path | None) -> dict[str, Any]:
    """Put a Flower project on a scenario's fleet, in place of whatever it trained and offloaded."""
    return {} if app is None else dict.fromkeys(_REPLACED_SECTIONS) | {"app.path": app}


def set_up_app(scenario: Scenario) -> Setup:
    assert scenario.app
    _check_wishes(scenario)
    project = read_project(scenario.app)
    stated = {key: value for key, value in project.run_config.items() if is_finite(value)}
    app = scenario.app.model_copy(update={"run_config": stated})
    scenario = fleet.pinned(scenario).model_copy(update={"app": app})
    devices = fleet.devices(scenario)
    check_traces(devices)
    shape, no_rows = Shape((), "float32", ()), np.empty(0, np.int64)
    split = Split([], Samples(np.empty(0, np.float32), no_rows, no_rows), shape, project.sha256())
    job = Job(scenario=scenario, shape=shape, data_hash=split.hash, flops_per_sample=0, sample_bits=0, model_bits=0)
    return Setup(job, devices, split, weights=0, learner=None)  # type: ignore[arg-type]


def _check_wishes(scenario: Scenario) -> None:
    for key, policy in (("d2d.policy", scenario.d2d.policy), ("edge.policy", scenario.edge.policy)):
        if policy != "off":
            raise InputError(
                f'{key}: should be "off" with a Flower project, not {policy!r}. Sample and compute offloading need '
                "Sidelink's model interface (model.kind), since a ClientApp keeps its samples and steps to itself"
            )
    if scenario.runtime.clock == "host":
        raise InputError("runtime.clock: a Flower project runs on the emulated or the virtual clock, not on host")
