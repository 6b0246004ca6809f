"""The edge policies, by name."""

import numpy as np

from sidelink_shared.offload.task import COMPONENTS, Placement, Policy, Task
from sidelink_shared.scenario import Scenario

PLACEMENTS: Placement = (np.arange(2**COMPONENTS)[:, None] >> np.arange(COMPONENTS) & 1).astype(bool)


def exact(task: Task, rng: np.random.Generator) -> Placement:
    """The cheapest of all 512 placements."""
    return PLACEMENTS[task.cost(PLACEMENTS).argmin()]


def load_policy(scenario: Scenario) -> Policy:
    """The policy that `edge.policy` names."""
    return exact
