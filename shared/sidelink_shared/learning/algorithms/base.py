"""The interface of a client algorithm: what a device does in a round, and what the server adds to averaging."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from numpy.typing import NDArray

from sidelink_shared.learning.models.base import Vector

Arrays = dict[str, NDArray[Any]]


@dataclass(slots=True)
class LocalRound:
    """One device's round. Vectors hold the trained weights only, without any running statistics."""

    round: int
    start: Vector  # the global weights
    samples: int
    learning_rate: float  # in this round, after any decay
    config: Mapping[str, Any] = field(default_factory=dict)  # the strategy's settings for this device
    received: Arrays = field(default_factory=dict)  # what `broadcast` gave
    state: Arrays = field(default_factory=dict)  # the device's own. It is kept only if the server uses the reply
    #: Set after the steps: how far they would have moved the weights, in rates, under a constant gradient of 1.
    #: For plain SGD that is their number. It is FedNova's ||a||_1.
    effective_steps: float = 0.0


@dataclass(slots=True)
class Update:
    """One device's reply, as the server has decoded it."""

    device: str
    weights: Vector  # trained ones
    samples: int
    effective_steps: float
    loss: float
    extras: Arrays  # what `finish` gave
    statistics: Vector  # running statistics, which are plainly averaged
    round_time_s: float = 0.0
    staleness: int = 0  # rounds that have closed since the device got its weights


class ClientAlgorithm:
    """Plain SGD, until a subclass overrides something. Keep state only in the dicts that you are given."""

    #: The keys of a strategy's configuration that the algorithm reads. Any other is reported as ignored.
    config_keys: tuple[str, ...] = ()

    def broadcast(self, weights: Vector, state: dict[str, Any]) -> Arrays:
        """On the server: what each invited device is sent beside the weights."""
        return {}

    def gradient(self, gradient: Vector, weights: Vector, local: LocalRound) -> Vector:
        """On the device: the direction of one step, from its batch's mean gradient."""
        return gradient

    def finish(self, weights: Vector, local: LocalRound) -> Arrays:
        """On the device, after its steps: what it sends beside the weights. Vectors of their size are compressed."""
        return {}

    def combine(self, weights: Vector, updates: Sequence[Update], fleet_samples: int, state: dict[str, Any]) -> None:
        """On the server, before the strategy aggregates: replace the updates' weights, or change the state."""
