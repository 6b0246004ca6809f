"""The Grid that a user's ServerApp is given. It holds each reply until its modelled time."""

import hashlib
import itertools
import math
import time
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from flwr.app import Message, RecordDict

from sidelink_server.flower_app.costs import Costs
from sidelink_server.flower_app.exchange import Exchange, Wave
from sidelink_server.flower_app.fleet import Fleet
from sidelink_server.flower_app.presence import Presence, on_app_thread
from sidelink_server.flower_app.rounds import Rounds
from sidelink_server.rounds.fleet_world import FleetWorld
from sidelink_server.rounds.flight import Flight, Member
from sidelink_server.transport.grid import LocalGrid
from sidelink_shared.config.scenario import Runtime
from sidelink_shared.system import clock
from sidelink_shared.system.invitation import Invitation
from sidelink_shared.transport import flower, flower_records
from sidelink_shared.transport.app_orders import Deliver, packed

_LONGEST_TTL_S = 1e9
_POOL_S = 0.05  # for the other threads of an app's own pool to send theirs


class FleetGrid(LocalGrid):
    """Modelled time moves on when the ServerApp is given a reply, or waits for a node. Any thread may call."""

    def __init__(
        self, runtime: Runtime, fleet: Fleet, world: FleetWorld, costs: Costs, rounds: Rounds, presence: Presence
    ) -> None:
        super().__init__()
        self._runtime, self._fleet, self._world = runtime, fleet, world
        self._costs, self._rounds, self._presence = costs, rounds, presence
        self._wave: Wave | None = None
        self._announced: set[int] = set()
        self._pushed: dict[str, Exchange] = {}
        self._ids, self._sent = itertools.count(1), Counter[int]()

    def get_node_ids(self) -> list[int]:
        return self._presence.node_ids()

    def announce(self, nodes: Iterable[int]) -> None:
        """The next wave goes to these nodes, though from a thread for each."""
        self._wave, self._announced = None, {node - flower.FIRST_NODE_ID for node in nodes}

    def send_and_receive(self, messages: Iterable[Message], *, timeout: float | None = None) -> list[Message]:
        """`timeout` is in modelled seconds. The real wait is longer, and ends only for a device that is stuck."""
        exchanges = self._launch(list(messages), math.inf if timeout is None else timeout)
        if len(exchanges) == 1 and not (on_app_thread() or exchanges[0].wave.announced):
            time.sleep(_POOL_S)
        with self._fleet.lock:
            for exchange in exchanges:
                while exchange.awaited:
                    self._fleet.lock.wait()
            while not self._all_priced(exchanges):
                self._fleet.lock.wait()
        ended_at = {}
        for exchange in sorted(exchanges, key=lambda exchange: exchange.due_s):
            clock.Pacer(self._runtime, exchange.wave.sent_at).wait_until(exchange.due_s - exchange.wave.start_s)
            ended_at[exchange] = clock.now()
        with self._fleet.lock:
            outcomes = {exchange: self._rounds.collect(exchange, at) for exchange, at in ended_at.items()}
        return [outcomes[exchange] for exchange in exchanges if not exchange.timed_out]

    def push_messages(self, messages: Iterable[Message]) -> list[str]:
        pushed = {str(exchange.order.id): exchange for exchange in self._launch(list(messages), math.inf)}
        with self._fleet.lock:
            self._pushed |= pushed
        return list(pushed)

    def _pull(self, ids: Iterable[str] | None) -> list[Message]:
        """Replies come in the order of their modelled times."""
        self._presence.exchanged()
        with self._fleet.lock:
            keys = self._pushed if ids is None else dict.fromkeys(ids)
            asked = [self._pushed[key] for key in keys if key in self._pushed]
            for exchange in asked:
                exchange.asked_in = self._rounds.number
            due = sorted(self._due(asked), key=lambda exchange: (exchange.due_s, exchange.order.id))
            return [self._rounds.collect(self._pushed.pop(str(exchange.order.id)), clock.now()) for exchange in due]

    def _all_priced(self, exchanges: list[Exchange]) -> bool:
        self._costs.price()
        return all(exchange.priced for exchange in exchanges)

    def _due(self, asked: list[Exchange]) -> list[Exchange]:
        known = self._all_priced(asked) and bool(asked)
        if self._runtime.clock == "emulated":
            speed, now = self._runtime.speed, clock.now()
            reached_s = {each: each.wave.start_s + (now - each.wave.sent_at) * speed for each in asked}
            due = [exchange for exchange in asked if exchange.priced and exchange.due_s <= reached_s[exchange]]
            if known and not due:  # the app may stop waiting by its own clock
                self._rounds.reach(min(reached_s.values()))
            return due
        if not known:  # the one still at work may be the first in modelled time
            self._fleet.lock.wait(0.001)
            return []
        until_s = max(self._rounds.now_s, min(exchange.due_s for exchange in asked))
        return [exchange for exchange in asked if exchange.due_s <= until_s]

    def _launch(self, messages: list[Message], timeout_s: float) -> list[Exchange]:
        if not messages:
            return []
        self._presence.exchanged()
        with self._fleet.lock:
            indexes = {message.metadata.dst_node_id - flower.FIRST_NODE_ID for message in messages}
            if strangers := indexes - {intro.profile.index for intro in self._fleet.membership.known.values()}:
                node = flower.FIRST_NODE_ID + min(strangers)
                raise ValueError(f"no node has the id {node}; grid.get_node_ids() lists them")
            if not (self._wave and self._joins(self._wave, messages, indexes)):
                self._wave = self._new_wave(messages, indexes)
            self._wave.addressed |= indexes
            self._wave.shares, encoder = None, _Encoder()
            mail = [self._exchange(message, self._wave, timeout_s, encoder) for message in messages]
            self._fleet.send([pair for pair in mail if pair[0].flight.status == "working"])
            return [exchange for exchange, _ in mail]

    def _joins(self, wave: Wave, messages: list[Message], indexes: set[int]) -> bool:
        """Whether these messages belong with those sent just before, to other nodes.

        They do if the ServerApp has had no answer in between, or if it calls each client from a thread of a pool,
        as Flower's older `Server` does.
        """
        metadata = messages[0].metadata
        if (metadata.message_type, metadata.group_id) != (wave.kind, wave.group) or indexes & wave.addressed:
            return False
        if not wave.collected and wave.start_s == self._rounds.now_s:
            return True
        pooled = len(messages) == 1 and not on_app_thread()
        return pooled and (bool(wave.group) or wave.collected < len(wave.addressed))

    def _new_wave(self, messages: list[Message], indexes: set[int]) -> Wave:
        metadata, now_s, world = messages[0].metadata, self._rounds.now_s, self._world
        at_work, announced, self._announced = self._costs.at_work(now_s), self._announced, set()
        self._rounds.advance(messages[0], indexes | announced)
        online, until_s = world.online(now_s).copy(), world.until_s.copy()
        kind, group, number = metadata.message_type, metadata.group_id, self._rounds.number
        return Wave(kind, group, number, now_s, clock.now(), online, until_s, at_work, announced)

    def _exchange(self, message: Message, wave: Wave, timeout_s: float, encoder: _Encoder) -> tuple[Exchange, Deliver]:
        metadata, index = message.metadata, message.metadata.dst_node_id - flower.FIRST_NODE_ID
        ttl_s, name = min(metadata.ttl, _LONGEST_TTL_S), self._world.specs[index].name
        order = Deliver(
            id=next(self._ids),
            type=metadata.message_type,
            group=metadata.group_id,
            ttl_s=ttl_s,
            limit_s=max(0.0, min(timeout_s, ttl_s)),
            number=self._sent[index],
        )
        flower.set_id(message, str(order.id))
        self._sent[index] += 1
        member = Member(self._fleet.membership.known[name].profile, 0)
        flight = Flight(name, member, Invitation(wave.round, wave.start_s, 0, 0.0), 0.0)
        exchange, arrays = Exchange(order, index, wave, flight, 0), {}
        if wave.online[index]:
            arrays = encoder.queue(exchange, message.content)
        if not wave.online[index] or (wave.round and self._world.device(index).absent(wave.round)):
            flight.status = "absent"
        self._costs.add(exchange)
        self._rounds.sent(exchange, message)
        return exchange, order.model_copy(update={"arrays": arrays})


@dataclass
class _Encoder:
    """For the messages of one call, which mostly hold the very same records."""

    records: dict[tuple[str, int], tuple[bytes, int]] = field(default_factory=dict)  # each one's digest and size
    contents: dict[object, dict[str, Any]] = field(default_factory=dict)

    def queue(self, exchange: Exchange, content: RecordDict) -> dict[str, Any]:
        """Add the records that the wave has not sent yet to its broadcast, and return the content, packed."""
        wave, records = exchange.wave, {(name, id(record)): record for name, record in content.items()}
        for key, record in records.items():
            if key not in self.records:
                data = flower_records.encode(RecordDict({key[0]: record}))
                self.records[key] = hashlib.sha256(data).digest(), len(data)
            digest, size = self.records[key]
            if digest not in wave.ends:
                wave.ends[digest] = wave.sent_bytes = wave.sent_bytes + size
            exchange.flight.bytes_down += size
            exchange.queued_bytes = max(exchange.queued_bytes, wave.ends[digest])
        if (keys := tuple(records)) not in self.contents:
            self.contents[keys] = packed(content)
        return self.contents[keys]
