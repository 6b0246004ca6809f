"""Softmax regression."""

import numpy as np

from sidelink_shared.learning.models.base import Vector
from sidelink_shared.learning.models.mlp import MLP


class Softmax(MLP):
    """loss = -log softmax(W x + b)[y]. The weights are (classes, features + 1), from zero, with the biases last."""

    _order = "F"

    def __init__(self, features: tuple[int, ...], classes: int, l2: float) -> None:
        super().__init__(features, classes, l2, hidden=())
        self.flops_per_sample = 4.0 * self._size

    def initial_weights(self, rng: np.random.Generator) -> Vector:
        return np.zeros(self._size, np.float32)
