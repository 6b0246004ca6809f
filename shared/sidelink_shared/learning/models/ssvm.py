"""The squared-hinge support vector machine (Cai eq. 1 and 9), one against the rest for more than two classes."""

import numpy as np

from sidelink_shared.learning.models.base import Vector
from sidelink_shared.learning.models.linear import Batch, Linear


class SSVM(Linear):
    """loss = max(0, 1 - y w.x)^2 / 2. With two classes, class 0 is +1."""

    def __init__(self, features: tuple[int, ...], classes: int, l2: float, bias: bool = False) -> None:
        super().__init__(features, classes, l2, outputs=1 if classes == 2 else classes, bias=bias)

    def gradient(self, weights: Vector, batch: Batch) -> tuple[Vector, float]:
        slack = np.maximum(0, 1 - batch.signs * self._outputs(weights, batch))
        return self._weight_gradient(-slack * batch.signs, batch), float(np.vdot(slack, slack)) / 2

    def score(self, weights: Vector, batch: Batch) -> tuple[float, int]:
        outputs = self._outputs(weights, batch)
        slack = np.maximum(0, 1 - batch.signs * outputs)
        if self.classes == 2:
            correct = (outputs >= 0) == (batch.signs > 0)
        else:
            correct = outputs.argmax(axis=0) == batch.signs.argmax(axis=0)
        return float(np.vdot(slack, slack)) / 2, int(correct.sum())
