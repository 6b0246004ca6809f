"""The devices that are present: who joins, who is lost, and talking to those in between."""

import contextlib
import time
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import TypeVar

from flwr.app import Message
from flwr.serverapp import Grid

from sidelink_server.record.recorder import Recorder
from sidelink_server.transport import polling
from sidelink_server.transport.grid import StreamGrid
from sidelink_shared.config import fleet
from sidelink_shared.config.job import Job
from sidelink_shared.errors import InputError, RunError
from sidelink_shared.system import clock
from sidelink_shared.transport import flower, orders
from sidelink_shared.transport.orders import Body, Introduction

Answer = TypeVar("Answer", bound=Body)

_LOOK_AGAIN_S = 0.01
_STRIKES = 3  # errors in a row after which a device that is still connected is no longer invited


class Membership:
    def __init__(self, grid: Grid, job: Job, recorder: Recorder) -> None:
        self._grid, self._job, self._recorder = grid, job, recorder
        self._index = {device.name: device.index for device in fleet.devices(job.scenario)}
        self.local = isinstance(grid, StreamGrid)
        self.known: dict[str, Introduction] = {}  # everyone who has ever joined, in the scenario's order
        self.nodes: dict[str, int] = {}  # those present, in the same order
        self.changed: set[str] = set()  # who came or went since the coordinator last looked
        self._strikes: Counter[int] = Counter()
        self._last_loss = ""

    def sent_at(self) -> float | None:
        """A time for devices to pace from, if they share this machine's clock."""
        return clock.now() if self.local else None

    def gather(self, patience_s: float) -> None:
        """Wait for the whole fleet, or until nobody new has come for `patience_s`."""
        joined, since = 0, clock.now()
        while joined < len(self._index) and clock.now() - since < patience_s:
            time.sleep(_LOOK_AGAIN_S if self.local else polling.INTERVAL_S)
            if (count := len(list(self._grid.get_node_ids()))) > joined:
                joined, since = count, clock.now()
        self.refresh(announce=False)
        for name in self._index.keys() - self.nodes.keys():
            self._recorder.event("device_missing", name, "it did not join in time")

    def refresh(self, announce: bool = True) -> None:
        """Notice who has left or arrived. With too few devices, give the lost ones time to return, then fail."""
        runtime = self._job.scenario.runtime
        give_up_at = clock.now() + runtime.heartbeat_timeout_s + (runtime.restart_after_s or 0)
        while True:
            connected = self._poll()
            invited = {node for node in connected - set(self.nodes.values()) if self._strikes[node] < _STRIKES}
            if invited:
                self._admit(sorted(invited), announce)
            able = len(self.nodes) if any(self.known[name].rows for name in self.nodes) else 0
            if able >= runtime.min_devices:
                return
            if clock.now() > give_up_at or (connected and all(self._strikes[node] >= _STRIKES for node in connected)):
                raise RunError(
                    f"too few devices: {able} of {len(self._index)} are left to train, and runtime.min_devices is "
                    f"{runtime.min_devices}.{self._last_loss}"
                )
            time.sleep(polling.INTERVAL_S)

    def ask(self, kind: str, bodies: Mapping[str, Body], answer: type[Answer]) -> dict[str, Answer]:
        """The answers of those who gave one. The others are lost."""
        return self.read(self.exchange(Message(b.content(), self.nodes[n], kind) for n, b in bodies.items()), answer)

    def exchange(self, messages: Iterable[Message]) -> dict[str, Message]:
        """Replies by device, in the scenario's order whatever order they came in."""
        replies = self._send(messages)
        for name, node in list(self.nodes.items()):
            if node in replies and replies[node].has_error():
                self._lose(name, self._reason(name, replies[node]))
        return {name: replies[node] for name, node in self.nodes.items() if node in replies}

    def read(self, replies: Mapping[str, Message], answer: type[Answer]) -> dict[str, Answer]:
        answers = {}
        for name, reply in replies.items():
            try:
                answers[name] = answer.read(reply.content)
            except (ValueError, KeyError):
                self.dismiss(name, "its reply is malformed")
        return answers

    def dismiss(self, name: str, reason: str) -> None:
        """Drop a device that is connected but misbehaves."""
        self._strikes[self.nodes[name]] += 1
        self._lose(name, reason)

    def reset_failures(self, names: Iterable[str]) -> None:
        """These devices have done a round's work, so their earlier errors are forgiven."""
        for name in names if self._strikes else ():
            self._strikes.pop(self.nodes[name], None)

    def _poll(self) -> set[int]:
        connected = set(self._grid.get_node_ids())
        for name in [name for name, node in self.nodes.items() if node not in connected]:
            self._lose(name, "its process ended or stopped answering heartbeats")
        return connected

    def _send(self, messages: Iterable[Message]) -> dict[int, Message]:
        if isinstance(self._grid, StreamGrid):
            replies = self._grid.exchange(messages, self._poll)
        else:
            replies = polling.exchange(self._grid, messages)
        return {reply.metadata.src_node_id: reply for reply in replies}

    def _reason(self, name: str, reply: Message) -> str:
        if reply.error.code == orders.BAD_INPUT:
            raise InputError(f"{name}: {reply.error.reason}")
        if reply.error.code != flower.NODE_UNAVAILABLE:
            self._strikes[reply.metadata.src_node_id] += 1
        return reply.error.reason or "it answered with an error"

    def _lose(self, name: str, reason: str) -> None:
        del self.nodes[name]
        self.changed.add(name)
        self._last_loss = f" The last one lost was {name}: {reason}"
        self._recorder.event("device_lost", name, f"lost: {reason}")

    def _admit(self, nodes: list[int], announce: bool) -> None:
        content = orders.Introduce(fingerprint=self._job.fingerprint).content()
        for node, reply in self._send(Message(content, node, orders.INTRODUCE) for node in nodes).items():
            if reply.has_error():
                self._last_loss = f" Node {node} could not join: {self._reason(f'node {node}', reply)}"
            elif intro := self._introduction(node, reply):
                name = intro.profile.name
                self.known[name], self.nodes[name] = intro, node
                self.changed.add(name)
                if announce:
                    self._recorder.event("device_joined", name, "it has joined")
        self.known = dict(sorted(self.known.items(), key=lambda item: self._index[item[0]]))
        self.nodes = {name: self.nodes[name] for name in self.known if name in self.nodes}

    def _introduction(self, node: int, reply: Message) -> Introduction | None:
        with contextlib.suppress(ValueError, KeyError):
            intro = Introduction.read(reply.content)
            if self._index[intro.profile.name] == intro.profile.index and intro.profile.name not in self.nodes:
                return intro
        self._strikes[node] += 1
        self._recorder.event("node_refused", None, f"node {node} is not one of the scenario's missing devices")
        return None
