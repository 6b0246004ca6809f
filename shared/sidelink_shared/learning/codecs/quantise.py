"""Stochastic quantisation (QSGD, Alistarh et al. 2017), scaled by the largest magnitude m.

Each value is rounded, up or down and without bias, to one of 2^bits levels that are evenly spaced from -m to m.
"""

import numpy as np

from sidelink_shared.config.scenario import Scenario
from sidelink_shared.learning.algorithms.base import Arrays
from sidelink_shared.learning.codecs.base import Codec
from sidelink_shared.learning.models.base import Vector


class Quantise(Codec):
    """The bytes are m as a float32, and then one bit of every level at a time, from the lowest."""

    def __init__(self, scenario: Scenario) -> None:
        self._bits = scenario.compression.bits
        self._top = 2**self._bits - 1

    def encode(self, update: Vector, state: Arrays, rng: np.random.Generator) -> bytes:
        largest = np.abs(update).max()
        position = (update / (largest or 1) + 1) * (self._top / 2) + rng.random(update.size, np.float32)
        levels = np.minimum(position, self._top).astype(np.uint16)
        planes = [np.packbits(levels & (1 << bit) != 0) for bit in range(self._bits)]
        return b"".join([largest.tobytes(), *(plane.tobytes() for plane in planes)])

    def decode(self, data: bytes, size: int) -> Vector:
        largest, planes = np.frombuffer(data, np.float32, 1)[0], np.frombuffer(data, np.uint8, offset=4)
        levels = np.zeros(size, np.uint16)
        for bit, plane in enumerate(planes.reshape(self._bits, -1)):
            levels += np.unpackbits(plane, count=size) * np.uint16(1 << bit)
        return (levels.astype(np.float32) * (2 / self._top) - 1) * largest
