"""Uniform sampling without replacement, as in FedAvg (McMahan et al. 2017)."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from sidelink_server.rounds.selection.base import Candidate, SelectionRule


class Uniform(SelectionRule):
    def select(
        self, candidates: Sequence[Candidate], count: int, round_: int, rng: np.random.Generator, state: dict[str, Any]
    ) -> list[Candidate]:
        return [candidates[n] for n in rng.choice(len(candidates), count, replace=False).tolist()]
