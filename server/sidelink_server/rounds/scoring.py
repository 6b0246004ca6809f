"""Scoring the global weights on the test set, and noticing when training has diverged."""

import numpy as np

from sidelink_server.record.rows import Score
from sidelink_shared.data.samples import Samples
from sidelink_shared.errors import RunError
from sidelink_shared.learning.descent import Learner
from sidelink_shared.learning.models import prepare
from sidelink_shared.learning.models.base import Vector
from sidelink_shared.system import clock

_DIVERGED = 100  # times the first loss


class Scorer:
    def __init__(self, learner: Learner, test: Samples) -> None:
        self._model, self._training = learner.model, learner.scenario.training
        self._test, self._samples = prepare(learner.model, learner.scenario, test), len(test)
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
            loss, correct = self._model.score(weights, self._test)
            loss = loss / self._samples + self._model.penalty(weights)
        return Score(correct / self._samples, loss, clock.now() - began)
