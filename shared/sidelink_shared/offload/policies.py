"""The edge policies, by name."""

import copy

import numpy as np

from sidelink_shared.config import plugins
from sidelink_shared.config.scenario import Scenario
from sidelink_shared.errors import InputError
from sidelink_shared.offload import network, rules
from sidelink_shared.offload.q_learning import q_learning
from sidelink_shared.offload.task import COMPONENTS, Placement, Policy, Task

_BY_NAME: dict[str, Policy] = {
    "off": rules.local,
    "all": rules.everything,
    "random": rules.random,
    "exact": rules.exact,
    "q-learning": q_learning,
}


def load_policy(scenario: Scenario) -> Policy:
    """The policy that `edge.policy` names. It keeps no state, so devices and threads may share it."""
    name = scenario.edge.policy
    if name == "learned":
        return network.load(scenario.edge.network).learned
    return _BY_NAME.get(name) or _checked(name, plugins.load(name, "edge.policy", scenario.python_path))


def network_hash(scenario: Scenario) -> str | None:
    """The SHA-256 of the network's file, or None if the scenario's policy uses no network."""
    return network.load(scenario.edge.network).sha256 if scenario.edge.policy == "learned" else None


def _checked(name: str, function: Policy) -> Policy:
    """A user's function, given its own copy of each task and held to returning a placement."""
    if not callable(function):
        raise InputError(f"edge.policy: {name} should be a function of (task, rng), not {type(function).__name__}")

    def policy(task: Task, rng: np.random.Generator) -> Placement:
        try:
            result = function(copy.deepcopy(task), rng)
            placement = np.asarray(result)
        except (Exception, SystemExit) as error:
            raise InputError(f"edge.policy: {name} failed: {type(error).__name__}: {error}") from error
        if (
            placement.shape != (COMPONENTS,)
            or placement.dtype.kind not in "biuf"
            or not np.isin(placement, (0, 1)).all()
        ):
            raise InputError(f"edge.policy: {name} should return {COMPONENTS} booleans, not {result!r:.100}")
        return placement.astype(bool)

    return policy
