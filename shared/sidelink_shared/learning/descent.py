"""A round of local training, as a device or the edge takes it."""

import contextlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sidelink_shared import seeds
from sidelink_shared.config import plugins
from sidelink_shared.config.scenario import Scenario
from sidelink_shared.data.samples import Indices, Samples, Shape
from sidelink_shared.learning.algorithms import build_algorithm
from sidelink_shared.learning.algorithms.base import ClientAlgorithm, LocalRound
from sidelink_shared.learning.models import build_model, inputs
from sidelink_shared.learning.models.base import Model, Shard, Vector

PROXIMAL_MU = "proximal-mu"  # where Flower's FedProx puts its weight

Batch = Indices | None  # positions in a shard, or all of it
#: One step's gradient and loss at some weights, both summed over its samples, and how many those are.
Gradient = Callable[[Vector], tuple[NDArray[Any], float, int]]


class Descended(NamedTuple):
    weights: Vector
    loss: float = 0.0  # summed over the first pass (Cai eq. 2)
    loss_samples: int = 0  # how many that pass reached
    effective_steps: float = 0.0


class Learner:
    """The scenario's model and client algorithm. It holds no weights and no samples, so threads may share it."""

    def __init__(self, scenario: Scenario, shape: Shape) -> None:
        self.scenario = scenario
        self.model, self.algorithm = build_model(scenario, shape), build_algorithm(scenario)
        self.initial_weights = self.model.initial_weights(seeds.stream(scenario.seed, "weights"))
        self.trained = self.initial_weights.size - self.model.statistics
        self._corrects = type(self.algorithm).gradient is not ClientAlgorithm.gradient

    def learning_rate(self, round_: int) -> float:
        training = self.scenario.training
        return training.learning_rate * training.learning_rate_decay ** (round_ - 1)

    def batches(self, samples: int, purpose: str, device: int, round_: int, turn: int) -> list[Batch]:
        """Each step's samples, over all of a round's passes."""
        training = self.scenario.training
        if (per_pass := self._per_pass(samples)) <= 1:
            return [None] * training.local_steps
        rng = seeds.for_turn(self.scenario.seed, purpose, device, round_, turn)
        size, longer = divmod(samples, per_pass)
        starts = [step * size + min(step, longer) for step in range(per_pass + 1)]
        orders = [rng.permutation(samples) for _ in range(training.local_steps)]
        return [order[starts[step] : starts[step + 1]] for order in orders for step in range(per_pass)]

    def hold(self, samples: Samples) -> Any:
        held = self.model.hold(*inputs(self.model, self.scenario, samples))
        if self._per_pass(len(samples)) == 1 and isinstance(held, Shard) and type(self.model).descend is Model.descend:
            held.keep_only_whole()
        return held

    def is_plain(self, config: Mapping[str, Any]) -> bool:
        """Whether every step is SGD and nothing else, which a model can take by itself."""
        return not (self._corrects or self.scenario.training.momentum or config.get(PROXIMAL_MU))

    def descend_plainly(self, weights: Vector, held: Any, samples: int, batches: list[Batch], round_: int) -> Descended:
        weights, losses = self.model.descend(weights, held, batches, self.learning_rate(round_))
        return self._outcome(weights, losses, samples, batches, len(batches))

    def descend(
        self, weights: Vector, steps: Iterable[Gradient], samples: int, batches: list[Batch], local: LocalRound
    ) -> Descended:
        """`steps` has a gradient for each batch, or ends early. Running statistics meet only the model's own step.

        g = the algorithm's gradient + mu (w - start)        v = momentum v + g + l2 w        w -= rate v
        """
        model, size, rate = self.model, self.trained, local.learning_rate
        momentum, mu = self.scenario.training.momentum, float(local.config.get(PROXIMAL_MU, 0))
        (velocity, pull), losses, speed, moved = np.zeros((2, size), np.float32), [], 0.0, 0.0
        for step in steps:
            gradient, loss, count = step(weights)
            mean = (gradient / count).astype(np.float32, copy=False)
            direction, trained = mean[:size], weights[:size]
            if self._corrects:
                with self.blamed():
                    direction[:] = self.algorithm.gradient(direction, trained, local)
            if mu:
                direction += np.multiply(np.subtract(trained, local.start, out=pull), mu, out=pull)
            if momentum:
                velocity *= momentum
                direction += velocity
                velocity[:] = direction + model.l2 * trained if model.l2 else direction
            weights = model.step(weights, mean, rate)
            losses.append(loss)
            speed = momentum * speed + 1 - rate * mu * moved
            moved += speed
        return self._outcome(weights, losses, samples, batches, moved)

    def gradients(self, samples: Samples, batches: list[Batch]) -> Iterator[Gradient]:
        """Of each batch of these samples."""
        model, (x, y) = self.model, inputs(self.model, self.scenario, samples)
        whole = model.prepare(x, y) if batches[0] is None else None

        def gradient(batch: Batch, weights: Vector) -> tuple[NDArray[Any], float, int]:
            if batch is None:
                return *model.gradient(weights, whole), len(y)
            return *model.gradient(weights, model.prepare(x.take(batch, 0), y[batch])), len(batch)

        return (partial(gradient, batch) for batch in batches)

    def loss_rms(self, weights: Vector, samples: Samples) -> float:
        return (self.model.squared_loss(weights, *inputs(self.model, self.scenario, samples)) / len(samples)) ** 0.5

    def _per_pass(self, samples: int) -> int:
        return -(-samples // (self.scenario.training.batch_size or samples or 1))

    def _outcome(
        self, weights: Vector, losses: list[float], samples: int, batches: list[Batch], steps: float
    ) -> Descended:
        per_pass = self._per_pass(samples)
        first_pass = batches[: min(len(losses), per_pass)]
        covered = sum([samples if batch is None else len(batch) for batch in first_pass])
        return Descended(weights, sum(losses[:per_pass]), covered, steps)

    def blamed(self) -> contextlib.AbstractContextManager[None]:
        return plugins.blamed("training.algorithm", self.scenario.training.algorithm)
