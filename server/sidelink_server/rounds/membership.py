"""The devices that are present: who joins, who is lost, and talking to those in between."""

import time
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Set

from sidelink_server.record.recorder import Recorder
from sidelink_server.transport.links import DeviceLinks, Ticket
from sidelink_shared.config.fleet import DeviceSpec
from sidelink_shared.config.scenario import Runtime
from sidelink_shared.errors import InputError, RunError
from sidelink_shared.system import clock
from sidelink_shared.transport.orders import Body, Failure, Introduce, Introduction, Order

Waiting = dict[Ticket, str]  # the device that owes each answer

_LOOK_AGAIN_S, _LOOK_AGAIN_REMOTE_S = 0.01, 0.1
_POLL_EVERY_S = 0.2  # while answers are awaited
_MOST_FAILURES = 3  # errors in a row after which a device that is still connected is no longer invited


class Membership:
    def __init__(
        self,
        links: DeviceLinks,
        specs: Iterable[DeviceSpec],
        runtime: Runtime,
        fingerprint: str,
        recorder: Recorder,
        lists_samples: bool = True,
    ) -> None:
        """The devices of a Flower project do not list their samples, and are taken to have some."""
        self.links, self._runtime, self._fingerprint, self._recorder = links, runtime, fingerprint, recorder
        self._lists_samples = lists_samples
        self._index = {spec.name: spec.index for spec in specs}
        self.known: dict[str, Introduction] = {}  # everyone who has ever joined, in the scenario's order
        self.nodes: dict[str, int] = {}  # those present, in the same order
        self.changed: set[str] = set()  # who joined or left since `take_changes`
        self._failures: Counter[int] = Counter()
        self._inbox: dict[Ticket, Body | Failure] = {}
        self._unwanted: set[Ticket] = set()
        self._settled: Set[int] | None = None  # the nodes that were connected when there was nothing left to do
        self.last_loss = ""

    def sent_at(self) -> float | None:
        """A time for devices to pace from, if they share this machine's clock."""
        return clock.now() if self.links.local else None

    def take_changes(self) -> set[str]:
        changed, self.changed = self.changed, set()
        return changed

    def gather(self, patience_s: float) -> None:
        """Wait for the whole fleet, or until nobody new has come for `patience_s`."""
        joined, since = len(self.links.nodes()), clock.now()
        while joined < len(self._index) and clock.now() - since < patience_s:
            time.sleep(_LOOK_AGAIN_S if self.links.local else _LOOK_AGAIN_REMOTE_S)
            if (count := len(self.links.nodes())) > joined:
                joined, since = count, clock.now()
        self.refresh(announce=False)
        for name in self._index.keys() - self.nodes.keys():
            self._recorder.event("device_missing", name, "it did not join in time")

    def refresh(self, announce: bool = True) -> None:
        """Notice who has left or arrived. With too few devices, give the lost ones time to return, then fail."""
        if self._settled is self.links.nodes():
            return
        runtime = self._runtime
        give_up_at = clock.now() + runtime.heartbeat_timeout_s + (runtime.restart_after_s or 0)
        while True:
            connected = self.poll()
            if new := {node for node in connected - {*self.nodes.values()} if self._failures[node] < _MOST_FAILURES}:
                self._admit(sorted(new), announce)
            able = len(self.nodes) if not self._lists_samples or any(self.known[n].rows for n in self.nodes) else 0
            if able >= runtime.min_devices:
                self._settled = connected if len(connected) == len(self.nodes) else None
                return
            if clock.now() > give_up_at or (connected and all(self._failures[n] >= _MOST_FAILURES for n in connected)):
                raise RunError(
                    f"too few devices: {able} of {len(self._index)} are left to train, and runtime.min_devices is "
                    f"{runtime.min_devices}.{self.last_loss}"
                )
            time.sleep(_LOOK_AGAIN_REMOTE_S)

    def poll(self) -> Set[int]:
        """Notice who has left, and return the nodes that are connected."""
        connected = self.links.nodes()
        for name in [name for name, node in self.nodes.items() if node not in connected]:
            self._lose(name, "its process ended or stopped answering heartbeats")
        return connected

    def ask[Answer: Body](self, orders: Mapping[str, Order], kind: type[Answer]) -> dict[str, Answer]:
        """The answers of those who gave one, in the orders' order. The others are lost."""
        waiting, answers = self.send(orders), dict[str, Body | None]()
        while waiting:
            answers.update(self.receive(waiting))
        return {name: answer for name in orders if name in self.nodes and isinstance(answer := answers[name], kind)}

    def send(self, orders: Mapping[str, Order]) -> Waiting:
        """Orders for devices that are not present are dropped."""
        names = [name for name in orders if name in self.nodes]
        tickets = self.links.send([(self.nodes[name], orders[name]) for name in names]) if names else []
        return dict(zip(tickets, names, strict=True))

    def receive(self, waiting: Waiting) -> Iterator[tuple[str, Body | None]]:
        """Wait for one or more of these answers, however slow, and strike them off. A lost device gives None."""
        for ticket, answer in self._arrivals(waiting.keys()):
            yield self._strike_off(waiting, ticket, answer)

    def take(self, waiting: Waiting) -> list[tuple[Ticket, Body | None]]:
        """The same without waiting, and by ticket."""
        self._fetch(0)
        ready = [ticket for ticket in self._inbox if ticket in waiting]
        return [(ticket, self._strike_off(waiting, ticket, self._inbox.pop(ticket))[1]) for ticket in ready]

    def abandon(self, tickets: Iterable[Ticket]) -> None:
        """Drop these answers when they come."""
        self._unwanted.update(tickets)

    def dismiss(self, name: str, reason: str) -> None:
        """Drop a device that is connected but misbehaves."""
        self._failures[self.nodes[name]] += 1
        self._lose(name, reason)

    def reset_failures(self, name: str) -> None:
        """The device has done a round's work, so its earlier errors no longer count."""
        if self._failures and name in self.nodes:
            self._failures.pop(self.nodes[name], None)

    def _arrivals(self, tickets: Set[Ticket]) -> list[tuple[Ticket, Body | Failure]]:
        while not (ready := [ticket for ticket in self._inbox if ticket in tickets]):
            if not self._fetch(_POLL_EVERY_S):
                self.poll()
        return [(ticket, self._inbox.pop(ticket)) for ticket in ready]

    def _fetch(self, timeout_s: float) -> bool:
        self._inbox |= (arrived := self.links.receive(timeout_s))
        for ticket in self._unwanted & self._inbox.keys() if self._unwanted else ():
            self._unwanted.remove(ticket)
            del self._inbox[ticket]
        return bool(arrived)

    def _strike_off(self, waiting: Waiting, ticket: Ticket, answer: Body | Failure) -> tuple[str, Body | None]:
        name = waiting.pop(ticket)
        if isinstance(answer, Failure) and name in self.nodes:
            self._lose(name, self._reason(name, self.nodes[name], answer))
        return name, None if isinstance(answer, Failure) else answer

    def _reason(self, name: str, node: int, failure: Failure) -> str:
        if failure.code == Failure.BAD_INPUT:
            raise InputError(f"{name}: {failure.reason}")
        if failure.code != Failure.UNAVAILABLE:
            self._failures[node] += 1
        return failure.reason

    def _lose(self, name: str, reason: str) -> None:
        del self.nodes[name]
        self.changed.add(name)
        self._settled, self.last_loss = None, f" The last one lost was {name}: {reason}"
        self._recorder.event("device_lost", name, f"lost: {reason}")

    def _admit(self, nodes: list[int], announce: bool) -> None:
        order = Introduce(fingerprint=self._fingerprint)
        waiting = dict(zip(self.links.send([(node, order) for node in nodes]), nodes, strict=True))
        while waiting:
            for ticket, answer in self._arrivals(waiting.keys()):
                node = waiting.pop(ticket)
                if isinstance(answer, Failure):
                    self.last_loss = f" Node {node} could not join: {self._reason(f'node {node}', node, answer)}"
                else:
                    self._join(node, answer, announce)
        self.known = dict(sorted(self.known.items(), key=lambda item: self._index[item[0]]))
        self.nodes = {name: self.nodes[name] for name in self.known if name in self.nodes}

    def _join(self, node: int, intro: Body, announce: bool) -> None:
        assert isinstance(intro, Introduction)
        name = intro.profile.name
        if self._index.get(name) != intro.profile.index or name in self.nodes:
            self._failures[node] += 1
            self._recorder.event("node_refused", None, f"node {node} is not one of the scenario's missing devices")
            return
        self.known[name], self.nodes[name] = intro, node
        self.changed.add(name)
        if announce:
            self._recorder.event("device_joined", name, "it has joined")
