"""From a scenario with an [app] section to a job. The user's Flower project brings its own data, so none is loaded."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sidelink.setup import check_traces
from sidelink_shared.config import fleet
from sidelink_shared.config.fleet import DeviceSpec
from sidelink_shared.config.flower_project import REPLACED_SECTIONS, is_finite, read_project
from sidelink_shared.config.job import ProjectJob
from sidelink_shared.config.scenario import Scenario
from sidelink_shared.errors import InputError

_DROPPED_SECTIONS = (*REPLACED_SECTIONS, "d2d", "edge", "methods")


@dataclass(frozen=True)
class ProjectSetup:
    job: ProjectJob
    devices: tuple[DeviceSpec, ...]


def app_overrides(app: str | Path | None) -> dict[str, Any]:
    """Put a Flower project on a scenario's fleet, in place of whatever it trained and offloaded."""
    return {} if app is None else dict.fromkeys((*_DROPPED_SECTIONS, "runtime.transport")) | {"app.path": app}


def set_up_app(scenario: Scenario) -> ProjectSetup:
    assert scenario.app
    _check_wishes(scenario)
    project = read_project(scenario.app)
    stated = {key: value for key, value in project.run_config.items() if is_finite(value)}
    app = scenario.app.model_copy(update={"run_config": stated})
    scenario = fleet.pinned(scenario).model_copy(update={"app": app})
    devices = fleet.devices(scenario)
    check_traces(devices)
    return ProjectSetup(ProjectJob(scenario=scenario, data_hash=project.sha256()), devices)


def _check_wishes(scenario: Scenario) -> None:
    for key, policy in (("d2d.policy", scenario.d2d.policy), ("edge.policy", scenario.edge.policy)):
        if policy != "off":
            raise InputError(
                f'{key}: should be "off" with a Flower project, not {policy!r}. Sample and compute offloading need '
                "Sidelink's model interface (model.kind), since a ClientApp keeps its samples and steps to itself"
            )
    if scenario.runtime.clock == "host":
        raise InputError("runtime.clock: a Flower project runs on the emulated or the virtual clock, not on host")
