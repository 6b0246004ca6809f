"""Gradients over blocks of samples. The device and the edge share this, so both get the same bits."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sidelink_shared import seeds
from sidelink_shared.config.job import Job
from sidelink_shared.config.scenario import Scenario
from sidelink_shared.data.samples import Indices, Samples
from sidelink_shared.learning.models import prepare
from sidelink_shared.learning.models.base import Model, Vector

Picks = Mapping[int, Indices | None]  # by block: the positions of a mini-batch, or None for the whole block
Sums = tuple[NDArray[np.float64], float]  # the gradient and the loss, both summed over samples

_FILLER_SAMPLES = 1024


class Blocks:
    def __init__(self, model: Model, scenario: Scenario) -> None:
        self._model, self._scenario = model, scenario
        self.samples: dict[int, Samples] = {}
        self._batches: dict[int, Any] = {}

    def put(self, block: int, samples: Samples) -> None:
        self.samples[block] = samples
        self._batches.pop(block, None)

    def gradient(self, weights: Vector, picks: Picks) -> Sums:
        """Blocks are summed in float64, where the order of a few float32 terms leaves no trace."""
        total, loss = np.zeros(weights.size), 0.0
        for batch in self._prepared(picks):
            gradient, batch_loss = self._model.gradient(weights, batch)
            total += gradient
            loss += batch_loss
        return total, loss

    def batch(self, block: int) -> Any:
        """The whole block, laid out for the model once."""
        if block not in self._batches:
            self._batches[block] = prepare(self._model, self._scenario, self.samples[block])
        return self._batches[block]

    def _prepared(self, picks: Picks) -> Iterable[Any]:
        picked = []
        for block, positions in picks.items():
            if positions is None:
                yield self.batch(block)
            else:
                picked.append(self.samples[block][positions])
        if picked:
            yield prepare(self._model, self._scenario, Samples.join(picked))


def gradient_s_per_sample(
    model: Model, job: Job, samples: Samples | None, for_s: float, timer: Callable[[], float]
) -> float:
    """Time gradient steps for at least `for_s`. With no samples at hand, random ones of the right shape stand in."""
    rng = seeds.stream(job.scenario.seed, "weights")
    weights = model.initial_weights(rng)
    if not samples:
        x = rng.integers(0, 2, (_FILLER_SAMPLES, *job.shape.features)).astype(job.shape.dtype)
        samples = Samples(x, np.zeros(len(x), np.int64), np.arange(len(x)))
    batch_size = job.scenario.training.batch_size
    picks = {0: np.arange(batch_size) if batch_size and batch_size < len(samples) else None}
    blocks = Blocks(model, job.scenario)
    blocks.put(0, samples)
    blocks.gradient(weights, picks)
    began, done, each = timer(), 0, min(batch_size or len(samples), len(samples))
    while not done or timer() - began < for_s:
        gradient, _ = blocks.gradient(weights, picks)
        model.step(weights, (gradient / each).astype(np.float32), job.scenario.training.learning_rate)
        done += each
    return (timer() - began) / done
