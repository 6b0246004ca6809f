"""The interface of a codec, which compresses what a device uploads."""

from abc import ABC, abstractmethod

import numpy as np

from sidelink_shared.learning.algorithms.base import Arrays
from sidelink_shared.learning.models.base import Vector


class Codec(ABC):
    """The bytes really travel, and their number is what time, energy and traffic count."""

    @abstractmethod
    def encode(self, update: Vector, state: Arrays, rng: np.random.Generator) -> bytes:
        """On the device. `state` is its own, and is kept only if the server uses the reply: replace its arrays."""

    @abstractmethod
    def decode(self, data: bytes, size: int) -> Vector:
        """On the server: a float32 vector of that size."""
