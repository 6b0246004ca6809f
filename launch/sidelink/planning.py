"""Planning without running."""

from sidelink.setup import set_up
from sidelink_server.planning.plan import Plan, Question
from sidelink_server.planning.planner import make_plan
from sidelink_shared.scenario import Scenario


def plan(scenario: Scenario) -> Plan:
    """The loans and edge shares that a run of this scenario would start with, and its modelled time."""
    setup = set_up(scenario)
    return make_plan(Question(setup.job, setup.profiles()))
