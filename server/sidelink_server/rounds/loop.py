"""One round of training: send the weights, vet the replies, average them and score the result."""

import math
from typing import Any

import numpy as np
from flwr.app import Message

from sidelink_server.record.recorder import Finished, Recorder, Score
from sidelink_server.rounds import strategy
from sidelink_server.rounds.membership import Membership
from sidelink_shared import seeds
from sidelink_shared.config.job import Job
from sidelink_shared.data.samples import Samples
from sidelink_shared.errors import RunError
from sidelink_shared.learning.models import build_model, prepare
from sidelink_shared.learning.models.base import Vector
from sidelink_shared.system import clock
from sidelink_shared.transport.orders import Report, Train

_DIVERGED = 100  # times the first loss


class Training:
    def __init__(self, job: Job, test: Samples, membership: Membership, recorder: Recorder) -> None:
        self._scenario, self._membership, self._recorder = job.scenario, membership, recorder
        self._model = build_model(job.scenario, job.shape)
        self._test, self._test_samples = prepare(self._model, job.scenario, test), len(test)
        self.strategy = strategy.build_strategy(job.scenario)
        self.weights = self._model.initial_weights(seeds.stream(job.scenario.seed, "weights"))
        self.first_score = self._score(self.weights)

    def run_round(self, round_: int, epoch: int, start_s: float, devices: list[str]) -> Finished | None:
        """None if every device asked was lost, so that the round must be held again."""
        membership, began, sent_at = self._membership, clock.now(), self._membership.sent_at()
        nodes = [membership.nodes[name] for name in devices]
        messages = strategy.configure(self.strategy, self._scenario.seed, round_, self.weights, nodes)
        order = Train(epoch=epoch, round=round_, start_s=start_s, sent_at=sent_at).record()
        for content in {id(message.content): message.content for message in messages}.values():
            content["sidelink"] = order
        replies = membership.exchange(messages)
        if not (reports := membership.read(replies, Report)):
            return None
        membership.reset_failures(reports)
        losses = self._vet(replies, reports)
        weights = strategy.aggregate(self.strategy, round_, [replies[name] for name in losses]) if losses else None
        measured_s = clock.now() - began

        if weights is None and losses:
            self._recorder.event("not_aggregated", None, f"the strategy made no new weights of {len(losses)} replies")
        weights = self.weights if weights is None else weights
        score = self._score(weights)
        assert score.loss is not None and self.first_score.loss is not None
        if not score.loss <= _DIVERGED * max(1.0, self.first_score.loss):
            raise self._diverged(f"the test loss went from {self.first_score.loss:.3g} to {score.loss:.3g}")
        self.weights = weights
        samples = sum(reports[name].samples for name in losses)
        summed_loss = sum(reports[name].samples * loss for name, loss in losses.items())
        return Finished(
            round=round_,
            reports=reports,
            modelled_s=max(report.modelled_s for report in reports.values()),
            measured_s=measured_s,
            score=score,
            train_loss=summed_loss / samples if samples else None,
            averaged=len(losses),
        )

    def _vet(self, replies: dict[str, Message], reports: dict[str, Report]) -> dict[str, float]:
        """The training loss of each reply that is fit to average. The others' reports are marked as rejected."""
        losses, faults = {}, {}
        for name, report in reports.items():
            content = replies[name].content
            del content["sidelink"]
            if report.status == "trained":
                try:
                    losses[name] = self._training_loss(content, report)
                except (ValueError, KeyError, TypeError, AttributeError, EOFError, FloatingPointError) as error:
                    faults[name] = error
        if faults and not losses and all(isinstance(fault, FloatingPointError) for fault in faults.values()):
            raise self._diverged("every device's weights became NaN or infinite")
        for name, fault in faults.items():
            reports[name] = reports[name].model_copy(update={"status": "rejected"})
            self._recorder.event("reply_rejected", name, f"not averaged: {fault}")
        return losses

    def _training_loss(self, content: Any, report: Report) -> float:
        weights, metrics = content["arrays"]["weights"].numpy(), content["metrics"]
        if len(content) != 2 or len(content["arrays"]) != 1 or len(metrics) != 2:
            raise ValueError("it holds records that nobody asked for")
        if weights.shape != self.weights.shape or weights.dtype != self.weights.dtype:
            raise ValueError(f"its weights are {weights.dtype} {weights.shape}, not float32 {self.weights.shape}")
        if not 0 < report.samples == metrics["num-examples"]:
            raise ValueError("its sample count is wrong")
        if not (np.isfinite(weights).all() and math.isfinite(metrics["train_loss"])):
            raise FloatingPointError("it holds NaN or infinity")
        return metrics["train_loss"]

    def _score(self, weights: Vector) -> Score:
        began = clock.now()
        with np.errstate(all="ignore"):
            loss, correct = self._model.score(weights, self._test)
            loss = loss / self._test_samples + self._model.penalty(weights)
        return Score(correct / self._test_samples, loss, clock.now() - began)

    def _diverged(self, sign: str) -> RunError:
        rate = self._scenario.training.learning_rate
        return RunError(
            f"training diverged in round {self._recorder.round}: {sign}; lower training.learning_rate (now {rate:g})"
        )
