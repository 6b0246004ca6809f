"""The client algorithms, by the name that `training.algorithm` gives."""

from sidelink_shared.config import plugins
from sidelink_shared.config.scenario import Scenario
from sidelink_shared.learning.algorithms.base import ClientAlgorithm
from sidelink_shared.learning.algorithms.fednova import FedNova
from sidelink_shared.learning.algorithms.scaffold import Scaffold

ALGORITHMS = {"sgd": ClientAlgorithm, "fednova": FedNova, "scaffold": Scaffold}


def build_algorithm(scenario: Scenario) -> ClientAlgorithm:
    name = scenario.training.algorithm
    return plugins.build("training.algorithm", name, ALGORITHMS, ClientAlgorithm, scenario)
