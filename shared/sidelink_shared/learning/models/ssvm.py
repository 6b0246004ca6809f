"""The squared-hinge support vector machine (Cai eq. 1 and 9), one against the rest for more than two classes."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
lazy from scipy import sparse

from sidelink_shared.learning.models.base import PRUNED_FROM_SAMPLES, Labels, Matrix, Model, Vector, check_weight_count

Columns = NDArray[np.intp]
type SparseColumns = sparse.csc_array  # in a field's own annotation, the dataclass would import SciPy
type SparseRows = sparse.csr_array

# With one output, a step takes as long as reading the features twice. Columns that are mostly zeros, as at the rim of
# an image, are then quicker in a sparse matrix. In a small batch, building one costs more than it saves.
_SPARSE_SHARE = 0.12
_SPARSE_FROM_SAMPLES = 1000
_LINE = 16  # floats in a cache line. BLAS reads rows a tenth faster when each starts on one


@dataclass(frozen=True)
class Batch:
    signs: Matrix  # (outputs, samples): +1 for the sample's own class, -1 for the others
    x: Matrix  # (samples, columns)
    columns: Columns | None = None  # None for all. The others are zero throughout, or are in `rest`
    rest: SparseColumns | None = None  # (samples, all columns)
    rest_transposed: SparseRows | None = None  # the same memory; making the view takes as long as using it


class SSVM(Model):
    """loss = max(0, 1 - y w.x)^2 / 2. With two classes there is one output, and class 0 is +1.

    The weights are an (outputs, features) matrix that starts at zero. A bias is its last column.
    """

    def __init__(self, features: tuple[int, ...], classes: int, l2: float, bias: bool = False) -> None:
        super().__init__(features, classes, l2)
        self.bias = bias
        self.shape = (1 if classes == 2 else classes, math.prod(features) + bias)
        self.flops_per_sample = 4.0 * check_weight_count(math.prod(self.shape))

    def initial_weights(self, rng: np.random.Generator) -> Vector:
        return np.zeros(math.prod(self.shape), np.float32)

    def prepare(self, x: Matrix, y: Labels) -> Batch:
        x = x.reshape(len(x), math.prod(self.features))
        if self.bias:
            x = np.column_stack([x, np.ones(len(x), np.float32)])
        signs = np.where(y == np.arange(self.shape[0])[:, None], np.float32(1), np.float32(-1))
        if self.shape[0] == 1 and len(x) >= _SPARSE_FROM_SAMPLES:
            return _partly_sparse(signs, x)
        if len(x) < PRUNED_FROM_SAMPLES:
            return Batch(signs, x)
        columns = np.flatnonzero((x != 0).any(axis=0))
        return Batch(signs, x.take(columns, axis=1), columns)

    def gradient(self, weights: Vector, batch: Batch) -> tuple[Vector, float]:
        slack = _slack(self._outputs(weights, batch), batch)
        return self._weight_gradient(-slack * batch.signs, batch), float(np.vdot(slack, slack)) / 2

    def score(self, weights: Vector, batch: Batch) -> tuple[float, int]:
        outputs = self._outputs(weights, batch)
        slack = _slack(outputs, batch)
        if self.classes == 2:
            correct = (outputs >= 0) == (batch.signs > 0)
        else:
            correct = outputs.argmax(axis=0) == batch.signs.argmax(axis=0)
        return float(np.vdot(slack, slack)) / 2, int(correct.sum())

    def squared_loss(self, weights: Vector, x: Matrix, y: Labels) -> float:
        batch = self.prepare(x, y)
        losses = np.square(_slack(self._outputs(weights, batch), batch), dtype=np.float64).sum(axis=0) / 2
        return float(losses @ losses)

    def _outputs(self, weights: Vector, batch: Batch) -> Matrix:
        if batch.columns is None:
            return weights.reshape(self.shape) @ batch.x.T
        outputs = weights.reshape(self.shape).take(batch.columns, axis=1) @ batch.x.T
        if batch.rest is not None:
            outputs += batch.rest @ weights
        return outputs

    def _weight_gradient(self, output_gradient: Matrix, batch: Batch) -> Vector:
        if batch.columns is None:
            return (output_gradient @ batch.x).ravel()
        if batch.rest_transposed is None:
            gradient = np.zeros(self.shape, np.float32)
        else:
            gradient = (batch.rest_transposed @ output_gradient[0]).reshape(self.shape)
        gradient[:, batch.columns] = output_gradient @ batch.x
        return gradient.ravel()


def _slack(outputs: Matrix, batch: Batch) -> Matrix:
    return np.maximum(0, 1 - batch.signs * outputs)


def _partly_sparse(signs: Matrix, x: Matrix) -> Batch:
    filled = x != 0
    counts = filled.sum(axis=0, dtype=np.int32)
    lines = math.ceil(np.count_nonzero(counts > _SPARSE_SHARE * len(x)) / _LINE)
    columns = np.sort(np.argsort(-counts, kind="stable")[: lines * _LINE])
    dense = x.take(columns, axis=1, out=_aligned(len(x), len(columns)), mode="clip")  # "raise" would copy it again
    filled[:, columns] = False
    if not (places := np.flatnonzero(filled)).size:
        return Batch(signs, dense, columns)
    rest = sparse.csc_array((x.take(places), np.array(np.divmod(places, x.shape[1]), np.int32)), shape=x.shape)
    return Batch(signs, dense, columns, rest, rest.T)


def _aligned(rows: int, columns: int) -> Matrix:
    memory = np.empty(rows * columns + _LINE, np.float32)
    start = -memory.ctypes.data // memory.itemsize % _LINE
    return memory[start : start + rows * columns].reshape(rows, columns)
