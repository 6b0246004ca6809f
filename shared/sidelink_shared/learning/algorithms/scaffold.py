"""SCAFFOLD (Karimireddy et al. 2020, option II), which corrects each step for the device's drift.

    step    w   -= rate * (g - c_i + c)
    then    c_i += -delta / (tau * rate) - c
    server  c    = sum_i n_i * c_i / sum_i n_i, over the whole fleet

A loan leaves c_i as it is. The device's next round replaces it with the mean gradient of its new shard.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from sidelink_shared.learning.algorithms.base import Arrays, ClientAlgorithm, LocalRound, Update
from sidelink_shared.learning.models.base import Vector


class Scaffold(ClientAlgorithm):
    def broadcast(self, weights: Vector, state: dict[str, Any]) -> Arrays:
        return {"control": state.get("control", np.zeros_like(weights))}

    def gradient(self, gradient: Vector, weights: Vector, local: LocalRound) -> Vector:
        return gradient - local.state.get("control", 0) + local.received["control"]

    def finish(self, weights: Vector, local: LocalRound) -> Arrays:
        change = (local.start - weights) / (local.effective_steps * local.learning_rate) - local.received["control"]
        first = "control" not in local.state  # also after a restart, which the server must then match
        local.state["control"] = local.state.get("control", 0) + change
        return {"control": change, "first": np.array(first)}

    def combine(self, weights: Vector, updates: Sequence[Update], fleet_samples: int, state: dict[str, Any]) -> None:
        devices, total = state.setdefault("devices", {}), state.get("total", 0)
        for update in updates:
            samples, old = devices.get(update.device, (0, 0))
            new = update.extras["control"] + (0 if update.extras["first"] else old)
            total = total + update.samples * new.astype(float) - samples * np.asarray(old, float)
            devices[update.device] = (update.samples, new)
        state["total"], state["control"] = total, (total / fleet_samples).astype(np.float32)
