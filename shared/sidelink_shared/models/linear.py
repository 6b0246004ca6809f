"""What the SVM and softmax regression share: outputs that are a matrix of weights times the features."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from sidelink_shared.models.base import Model, Vector, check_weight_count

Matrix = NDArray[np.float32]
Positions = NDArray[np.intp]

# With one output, a step takes as long as reading the features twice. A column that is nearly all zeros, as at the
# rim of an image, is then quicker to read as a list. In a small batch, making the list costs more than it saves.
_RARE_SHARE = 0.03
_LISTED_FROM_SAMPLES = 1000


class RareColumns:
    """The values that are not zero in some columns, column by column. Each column must have one."""

    def __init__(self, x: Matrix, columns: Positions) -> None:
        places, self._rows = np.nonzero(x.take(columns, axis=1).T != 0)
        self.columns, self._samples = columns, len(x)
        self._column_of = columns[places]
        self._values = x[self._rows, self._column_of]
        self._starts = np.searchsorted(places, np.arange(len(columns)))

    def outputs(self, weights: Vector) -> NDArray[np.floating]:
        return np.bincount(self._rows, self._values * weights.take(self._column_of), self._samples)

    def gradient(self, output_gradient: Vector) -> Vector:
        return np.add.reduceat(self._values * output_gradient.take(self._rows), self._starts)


@dataclass(frozen=True)
class Batch:
    x: Matrix  # (samples, columns): only the columns that are neither rare nor zero throughout
    columns: Positions
    rare: RareColumns | None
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
        dense, rare = x.any(axis=0), None
        if self.shape[0] == 1 and len(x) >= _LISTED_FROM_SAMPLES:
            listed = dense & (np.count_nonzero(x, axis=0) <= _RARE_SHARE * len(x))
            if listed.any():
                dense, rare = dense & ~listed, RareColumns(x, np.flatnonzero(listed))
        columns = np.flatnonzero(dense)
        signs = np.where(y == np.arange(self.shape[0])[:, None], np.float32(1), np.float32(-1))
        return Batch(x.take(columns, axis=1), columns, rare, signs)

    def _outputs(self, weights: Vector, batch: Batch) -> Matrix:
        outputs = weights.reshape(self.shape).take(batch.columns, axis=1) @ batch.x.T
        if batch.rare:
            outputs += batch.rare.outputs(weights)
        return outputs

    def _weight_gradient(self, output_gradient: Matrix, batch: Batch) -> Vector:
        gradient = np.zeros(self.shape, np.float32)
        gradient[:, batch.columns] = output_gradient @ batch.x
        if batch.rare:
            gradient[0, batch.rare.columns] = batch.rare.gradient(output_gradient[0])
        return gradient.ravel()
