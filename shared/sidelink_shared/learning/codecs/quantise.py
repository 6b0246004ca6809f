"""Stochastic quantisation (QSGD, Alistarh et al. 2017), scaled by the largest magnitude m.

Each value is rounded, up or down and without bias, to one of 2^bits levels that are evenly spaced from -m to m.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from sidelink_shared.config.scenario import Scenario
from sidelink_shared.learning.algorithms.base import Arrays
from sidelink_shared.learning.codecs.base import Codec
from sidelink_shared.learning.models.base import Vector


class Quantise(Codec):
    """The bytes are m as a float32, and then the levels, packed without gaps."""

    def __init__(self, scenario: Scenario) -> None:
        self._bits = scenario.compression.bits
        self._top = 2**self._bits - 1

    def encode(self, update: Vector, state: Arrays, rng: np.random.Generator) -> bytes:
        largest = np.abs(update).max()
        position = (update / (largest or 1) + 1) * (self._top / 2) + rng.random(update.size, np.float32)
        levels = np.minimum(position, self._top).astype(">u2").view(np.uint8).reshape(-1, 2)
        packed = levels[:, 1] if self._bits == 8 else np.packbits(np.unpackbits(levels, axis=1)[:, -self._bits :])
        return largest.tobytes() + packed.tobytes()

    def decode(self, data: bytes, size: int) -> Vector:
        levels: NDArray[Any]
        largest, levels = np.frombuffer(data, np.float32, 1)[0], np.frombuffer(data, np.uint8, offset=4)
        if self._bits != 8:
            digits = np.unpackbits(levels, count=size * self._bits).reshape(size, self._bits)
            levels = digits @ 2 ** np.arange(self._bits, dtype=np.float32)[::-1]
        return (levels.astype(np.float32) * (2 / self._top) - 1) * largest
