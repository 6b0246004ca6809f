"""FedNova (Wang et al. 2020), which keeps devices that take more steps from pulling harder.

    w += tau_eff * sum_i p_i * delta_i / tau_i        p_i = n_i / sum n        tau_eff = sum_i p_i * tau_i

Each update is scaled by tau_eff / tau_i, so that the strategy's mean by samples gives that sum.
"""

from collections.abc import Sequence
from typing import Any

from sidelink_shared.learning.algorithms.base import ClientAlgorithm, Update
from sidelink_shared.learning.models.base import Vector


class FedNova(ClientAlgorithm):
    def combine(self, weights: Vector, updates: Sequence[Update], fleet_samples: int, state: dict[str, Any]) -> None:
        samples = sum(update.samples for update in updates)
        tau_eff = sum(update.samples * update.effective_steps for update in updates) / samples
        for update in updates:
            update.weights = weights + tau_eff / update.effective_steps * (update.weights - weights)
