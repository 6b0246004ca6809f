"""Scoring the global weights on the test set, and noticing when training has diverged."""

from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from typing import Any

import numpy as np

from sidelink_server.record.rows import Score
from sidelink_shared.data.samples import Samples
from sidelink_shared.errors import RunError
from sidelink_shared.learning.descent import Learner
from sidelink_shared.learning.models import prepare
from sidelink_shared.learning.models.base import Vector
from sidelink_shared.system import clock

_DIVERGED = 100  # times the first loss
_HALVED_FROM_VALUES = 1_000_000


class Scorer:
    def __init__(self, learner: Learner, test: Samples, threads: Executor | None) -> None:
        self._model, self._training = learner.model, learner.scenario.training
        self._threads, self._samples = threads, len(test)
        # The parts are the same with or without threads, and so are the sums. Samples of one label share more zeros.
        parts = np.array_split(np.argsort(test.labels, kind="stable"), 1 + (test.x.size >= _HALVED_FROM_VALUES))
        self._parts = self._on_parts(lambda part: prepare(learner.model, learner.scenario, test[part]), parts)
        self.first = self._score(learner.initial_weights)

    def score(self, round_: int, weights: Vector) -> Score:
        """Empty in a round that `training.score_every` skips. The last round is never skipped."""
        if round_ % self._training.score_every and round_ < self._training.rounds:
            if not np.isfinite(weights).all():
                raise self.diverged(round_, "the weights became NaN or infinite")
            return Score()
        score = self._score(weights)
        assert score.loss is not None and self.first.loss is not None
        if not score.loss <= _DIVERGED * max(1.0, self.first.loss):
            raise self.diverged(round_, f"the test loss went from {self.first.loss:.3g} to {score.loss:.3g}")
        return score

    def diverged(self, round_: int, sign: str) -> RunError:
        rate = self._training.learning_rate
        return RunError(f"training diverged in round {round_}: {sign}; lower training.learning_rate (now {rate:g})")

    def _score(self, weights: Vector) -> Score:
        began = clock.now()
        with np.errstate(all="ignore"):
            scores = self._on_parts(lambda part: self._model.score(weights, part), self._parts)
            loss = sum(loss for loss, _ in scores) / self._samples + self._model.penalty(weights)
        return Score(sum(correct for _, correct in scores) / self._samples, loss, clock.now() - began)

    def _on_parts(self, work: Callable[[Any], Any], parts: Sequence[Any]) -> list[Any]:
        if not self._threads:
            return list(map(work, parts))
        others = self._threads.map(np.errstate(all="ignore")(work), parts[1:])
        return [work(parts[0]), *others]
