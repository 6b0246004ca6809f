"""A model for Sidelink in plain NumPy. Run it with `sidelink run examples/numpy_mlp.toml`."""

import math

import numpy as np
from numpy.typing import NDArray

from sidelink import Model

Array = NDArray[np.float32]
Batch = tuple[Array, NDArray[np.int64]]

HIDDEN = 32


class MLP(Model):
    """One hidden ReLU layer and the cross-entropy loss. Losses and gradients are sums over the batch."""

    def __init__(self, features: tuple[int, ...], classes: int, l2: float) -> None:
        super().__init__(features, classes, l2)
        self.inputs = math.prod(features)
        self.flops_per_sample = 4 * self.inputs * HIDDEN + 6 * HIDDEN * classes

    def initial_weights(self, rng: np.random.Generator) -> Array:
        first = rng.normal(0, math.sqrt(2 / self.inputs), self.inputs * HIDDEN)
        second = rng.normal(0, math.sqrt(1 / HIDDEN), HIDDEN * self.classes)
        return np.concatenate([first, second]).astype(np.float32)

    def prepare(self, x: Array, y: NDArray[np.int64]) -> Batch:
        return x.reshape(len(x), self.inputs), y

    def gradient(self, weights: Array, batch: Batch) -> tuple[Array, float]:
        x, y = batch
        hidden, log_p = self._forward(weights, x)
        at_output = np.exp(log_p)
        at_output[np.arange(len(y)), y] -= 1
        at_hidden = (at_output @ self._layers(weights)[1].T) * (hidden > 0)
        gradient = np.concatenate([(x.T @ at_hidden).ravel(), (hidden.T @ at_output).ravel()])
        return gradient, -float(log_p[np.arange(len(y)), y].sum())

    def score(self, weights: Array, batch: Batch) -> tuple[float, int]:
        x, y = batch
        _, log_p = self._forward(weights, x)
        return -float(log_p[np.arange(len(y)), y].sum()), int((log_p.argmax(axis=1) == y).sum())

    def _layers(self, weights: Array) -> tuple[Array, Array]:
        first, second = np.split(weights, [self.inputs * HIDDEN])
        return first.reshape(self.inputs, HIDDEN), second.reshape(HIDDEN, self.classes)

    def _forward(self, weights: Array, x: Array) -> tuple[Array, Array]:
        first, second = self._layers(weights)
        hidden = np.maximum(x @ first, 0)
        logits = hidden @ second
        return hidden, logits - np.logaddexp.reduce(logits, axis=1, keepdims=True)
