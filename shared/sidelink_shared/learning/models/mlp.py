"""A fully connected ReLU network with the cross-entropy loss."""

import math
from itertools import accumulate, pairwise

import numpy as np
from numpy.typing import NDArray

from sidelink_shared.learning.models.base import Labels, Model, Vector, check_weight_count

Matrix = NDArray[np.float32]
Batch = tuple[Matrix, Labels]


class MLP(Model):
    """The weights are one (outputs, inputs + 1) matrix for each layer. A bias is last in its row."""

    def __init__(self, features: tuple[int, ...], classes: int, l2: float, hidden: tuple[int, ...]) -> None:
        super().__init__(features, classes, l2)
        widths = list(pairwise((math.prod(features), *hidden, classes)))
        self._shapes = [(outputs, inputs + 1) for inputs, outputs in widths]
        self._ends = list(accumulate(map(math.prod, self._shapes), initial=0))
        check_weight_count(self._ends[-1])
        # A layer takes three products of 2 FLOPs a weight. The first needs no gradient for its input.
        self.flops_per_sample = 6.0 * sum(map(math.prod, widths)) - 2.0 * math.prod(widths[0])

    def initial_weights(self, rng: np.random.Generator) -> Vector:
        """Normal, with variance 2 / inputs before a ReLU (He et al. 2015) and 1 / inputs at the end. Biases are 0."""
        weights = np.zeros(self._ends[-1], np.float32)
        layers = self._layers(weights)
        for layer in layers:
            matrix = layer[:, :-1]
            matrix[:] = rng.normal(0, math.sqrt((1 if layer is layers[-1] else 2) / matrix.shape[1]), matrix.shape)
        return weights

    def prepare(self, x: Matrix, y: Labels) -> Batch:
        return x.reshape(len(x), math.prod(self.features)), y

    def gradient(self, weights: Vector, batch: Batch) -> tuple[Vector, float]:
        x, y = batch
        layers, gradient = self._layers(weights), np.empty_like(weights)
        inputs, log_p = _forward(layers, x)
        slope = np.exp(log_p)
        slope[np.arange(len(y)), y] -= 1
        for layer, below, out in reversed(list(zip(layers, inputs, self._layers(gradient), strict=True))):
            out[:, :-1], out[:, -1] = slope.T @ below, slope.sum(axis=0)
            if below is not x:
                slope = (slope @ layer[:, :-1]) * (below > 0)
        return gradient, -float(log_p[np.arange(len(y)), y].sum())

    def score(self, weights: Vector, batch: Batch) -> tuple[float, int]:
        x, y = batch
        log_p = _forward(self._layers(weights), x)[1]
        return -float(log_p[np.arange(len(y)), y].sum()), int((log_p.argmax(axis=1) == y).sum())

    def _layers(self, weights: Vector) -> list[Matrix]:
        return [weights[a:b].reshape(shape) for (a, b), shape in zip(pairwise(self._ends), self._shapes, strict=True)]


def _forward(layers: list[Matrix], x: Matrix) -> tuple[list[Matrix], Matrix]:
    inputs = [x]
    for layer in layers[:-1]:
        inputs.append(np.maximum(inputs[-1] @ layer[:, :-1].T + layer[:, -1], 0))
    logits = inputs[-1] @ layers[-1][:, :-1].T + layers[-1][:, -1]
    logits -= logits.max(axis=1, keepdims=True)
    return inputs, logits - np.log(np.exp(logits).sum(axis=1, keepdims=True))
