"""Softmax regression."""

import numpy as np

from sidelink_shared.learning.models.base import Vector
from sidelink_shared.learning.models.linear import Batch, Linear, Matrix


class Softmax(Linear):
    """loss = -log softmax(W x + b)[y]."""

    def __init__(self, features: tuple[int, ...], classes: int, l2: float) -> None:
        super().__init__(features, classes, l2, outputs=classes, bias=True)

    def gradient(self, weights: Vector, batch: Batch) -> tuple[Vector, float]:
        log_p, own = self._log_probabilities(weights, batch), batch.signs > 0
        return self._weight_gradient(np.exp(log_p) - own, batch), -float(log_p[own].sum())

    def score(self, weights: Vector, batch: Batch) -> tuple[float, int]:
        log_p, own = self._log_probabilities(weights, batch), batch.signs > 0
        return -float(log_p[own].sum()), int((log_p.argmax(axis=0) == own.argmax(axis=0)).sum())

    def _log_probabilities(self, weights: Vector, batch: Batch) -> Matrix:
        outputs = self._outputs(weights, batch)
        outputs -= outputs.max(axis=0)
        return outputs - np.log(np.exp(outputs).sum(axis=0))
