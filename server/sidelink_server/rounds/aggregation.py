"""From a round's updates to new weights. `FlowerStrategy` is the other aggregator: any of Flower's strategies."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np

from sidelink_shared.config.scenario import Scenario
from sidelink_shared.errors import InputError
from sidelink_shared.learning.algorithms.base import Update
from sidelink_shared.learning.models.base import Vector
lazy from sidelink_server.rounds.flower_strategy import FlowerStrategy  # Flower is slow to import


@dataclass(frozen=True)
class Instruction:
    """What a device is told to train from. Here and below, weights are the trained ones alone."""

    weights: Vector
    config: Mapping[str, Any] = field(default_factory=dict)


class Aggregator(Protocol):
    #: How many devices to offer it, if that is not the scenario's cohort.
    cohort: int | None
    #: Whether it has so far left the choice of devices to the selection rule.
    takes_all: bool

    def configure(self, round_: int, weights: Vector, offered: list[str]) -> dict[str, Instruction]:
        """For each offered device that it wants."""

    def configure_all(self, round_: int, weights: Vector) -> Instruction:
        """For whichever devices start in this round."""

    def aggregate(self, round_: int, updates: Sequence[Update], failures: Mapping[str, str]) -> Vector | None:
        """None leaves the weights as they are. `failures` has the status of each device whose reply is lacking."""

    def state(self) -> dict[str, Any]:
        """Plain data."""

    def restore(self, state: dict[str, Any], size: int) -> None:
        """`size` counts all the weights, with any running statistics."""


class Average:
    """FedAvg (McMahan et al. 2017), which needs neither Flower's import nor a message for each reply."""

    cohort: int | None = None
    takes_all = True

    def configure(self, round_: int, weights: Vector, offered: list[str]) -> dict[str, Instruction]:
        return dict.fromkeys(offered, Instruction(weights))

    def configure_all(self, round_: int, weights: Vector) -> Instruction:
        return Instruction(weights)

    def aggregate(self, round_: int, updates: Sequence[Update], failures: Mapping[str, str]) -> Vector | None:
        return mean_by_samples([update.weights for update in updates], updates)

    def state(self) -> dict[str, Any]:
        return {}

    def restore(self, state: dict[str, Any], size: int) -> None:
        """It has no state."""


def mean_by_samples(vectors: Sequence[Vector], updates: Sequence[Update]) -> Vector:
    samples, total = sum([update.samples for update in updates]), np.zeros_like(vectors[0])
    for vector, update in zip(vectors, updates, strict=True) if total.size else ():
        total += vector * (update.samples / samples)
    return total


def build_aggregator(scenario: Scenario, statistics: int, nodes: Callable[[], Mapping[str, int]]) -> Aggregator:
    """`nodes` gives the node id of each device that is present."""
    strategy = scenario.strategy
    fraction = strategy.options.get("fraction_train", 1)
    if isinstance(fraction, str) or not 0 < fraction <= 1:
        raise InputError(f"strategy.options.fraction_train: should be above 0 and at most 1, not {fraction!r}")
    if strategy.name.lower() == "fedavg" and strategy.options.keys() <= {"fraction_train"}:
        return Average()
    return FlowerStrategy(scenario, statistics, nodes)
