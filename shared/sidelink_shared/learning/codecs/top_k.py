"""Top-k sparsification with error feedback (Stich et al. 2018).

The device sends the ceil(share * size) largest entries of its update plus its residual, and keeps the rest as the
residual.
"""

import math

import numpy as np

from sidelink_shared.config.scenario import Scenario
from sidelink_shared.learning.algorithms.base import Arrays
from sidelink_shared.learning.codecs.base import Codec
from sidelink_shared.learning.models.base import Vector


class TopK(Codec):
    """The bytes are the float32 values, and then their positions in the smallest type that holds them."""

    def __init__(self, scenario: Scenario) -> None:
        self._share = scenario.compression.share

    def encode(self, update: Vector, state: Arrays, rng: np.random.Generator) -> bytes:
        wanted, count = update + state.get("residual", 0), self._count(update.size)
        positions = np.argpartition(np.abs(wanted), -count)[-count:]
        values = wanted[positions]
        wanted[positions] = 0
        state["residual"] = wanted
        return values.tobytes() + positions.astype(np.min_scalar_type(update.size)).tobytes()

    def decode(self, data: bytes, size: int) -> Vector:
        values, update = np.frombuffer(data, np.float32, self._count(size)), np.zeros(size, np.float32)
        update[np.frombuffer(data, np.min_scalar_type(size), offset=values.nbytes)] = values
        return update

    def _count(self, size: int) -> int:
        return max(1, math.ceil(round(self._share * size, 6)))
