"""The interface of a selection rule, which chooses the devices to invite."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from sidelink_shared.system.profile import Profile

REMEMBERED = 20  # of a device's times and losses


@dataclass(slots=True)
class History:
    """What the server has seen of a device. Lists end with the latest."""

    invitations: int = 0
    misses: int = 0  # invitations whose reply was not used
    last_round: int = 0  # in which it was last invited
    times_s: list[float] = field(default_factory=list)  # of the replies that were used, from invitation to arrival
    losses: list[float] = field(default_factory=list)  # their mean training loss
    loss_rms: float | None = None  # the root of its samples' mean squared loss, if the rule has `needs_loss_rms`


@dataclass(frozen=True, slots=True)
class Candidate:
    """A device that is online, free and holds samples."""

    name: str
    profile: Profile
    samples: int  # that it holds now, after any loans
    expected_s: float  # its round at its usual speeds, without the edge
    history: History


class SelectionRule(ABC):
    #: Whether devices should report `History.loss_rms`, which costs the host a pass over their samples.
    needs_loss_rms = False

    @abstractmethod
    def select(
        self, candidates: Sequence[Candidate], count: int, round_: int, rng: np.random.Generator, state: dict[str, Any]
    ) -> Iterable[Candidate]:
        """From one to `count` different candidates. Keep state only in `state`, as numbers, arrays, lists and dicts."""
