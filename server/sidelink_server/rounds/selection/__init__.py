"""The selection rules, by the name that `selection.policy` gives."""

from sidelink_server.rounds.selection.base import SelectionRule
from sidelink_server.rounds.selection.oort import Oort
from sidelink_server.rounds.selection.uniform import Uniform
from sidelink_shared.config import plugins
from sidelink_shared.config.scenario import Scenario

RULES: dict[str, type] = {"random": Uniform, "oort": Oort}


def build_rule(scenario: Scenario) -> SelectionRule:
    return plugins.build("selection.policy", scenario.selection.policy, RULES, SelectionRule, scenario)  # type: ignore[type-abstract]
