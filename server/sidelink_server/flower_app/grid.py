"""The Grid that a user's ServerApp is given. It holds each reply until its modelled time."""

import itertools
import math
import threading
from collections.abc import Iterable
from typing import Any

from flwr.app import Error, Message
from flwr.serverapp import Grid

from sidelink_server.flower_app.costs import Costs, Flight, Wave
from sidelink_server.flower_app.rounds import Rounds
from sidelink_server.flower_app.watch import Watch
from sidelink_shared.config.scenario import Scenario
from sidelink_shared.system import clock
from sidelink_shared.transport import flower
from sidelink_shared.transport.orders import Report
from sidelink_shared.transport.timing import Timing

_FIRST_UNSENT_ID = 1 << 62  # for messages to absent devices, clear of the ids that the inner grid gives


class FleetGrid(Grid):
    """Modelled time moves on only when the ServerApp is given a reply. Any thread may call."""

    def __init__(self, inner: Grid, scenario: Scenario, costs: Costs, rounds: Rounds, watch: Watch) -> None:
        self._inner, self._runtime = inner, scenario.runtime
        self._costs, self._rounds, self._watch = costs, rounds, watch
        self._wave: Wave | None = None
        self._pushed: dict[str, Flight] = {}
        self._unsent_ids = itertools.count(_FIRST_UNSENT_ID)
        # The most real time that a modelled second of CPU work takes: every device on one core of this host.
        assert scenario.app
        fleet_flops_per_s = sum(spec.flops_per_s for spec in costs.specs.values())
        self._stretch = max(1.0, fleet_flops_per_s / scenario.app.host_flops_per_s)

    def set_run(self, run: flower.Run) -> None:
        self._inner.set_run(run)

    @property
    def run(self) -> flower.Run:
        return self._inner.run

    def create_message(self, *args: Any, **kwargs: Any) -> Message:
        return self._inner.create_message(*args, **kwargs)

    def get_node_ids(self) -> list[int]:
        self._watch.counted_nodes()
        return list(self._inner.get_node_ids())

    def send_and_receive(self, messages: Iterable[Message], *, timeout: float | None = None) -> list[Message]:
        """`timeout` is in modelled seconds. The real wait is longer, and ends only for a device that is stuck."""
        flights = self._launch(list(messages), math.inf if timeout is None else timeout)
        if not flights:
            return []
        patience_s = max(flight.limit_s for flight in flights) * self._stretch + self._runtime.heartbeat_timeout_s
        sent = [flight for flight in flights if not flight.absent]
        replies = self._inner.send_and_receive(
            [flight.message for flight in sent], timeout=min(patience_s, threading.TIMEOUT_MAX)
        )
        by_id = {reply.metadata.reply_to_message_id: reply for reply in replies}
        for flight in sent:
            self._land(flight, by_id.get(flight.message.metadata.message_id))
        ended = []
        for flight in sorted(flights, key=lambda flight: flight.took_s):
            clock.Pacer(self._runtime, flight.wave.sent_at).wait_until(flight.took_s)
            ended.append((flight, clock.now()))
        for flight, ended_at in ended:
            self._rounds.collect(flight, ended_at)
        return [flight.reply for flight in flights if flight.reply and not _missed(flight)]

    def push_messages(self, messages: Iterable[Message]) -> list[str]:
        flights = self._launch(list(messages), math.inf)
        self._inner.push_messages([flight.message for flight in flights if not flight.absent])
        pushed = {flight.message.metadata.message_id: flight for flight in flights}
        with self._rounds.lock:
            self._pushed |= pushed
        return list(pushed)

    def pull_messages(self, message_ids: Iterable[str]) -> list[Message]:
        """Replies come in the order of their modelled times."""
        self._watch.exchanged()
        with self._rounds.lock:
            asked = {key: self._pushed[key] for key in message_ids if key in self._pushed}
            for reply in self._inner.pull_messages(list(asked)):
                self._land(asked[reply.metadata.reply_to_message_id], reply)
            due = sorted(self._due(asked), key=lambda key: asked[key].due_s)
            for key in due:
                self._rounds.collect(self._pushed.pop(key), clock.now())
            return [outcome for key in due if (outcome := asked[key].reply)]

    def _due(self, asked: dict[str, Flight]) -> list[str]:
        landed = {key: flight for key, flight in asked.items() if flight.reply}
        if self._runtime.clock == "emulated":
            speed, now = self._runtime.speed, clock.now()
            return [key for key, flight in landed.items() if flight.wave.sent_at + flight.took_s / speed <= now]
        if not asked or len(landed) < len(asked):  # the one still at work may be the first in modelled time
            return []
        until_s = max(self._rounds.now_s, min(flight.due_s for flight in landed.values()))
        return [key for key, flight in landed.items() if flight.due_s <= until_s]

    def _launch(self, messages: list[Message], timeout_s: float) -> list[Flight]:
        if not messages:
            return []
        if strangers := {message.metadata.dst_node_id for message in messages} - self._costs.specs.keys():
            raise ValueError(f"no node has the id {min(strangers)}; grid.get_node_ids() lists them")
        self._watch.exchanged()
        with self._rounds.lock:
            if not (self._wave and self._joins(self._wave, messages)):
                self._rounds.advance(messages)
                metadata = messages[0].metadata
                self._wave = Wave(metadata.message_type, metadata.group_id, self._rounds.now_s, clock.now())
            known: dict[int, Any] = {}
            flights = []
            for message in messages:
                limit_s = max(0.0, min(timeout_s, message.metadata.ttl))
                flights.append(flight := self._costs.send(message, self._wave, self._rounds.number, limit_s, known))
                self._rounds.sent(flight)
                if flight.absent:
                    flower.seal(next(self._unsent_ids), message, b"")
                    flight.report = Report(status="absent", samples=0)
                    flight.reply = _error(flight, flower.NODE_UNAVAILABLE, "the device sits this round out")
            return flights

    def _joins(self, wave: Wave, messages: list[Message]) -> bool:
        """Whether these messages belong with those sent just before, to other nodes.

        They do if the ServerApp has had no answer in between, or if it calls each client from a thread of a pool,
        as Flower's older `Server` does.
        """
        metadata = messages[0].metadata
        if (metadata.message_type, metadata.group_id) != (wave.kind, wave.group) or metadata.dst_node_id in wave.nodes:
            return False
        if not wave.collected and wave.start_s == self._rounds.now_s:
            return True
        pooled = len(messages) == 1 and not self._watch.on_app_thread()
        return pooled and (bool(wave.group) or wave.collected < len(wave.nodes))

    def _land(self, flight: Flight, reply: Message | None) -> None:
        """Take in what came back. An error from the inner grid means that the device was lost, which costs nothing."""
        flight.reply = reply
        if reply and reply.has_error():
            return
        timing = Timing.take_from(reply.content) if reply else None
        with self._rounds.lock:
            self._costs.charge(flight, timing)
        if not timing or _missed(flight):
            flight.reply = _error(flight, flower.MESSAGE_EXPIRED, "no reply came within the message's time to live")
        elif timing.error:
            flight.reply = _error(flight, *timing.error)


def _missed(flight: Flight) -> bool:
    return flight.report is not None and flight.report.status == "missed"


def _error(flight: Flight, code: int, reason: str) -> Message:
    return Message(Error(code, reason), reply_to=flight.message)
