"""The interface between a model and the rest of Sidelink."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sidelink_shared.config import limits
from sidelink_shared.errors import InputError

Vector = NDArray[np.float32]
Matrix = NDArray[np.float32]
Labels = NDArray[np.int64]
#: For each step, its samples' positions in the shard, or None for the whole shard.
Batches = Sequence[NDArray[np.int64] | None]

PRUNED_FROM_SAMPLES = 256  # in fewer, finding the columns of zeros costs more than skipping them saves

_SHORTCUTS = (("descend", ("hold",), ("prepare", "gradient", "step")), ("squared_loss", (), ("prepare", "score")))


class Model(ABC):
    """A loss that is a sum over samples, with all weights in one flat float32 vector.

    A model holds no weights and no samples. Several threads may call one model at once.
    """

    #: FLOPs for one sample in one gradient step.
    flops_per_sample: float
    #: False if one sample's gradient depends on the others in its batch. Such a model never uses the edge.
    separable: bool = True
    #: True if `gradient` draws noise, as dropout does. The same weights and batch must still give the same result.
    random: bool = False
    #: How many values at the vector's end are running statistics, which no optimiser, penalty or codec may touch.
    statistics: int = 0
    #: True if features are tokens, which must not be scaled. They arrive as float32 all the same.
    tokens: bool = False
    #: True if every feature is a token, so that a fraction is a fault in the data.
    whole_tokens: bool = False
    #: By label number, the class that `data.task = "parity"` asks for. `build_model` sets it.
    parities: NDArray[np.int64]

    def __init_subclass__(cls, **options: Any) -> None:
        """A parent's quicker `descend` or `squared_loss` would pass over this class's own methods, so it is dropped."""
        super().__init_subclass__(**options)

        def depth(*names: str) -> int:
            return next(n for n, owner in enumerate(cls.__mro__) if not vars(owner).keys().isdisjoint(names))

        for shortcut, companions, stands_for in _SHORTCUTS:
            if depth(*stands_for) < depth(shortcut) < cls.__mro__.index(Model):
                for name in (shortcut, *companions):
                    setattr(cls, name, vars(Model)[name])

    def __init__(self, features: tuple[int, ...], classes: int, l2: float) -> None:
        self.features, self.classes, self.l2 = features, classes, l2

    @abstractmethod
    def initial_weights(self, rng: np.random.Generator) -> Vector: ...

    def prepare(self, x: NDArray[np.float32], y: NDArray[np.int64]) -> Any:
        """Lay out samples as `gradient` and `score` want them. The result is kept for as long as the samples are."""
        return x, y

    @abstractmethod
    def gradient(self, weights: Vector, batch: Any) -> tuple[Vector, float]:
        """The gradient and the loss, both summed over the batch, without the L2 term."""

    @abstractmethod
    def score(self, weights: Vector, batch: Any) -> tuple[float, int]:
        """The loss summed over the batch, without the L2 term, and how many samples were classified correctly."""

    def squared_loss(self, weights: Vector, x: NDArray[np.float32], y: NDArray[np.int64]) -> float:
        """The sum over samples of each one's loss squared, for Oort's utility."""
        return sum(self.score(weights, self.prepare(x[n : n + 1], y[n : n + 1]))[0] ** 2 for n in range(len(y)))

    def penalty(self, weights: Vector) -> float:
        return self.l2 / 2 * float(weights @ weights)

    def step(self, weights: Vector, mean_gradient: Vector, learning_rate: float) -> Vector:
        slope = mean_gradient + np.float32(self.l2) * weights if self.l2 else mean_gradient
        change = np.float32(learning_rate) * slope
        return np.subtract(weights, change, out=change)

    def hold(self, x: NDArray[np.float32], y: Labels) -> Any:
        """Lay out a device's samples as `descend` wants them. The result is kept for as long as the samples are."""
        return Shard(self, x, y)

    def descend(
        self, weights: Vector, shard: Any, batches: Batches, learning_rate: float
    ) -> tuple[Vector, list[float]]:
        """One step of plain SGD for each batch, none of them empty: the new weights, and each step's summed loss."""
        losses = []
        for positions in batches:
            batch = shard.whole if positions is None else self.prepare(shard.x[positions], shard.y[positions])
            gradient, loss = self.gradient(weights, batch)
            count = len(shard.y if positions is None else positions)
            weights = self.step(weights, gradient / np.float32(count), learning_rate)
            losses.append(loss)
        return weights, losses


class Shard:
    """A device's samples, prepared as one batch only if a step asks for that."""

    def __init__(self, model: Model, x: NDArray[np.float32], y: Labels) -> None:
        self._model, self.x, self.y = model, x, y
        self._whole: Any = None

    @property
    def whole(self) -> Any:
        if self._whole is None:
            self._whole = self._model.prepare(self.x, self.y)
        return self._whole

    def keep_only_whole(self) -> None:
        """For a shard from which no mini-batch will be drawn."""
        self._whole = self.whole
        del self.x


def check_weight_count(count: int) -> int:
    if count > limits.WEIGHTS:
        raise InputError(f"model.kind: {count:,} weights are past the limit of {limits.WEIGHTS:,}")
    return count
