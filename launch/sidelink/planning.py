"""Planning without running."""

from collections.abc import Mapping
from typing import Any

from sidelink.scenarios import ScenarioLike, load
from sidelink.setup import set_up
from sidelink_server.planning.plan import Plan, PlanningProblem
from sidelink_server.planning.planner import make_plan


def plan(scenario: ScenarioLike = "default", *, overrides: Mapping[str, Any] | None = None) -> Plan:
    """The loans and edge shares that a run of this scenario would start with, and its modelled time."""
    setup = set_up(load(scenario, overrides))
    return make_plan(PlanningProblem(setup.job, setup.profiles()))
