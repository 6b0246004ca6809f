"""What the SVM and softmax regression share: outputs that are a matrix of weights times the features."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from sidelink_shared.models.base import Model, Vector, check_weight_count

Matrix = NDArray[np.float32]


@dataclass(frozen=True)
class Batch:
    x: Matrix  # (samples, columns): only the columns that are not zero throughout
    columns: NDArray[np.intp]
    signs: Matrix  # (outputs, samples): +1 for the sample's own class, -1 for the others


class Linear(Model):
    """The weights are an (outputs, features) matrix that starts at zero. A bias is its last column."""

    def __init__(self, features: tuple[int, ...], classes: int, l2: float, outputs: int, bias: bool) -> None:
        super().__init__(features, classes, l2)
        self.bias = bias
        self.shape = (outputs, math.prod(features) + bias)
        self.flops_per_sample = 4.0 * check_weight_count(math.prod(self.shape))

    def initial_weights(self, rng: np.random.Generator) -> Vector:
        return np.zeros(math.prod(self.shape), np.float32)

    def prepare(self, x: Matrix, y: NDArray[np.int64]) -> Batch:
        x = x.reshape(len(x), math.prod(self.features))
        if self.bias:
            x = np.column_stack([x, np.ones(len(x), np.float32)])
        columns = np.flatnonzero(x.any(axis=0))
        signs = np.where(y == np.arange(self.shape[0])[:, None], np.float32(1), np.float32(-1))
        return Batch(x.take(columns, axis=1), columns, signs)

    def _outputs(self, weights: Vector, batch: Batch) -> Matrix:
        return weights.reshape(self.shape)[:, batch.columns] @ batch.x.T

    def _weight_gradient(self, output_gradient: Matrix, batch: Batch) -> Vector:
        gradient = np.zeros(self.shape, np.float32)
        gradient[:, batch.columns] = output_gradient @ batch.x
        return gradient.ravel()
