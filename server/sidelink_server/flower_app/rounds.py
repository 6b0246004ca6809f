"""Dividing what a user's ServerApp sends and receives into rounds, for the run folder."""

import math
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from flwr.app import Array, Message

from sidelink_server.flower_app.costs import Flight
from sidelink_server.flower_app.metrics import EVALUATE, TRAIN, Metrics
from sidelink_server.record import files
from sidelink_server.record.recorder import Finished, Recorder, Score
from sidelink_shared.errors import RunError
from sidelink_shared.system import clock
from sidelink_shared.transport import flower
from sidelink_shared.transport.orders import Report

_SUMMED = (
    *("download_s", "compute_s", "upload_s", "energy_j"),
    *("measured_s", "measured_compute_s", "bytes_down", "bytes_up"),
)


@dataclass
class _Round:
    start_s: float
    began: float
    group: str = ""
    in_flight_s: float = 0.0  # real time during which a message was out
    reports: dict[str, Report] = field(default_factory=dict)
    errors: dict[str, str] = field(default_factory=dict)  # of training, by device


class Rounds:
    """`lock` guards this, the recorder and the grid's books. `check` is called as each round ends, and may raise."""

    def __init__(self, recorder: Recorder, names: Mapping[int, str], check: Callable[[], None]) -> None:
        self._recorder, self._names, self._check = recorder, names, check
        self.lock = threading.RLock()
        self.number, self.now_s = 0, 0.0
        self.metrics = Metrics()
        self.samples = dict.fromkeys(names.values(), 0)  # as each device last stated them
        self.evaluated: dict[str, Array] | None = None  # the arrays that every device was sent since the last training
        self.failure: RunError | None = None
        self._open = _Round(0.0, clock.now())
        self._out, self._out_since = 0, 0.0
        self._answered, self._last_error = False, ""
        self._table = files.Table(recorder.folder / "metrics.csv", ("round", "metric", "value"))

    def advance(self, messages: list[Message]) -> None:
        """New messages are about to leave. Start a round if they are its first."""
        message = messages[0]
        group, trains = message.metadata.group_id, _category(message) == TRAIN
        labels = {group, *(str(record.get("server-round")) for record in message.content.config_records.values())}
        goes_on = group == self._open.group == str(self.number)
        if str(self.number + 1) in labels or (trains and not goes_on):
            self._end_round()
            self._recorder.round = self.number = self.number + 1
            self._open.group = group
        if _category(message) == EVALUATE:
            self.evaluated = _arrays(message)

    def sent(self, flight: Flight) -> None:
        category = _category(flight.message)
        if category == TRAIN or (category == EVALUATE and not _same(self.evaluated, _arrays(flight.message))):
            self.evaluated = None
        if not self._out:
            self._out_since = max(flight.wave.sent_at, self._out_since)
        self._out += 1

    def collect(self, flight: Flight, ended_at: float) -> None:
        """The ServerApp is about to learn how a message ended."""
        assert flight.reply
        name, category, reply = self._names[flight.node], _category(flight.message), flight.reply
        with self.lock:
            self._count_in_flight()
            self._out -= 1
            self.now_s = max(self.now_s, flight.due_s)
            flight.wave.collected += 1
            if not flight.report and reply.error.code == flower.NODE_UNAVAILABLE:
                return
            report = flight.report or Report(status="rejected", samples=0)
            if flight.stuck:
                self._recorder.event("no_reply", name, "its ClientApp is stuck, or this host is too busy to run it")
            elif report.status == "rejected":
                self._note_error(name, flight)
            elif report.status == "trained":
                self._answered = True
                examples = self.metrics.add_reply(category, reply.content)
                if category == TRAIN and examples is not None:
                    self.samples[name] = examples
            self._add(name, report.model_copy(update={"measured_s": ended_at - flight.wave.sent_at}), category)

    def evaluated_on_server(self, figures: Mapping[str, Any]) -> None:
        with self.lock:
            self.metrics.add_server(figures)

    @property
    def hint(self) -> str:
        """For a ServerApp that fails, which it may do because it did not expect an error reply."""
        return f"\nThe last error of a ClientApp: {self._last_error}" if self._last_error else ""

    def finish(self) -> None:
        self._end_round()
        if self._last_error and not self._answered:
            raise RunError(f"the ClientApp never answered without an error; {self._last_error}")

    def _add(self, name: str, report: Report, category: str) -> None:
        """A device's row sums its messages of the round. Its status is that of its training."""
        earlier = self._open.reports.get(name) or Report(status="idle", samples=0)
        status = report.status if category == TRAIN or report.status == "absent" else earlier.status
        sums = {key: getattr(earlier, key) + getattr(report, key) for key in _SUMMED}
        self._open.reports[name] = Report(status=status, samples=self.samples[name], **sums)

    def _note_error(self, name: str, flight: Flight) -> None:
        assert flight.reply
        kind, reason = flight.message.metadata.message_type, flight.reply.error.reason
        self._recorder.event("client_error", name, f"its ClientApp failed on a {kind} message: {reason}")
        self._last_error = f"{name}: {reason} (see the logs in {self._recorder.folder / 'logs'})"
        if _category(flight.message) == TRAIN:
            self._open.errors[name] = self._last_error

    def _count_in_flight(self) -> None:
        if self._out:
            now = clock.now()
            self._open.in_flight_s += now - self._out_since
            self._out_since = now

    def _end_round(self) -> None:
        self._count_in_flight()
        ended, self._open = self._open, _Round(self.now_s, clock.now())
        means, figures = self.metrics.end_round()
        self._table.append({"round": self.number, "metric": name, "value": value} for name, value in means.items())
        for figure in [figure for figure, value in figures.items() if math.isnan(value)]:
            self._recorder.event("not_finite", None, f"the app's {self.metrics.chosen[figure]} is NaN or infinite")
            del figures[figure]
        reports = {
            name: ended.reports.get(name) or Report(status="idle", samples=n) for name, n in self.samples.items()
        }
        trained = sum(report.status == "trained" for report in reports.values())
        server_s = max(0.0, self._open.began - ended.began - ended.in_flight_s)
        done = Finished(
            round=self.number,
            reports=reports,
            modelled_s=self.now_s - ended.start_s,
            measured_s=ended.in_flight_s,
            score=Score(figures.get("accuracy"), figures.get("loss"), server_s),
            train_loss=figures.get("train_loss"),
            averaged=trained,
        )
        self._recorder.add_round(done)
        self._check()
        if not trained and len(ended.errors) >= min(2, len(self._names)):
            cause = ended.errors[min(ended.errors)]
            self.failure = RunError(
                f"the ClientApp failed on every device that trained in round {self.number}; {cause}"
            )
            raise self.failure


def _category(message: Message) -> str:
    return message.metadata.message_type.partition(".")[0]


def _arrays(message: Message) -> dict[str, Array] | None:
    records = list(message.content.array_records.values())
    return dict(records[0]) if len(records) == 1 else None


def _same(one: dict[str, Array] | None, other: dict[str, Array] | None) -> bool:
    if one is None or other is None:
        return False
    return one.keys() == other.keys() and all(one[key].data == other[key].data for key in one)
