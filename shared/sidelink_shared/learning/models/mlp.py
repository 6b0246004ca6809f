"""A fully connected ReLU network with the cross-entropy loss.

A step on a mini-batch takes tens of microseconds, so the number of NumPy calls counts as much as the arithmetic.
"""

import math
from collections.abc import Iterator
from itertools import accumulate, pairwise
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sidelink_shared.learning.models.base import (
    PRUNED_FROM_SAMPLES,
    Batches,
    Labels,
    Matrix,
    Model,
    Vector,
    check_weight_count,
)

_PART_SAMPLES = 1000


class Part(NamedTuple):
    """Samples without the features that are zero in all of them, as a quarter of MNIST's are in a shard."""

    x: Matrix  # (samples, columns); the last column is 1, for the bias
    y: Labels
    columns: NDArray[np.intp] | None  # None for all


class _Layers(NamedTuple):
    """Views of one flat vector."""

    first: Matrix  # (inputs + 1, outputs)
    others: list[tuple[Matrix, Vector]]  # each matrix and its biases


class MLP(Model):
    """The weights are one (inputs + 1, outputs) matrix for each layer, whose last row is the biases."""

    _order: Literal["C", "F"] = "C"  # of the first layer's matrix

    def __init__(self, features: tuple[int, ...], classes: int, l2: float, hidden: tuple[int, ...]) -> None:
        super().__init__(features, classes, l2)
        widths = list(pairwise((math.prod(features), *hidden, classes)))
        self.shapes = [(inputs + 1, outputs) for inputs, outputs in widths]
        self._size = check_weight_count(sum(map(math.prod, self.shapes)))
        self._upper_ends = list(accumulate(map(math.prod, self.shapes[1:]), initial=0))
        self._class_numbers = np.arange(classes)[:, None]
        # A layer takes three products of 2 FLOPs a weight. The first needs no gradient for its input.
        self.flops_per_sample = 6.0 * sum(map(math.prod, widths)) - 2.0 * math.prod(widths[0])

    def initial_weights(self, rng: np.random.Generator) -> Vector:
        """Normal, with variance 2 / inputs before a ReLU (He et al. 2015) and 1 / inputs at the end. Biases are 0."""
        weights = np.zeros(self._size, np.float32)
        first, others = self._layers(weights)
        matrices = [first[:-1], *(matrix for matrix, _ in others)]
        for matrix in matrices:
            gain = 1 if matrix is matrices[-1] else 2
            matrix.T[:] = rng.normal(0, math.sqrt(gain / len(matrix)), matrix.T.shape)
        return weights

    def prepare(self, x: Matrix, y: Labels) -> list[Part]:
        """A large batch is cut up by class, because samples of one class share more zeros."""
        if len(y) < 2 * _PART_SAMPLES:
            return [self._part(x, y)]
        parts = np.array_split(np.argsort(y, kind="stable"), len(y) // _PART_SAMPLES)
        return [self._part(x[positions], y[positions]) for positions in parts]

    def gradient(self, weights: Vector, batch: list[Part]) -> tuple[Vector, float]:
        gradient, loss = self._part_gradient(weights, batch[0])
        for part in batch[1:]:
            part_gradient, part_loss = self._part_gradient(weights, part)
            gradient += part_gradient
            loss += part_loss
        return gradient, loss

    def score(self, weights: Vector, batch: list[Part]) -> tuple[float, int]:
        loss, correct = 0.0, 0
        for logits, y in self._logits(weights, batch):
            correct += int(np.count_nonzero(logits.argmax(axis=1) == y))
            loss += float(_losses(logits, y).sum())
        return loss, correct

    def squared_loss(self, weights: Vector, x: Matrix, y: Labels) -> float:
        return sum(float(np.square(_losses(*pair)).sum()) for pair in self._logits(weights, self.prepare(x, y)))

    def hold(self, x: Matrix, y: Labels) -> Part:
        return self._part(x, y)

    def descend(
        self, weights: Vector, shard: Part, batches: Batches, learning_rate: float
    ) -> tuple[Vector, list[float]]:
        narrow = weights.copy() if shard.columns is None else self._narrowed(weights, shard.columns)
        change = np.empty_like(narrow)
        layers, changes = self._layers(narrow), self._layers(change)
        kept, losses = 1 - learning_rate * self.l2, []
        for positions in batches:
            x, y = (shard.x, shard.y) if positions is None else (shard.x.take(positions, 0), shard.y[positions])
            losses.append(self._backpropagate(layers, x, y, learning_rate / len(y), changes))
            if self.l2:
                narrow *= kept
            narrow -= change
        if shard.columns is None:
            return narrow, losses
        # Only the L2 term moves the weights of features that the shard lacks.
        return self._widened(narrow, shard.columns, weights * np.float32(kept) ** len(losses)), losses

    def _part_gradient(self, weights: Vector, part: Part) -> tuple[Vector, float]:
        narrow = self._narrowed(weights, part.columns)
        slopes = np.empty_like(narrow)
        loss = self._backpropagate(self._layers(narrow), part.x, part.y, 1.0, self._layers(slopes))
        return slopes if part.columns is None else self._widened(slopes, part.columns, np.zeros_like(weights)), loss

    def _backpropagate(self, layers: _Layers, x: Matrix, y: Labels, scale: float, out: _Layers) -> float:
        """Write `scale` times the summed gradient to `out`, and return the summed loss."""
        hidden, logits = _forward(layers, x)
        log_p, own = _log_probabilities(logits), (y == self._class_numbers).astype(logits.dtype)
        loss = -float(np.vdot(log_p, own))
        slope = np.exp(log_p, out=log_p)
        slope -= own
        slope *= scale
        slope = slope.T
        for layer in reversed(range(len(hidden))):
            matrix_slope, bias_slope = out.others[layer]
            np.dot(hidden[layer].T, slope, out=matrix_slope)
            np.add.reduce(slope, out=bias_slope)
            slope = slope.dot(layers.others[layer][0].T)
            slope *= hidden[layer] > 0
        np.matmul(x.T, slope, out=out.first)
        return loss

    def _logits(self, weights: Vector, batch: list[Part]) -> Iterator[tuple[Matrix, Labels]]:
        for x, y, columns in batch:
            yield _forward(self._layers(self._narrowed(weights, columns)), x)[1], y

    def _part(self, x: Matrix, y: Labels) -> Part:
        x, columns = x.reshape(len(x), self.shapes[0][0] - 1), None
        if len(x) >= PRUNED_FROM_SAMPLES and not (used := (x != 0).any(axis=0)).all():
            columns = np.flatnonzero(np.append(used, True))
            with_ones = x.take(columns, axis=1, mode="clip")
        else:
            with_ones = np.empty((len(x), x.shape[1] + 1), np.float32)
            with_ones[:, :-1] = x
        with_ones[:, -1] = 1
        return Part(with_ones, y, columns)

    def _layers(self, weights: Vector) -> _Layers:
        """`weights` may be narrowed."""
        cut, others = len(weights) - self._upper_ends[-1], []
        for (start, end), shape in zip(pairwise(self._upper_ends), self.shapes[1:], strict=True):
            layer = weights[cut + start : cut + end].reshape(shape)
            others.append((layer[:-1], layer[-1]))
        return _Layers(weights[:cut].reshape(-1, self.shapes[0][1], order=self._order), others)

    def _narrowed(self, weights: Vector, columns: NDArray[np.intp] | None) -> Vector:
        """The weights that a part with these columns needs."""
        if columns is None:
            return weights
        first = self._layers(weights).first
        kept = first.take(columns, axis=0) if self._order == "C" else first.T.take(columns, axis=1)
        return np.concatenate([kept.ravel(), weights[first.size :]])

    def _widened(self, narrow: Vector, columns: NDArray[np.intp], out: Vector) -> Vector:
        """Put narrowed weights back in their places in `out`."""
        kept, first = self._layers(narrow).first, self._layers(out).first
        first[columns], out[first.size :] = kept, narrow[kept.size :]
        return out


def _forward(layers: _Layers, x: Matrix) -> tuple[list[Matrix], Matrix]:
    """Each hidden layer's activations and the logits, all (samples, units)."""
    hidden, outputs = [], x.dot(layers.first)
    for matrix, biases in layers.others:
        hidden.append(np.maximum(outputs, 0, out=outputs))
        outputs = outputs.dot(matrix)
        outputs += biases
    return hidden, outputs


def _log_probabilities(logits: Matrix) -> Matrix:
    """Turned to (classes, samples), because NumPy is slow to reduce along short rows."""
    log_p = logits.T.copy()
    log_p -= np.maximum.reduce(log_p)
    log_p -= np.log(np.add.reduce(np.exp(log_p)))
    return log_p


def _losses(logits: Matrix, y: Labels) -> Vector:
    return -_log_probabilities(logits)[y, np.arange(len(y))]
