"""The squared-hinge support vector machine (Cai eq. 1 and 9), one against the rest for more than two classes."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from sidelink_shared.models.base import Model, Vector


@dataclass(frozen=True)
class Batch:
    x: NDArray[np.float32]  # (samples, columns): only the columns that are not zero throughout
    columns: NDArray[np.intp]
    signs: NDArray[np.float32]  # (outputs, samples), +1 or -1


class SSVM(Model):
    """loss = max(0, 1 - y w.x)^2 / 2, with no bias and a zero start. With two classes, class 0 is +1."""

    def __init__(self, features: tuple[int, ...], classes: int, l2: float) -> None:
        super().__init__(features, classes, l2)
        self.shape = (1 if classes == 2 else classes, math.prod(features))
        self.flops_per_sample = 4.0 * math.prod(self.shape)

    def initial_weights(self, rng: np.random.Generator) -> Vector:
        return np.zeros(math.prod(self.shape), np.float32)

    def prepare(self, x: NDArray[np.float32], y: NDArray[np.int64]) -> Batch:
        x = x.reshape(len(x), self.shape[1])
        columns = np.flatnonzero(x.any(axis=0))
        signs = np.where(y == np.arange(self.shape[0])[:, None], 1, -1).astype(np.float32)
        return Batch(x.take(columns, axis=1), columns, signs)

    def gradient(self, weights: Vector, batch: Batch) -> tuple[Vector, float]:
        slack = np.maximum(0, 1 - batch.signs * self._outputs(weights, batch))
        gradient = np.zeros(self.shape, np.float32)
        gradient[:, batch.columns] = -((slack * batch.signs) @ batch.x)
        return gradient.ravel(), float(np.vdot(slack, slack)) / 2

    def score(self, weights: Vector, batch: Batch) -> tuple[float, int]:
        outputs = self._outputs(weights, batch)
        slack = np.maximum(0, 1 - batch.signs * outputs)
        if self.classes == 2:
            correct = (outputs >= 0) == (batch.signs > 0)
        else:
            correct = outputs.argmax(axis=0) == batch.signs.argmax(axis=0)
        return float(np.vdot(slack, slack)) / 2, int(correct.sum())

    def _outputs(self, weights: Vector, batch: Batch) -> NDArray[np.float32]:
        return weights.reshape(self.shape)[:, batch.columns] @ batch.x.T
