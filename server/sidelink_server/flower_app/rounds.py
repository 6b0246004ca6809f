"""Recording what a user's ServerApp sends and receives as rounds, and keeping its modelled time."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, field
from typing import Any

from flwr.app import Array, Message, MetricRecord, RecordDict

from sidelink_server.flower_app import rows
from sidelink_server.flower_app.boundaries import Boundary
from sidelink_server.flower_app.exchange import Exchange, category
from sidelink_server.flower_app.metrics import EVALUATE, TRAIN, Metrics
from sidelink_server.record import files
from sidelink_server.record.recorder import Recorder
from sidelink_server.record.rows import DeviceRow, Finished, Score
from sidelink_shared.errors import RunError
from sidelink_shared.system import clock


@dataclass
class _Round:
    start_s: float
    began: float
    exchanges: dict[Exchange, None]  # in the order of their sending
    boundary: Boundary = field(default_factory=Boundary)
    turns: Counter[int] = field(default_factory=Counter)
    in_flight_s: float = 0.0  # real time during which the ServerApp waited for an outcome
    errors: dict[str, str] = field(default_factory=dict)  # of training, by device


class Rounds:
    def __init__(self, recorder: Recorder, names: Sequence[str], state: RecordDict) -> None:
        """`state` is that of the ServerApp's context, where a loop of the user's own may put its figures."""
        self._recorder, self._names, self._state = recorder, names, state
        self.number, self.now_s = 0, 0.0
        self.metrics = Metrics()
        self.samples: dict[str, int] = {}  # as each device last stated them
        self.evaluated: dict[str, Array] | None = None  # the arrays that every device was sent since the last training
        self.failure: RunError | None = None
        self._open = _Round(0.0, clock.now(), {})
        self._end_s = 0.0  # of the open round so far. A wait for nodes after it belongs to the next
        self._counted_until = 0.0
        self._answered, self._last_error = False, ""
        self._stated: dict[str, tuple[MetricRecord, dict[str, Any]]] = {}
        self._table = files.Table(recorder.folder / "metrics.csv", ("round", "metric", "value"))

    def advance(self, message: Message, indexes: Set[int]) -> None:
        """A wave is about to leave for these devices. Start a round if it is its first."""
        if self._open.boundary.is_crossed_by(message, self.number):
            if not self.number and self._open.boundary.counts_from_zero(message):
                self._recorder.add_round(Finished(0, self._everyone([])))
                self.number = 1
            self._end_round(indexes)
            self._recorder.round = self.number = self.number + 1
        self._open.boundary.note(message)
        if category(message.metadata.message_type) == EVALUATE:
            self.evaluated = _arrays(message)

    def sent(self, exchange: Exchange, message: Message) -> None:
        kind = exchange.category
        if kind == TRAIN or (kind == EVALUATE and not _same(self.evaluated, _arrays(message))):
            self.evaluated = None
        self._open.exchanges[exchange] = None
        exchange.flight.invitation.turn = self._open.turns[exchange.index]
        self._open.turns[exchange.index] += 1

    def reach(self, at_s: float) -> None:
        self._end_s = self.now_s = max(self.now_s, at_s)

    def collect(self, exchange: Exchange, ended_at: float) -> Message:
        """How a message ended, for the ServerApp."""
        outcome, flight, wave, now = exchange.outcome(), exchange.flight, exchange.wave, clock.now()
        self.reach(exchange.due_s)
        self._open.in_flight_s += now - max(wave.sent_at, self._counted_until, self._open.began)
        self._open.exchanges[exchange], self._counted_until = None, now
        exchange.measured_s, wave.collected = ended_at - wave.sent_at, wave.collected + 1
        if flight.status == "rejected":
            self._note_error(exchange, outcome.error.reason or "")
        elif flight.status == "trained":
            self._answered = True
            examples = self.metrics.add_reply(exchange.category, outcome.content)
            if exchange.category == TRAIN and examples is not None:
                self.samples[flight.device] = examples
        if exchange.reply:
            exchange.reply.arrays.clear()
        return outcome

    @property
    def hint(self) -> str:
        """For a ServerApp that fails, which it may do because it did not expect an error reply."""
        return f"\nThe last error of a ClientApp: {self._last_error}" if self._last_error else ""

    def finish(self) -> None:
        self._end_round(set(range(len(self._names))))
        if self._last_error and not self._answered:
            raise RunError(f"the ClientApp never answered without an error; {self._last_error}")

    def _note_error(self, exchange: Exchange, reason: str) -> None:
        name = exchange.flight.device
        self._recorder.event("client_error", name, f"its ClientApp failed on a {exchange.order.type} message: {reason}")
        self._last_error = f"{name}: {reason} (see the logs in {self._recorder.folder / 'logs'})"
        if exchange.category == TRAIN:
            self._open.errors[name] = self._last_error

    def _end_round(self, asked_anew: Set[int]) -> None:
        ended, figures, now = self._open, self._figures(), clock.now()
        span_s = (ended.start_s, self._end_s)
        done, going_on = rows.close(self.number, span_s, list(ended.exchanges), asked_anew, self.samples)
        self._open = _Round(self._end_s, now, dict.fromkeys(going_on))
        if not self.number:
            done.rows = self._everyone(done.rows)
        done.measured_s, done.train_loss = ended.in_flight_s, figures.get("train_loss")
        done.score = Score(figures.get("accuracy"), figures.get("loss"), max(0.0, now - ended.began - done.measured_s))
        self._recorder.add_round(done)
        if not done.averaged and len(ended.errors) >= min(2, len(self._names)):
            cause = ended.errors[min(ended.errors)]
            self.failure = RunError(
                f"the ClientApp failed on every device that trained in round {self.number}; {cause}"
            )
            raise self.failure

    def _everyone(self, found: Sequence[DeviceRow]) -> list[DeviceRow]:
        by_name = {row.device: row for row in found}
        return [by_name.get(name) or DeviceRow(name, "idle", 0) for name in self._names]

    def _figures(self) -> Mapping[str, float]:
        for name, record in list(self._state.metric_records.items()):
            earlier, values = self._stated.get(name, (None, {}))
            if record is not earlier or dict(record) != values:
                self._stated[name] = record, dict(record)
                self.metrics.add_server(record)
        means, figures = self.metrics.end_round()
        self._table.append({"round": self.number, "metric": name, "value": value} for name, value in means.items())
        for figure in [figure for figure, value in figures.items() if math.isnan(value)]:
            self._recorder.event("not_finite", None, f"the app's {self.metrics.chosen[figure]} is NaN or infinite")
            del figures[figure]
        return figures


def _arrays(message: Message) -> dict[str, Array] | None:
    records = list(message.content.array_records.values())
    return dict(records[0]) if len(records) == 1 else None


def _same(one: dict[str, Array] | None, other: dict[str, Array] | None) -> bool:
    if one is None or other is None:
        return False
    return one.keys() == other.keys() and all(one[key].data == other[key].data for key in one)
