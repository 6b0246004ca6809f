"""Planning without running."""

from collections.abc import Mapping
from typing import Any

from sidelink.scenarios import ScenarioLike, load
from sidelink.setup import set_up
from sidelink_server.planning.forecast import forecast
from sidelink_server.planning.plan import Plan, PlanningProblem
from sidelink_server.planning.planner import make_plan
from sidelink_server.rounds.fleet_world import FleetWorld


def plan(scenario: ScenarioLike = "default", *, overrides: Mapping[str, Any] | None = None) -> Plan:
    """The loans and edge shares that a run of this scenario would start with, and its modelled time."""
    problem = first_problem(scenario, overrides)
    return forecast(problem, make_plan(problem))


def first_problem(scenario: ScenarioLike, overrides: Mapping[str, Any] | None = None) -> PlanningProblem:
    """What the coordinator would ask the planner before round 1."""
    setup = set_up(load(scenario, overrides))
    online = FleetWorld(setup.job.scenario, setup.devices).online(0.0)
    offline = frozenset(spec.name for spec in setup.devices if not online[spec.index])
    return PlanningProblem(setup.job, setup.profiles(), offline=offline, specs=setup.devices)
