"""Exchanging messages on Flower's own Grid, whose `send_and_receive` looks for replies only every three seconds."""

import itertools
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from flwr.app import Error, Message, MessageType, RecordDict
from flwr.serverapp import Grid

from sidelink_shared.system import clock
from sidelink_shared.transport import flower
from sidelink_shared.transport.flower_replies import stoppable

_PULL_EVERY_S = 0.1
_LIST_EVERY_S = 1.0
_FIRST_PING_S = 30.0


@dataclass
class _Request:
    ticket: str
    message: Message
    sent_at: float = 0.0
    ping_after_s: float = field(default_factory=lambda: _FIRST_PING_S)
    overtaken: bool = False

    @property
    def node(self) -> int:
        return self.message.metadata.dst_node_id

    @property
    def trains(self) -> bool:
        return self.message.metadata.message_type == MessageType.TRAIN


class Polling:
    """One reply for each message, from the node that it was sent to. A slow node is waited for, however long.

    The SuperLink answers for no node. It stops listing one that is offline, but not one that restarted and so forgot
    its message. A SuperNode takes messages in order, so one that answers a later ping first will never answer.

    A node's next message waits here until it has answered the last. So a straggler that is invited in round after
    round builds up no backlog: it gets only the newest invitation.
    """

    def __init__(self, grid: Grid, pull: Callable[[list[str]], Iterable[Message]]) -> None:
        self._grid, self._pull_replies, self._tickets = grid, pull, itertools.count()
        self._held: list[_Request] = []
        self._waiting: dict[str, _Request] = {}  # by the SuperLink's id
        self._pings: dict[str, _Request] = {}  # the request that each asks after
        self._replies: dict[str, Message] = {}
        self._listed_at = clock.now()

    @stoppable()
    def get_node_ids(self) -> Iterable[int]:
        return self._grid.get_node_ids()

    @stoppable()
    def push_messages(self, messages: Iterable[Message]) -> list[str]:
        requests = [_Request(str(next(self._tickets)), message) for message in messages]
        invited = {request.node for request in requests if request.trains}
        for request in self._held:
            if request.trains and request.node in invited:
                self._fail(request, "a later round's invitation replaced this one")
        self._held = [request for request in self._held if request.ticket not in self._replies] + requests
        self._push()
        return [request.ticket for request in requests]

    @stoppable()
    def take_replies(self, timeout_s: float) -> dict[str, Message]:
        while (self._waiting or self._held) and not self._replies:
            time.sleep(_PULL_EVERY_S)
            self._pull()
            self._push()
            self._ping()
        replies, self._replies = self._replies, {}
        return replies

    def _push(self) -> None:
        busy = {request.node for request in self._waiting.values()}
        firsts = {request.node: request for request in reversed(self._held) if request.node not in busy}
        self._held = [request for request in self._held if firsts.get(request.node) is not request]
        ids = self._grid.push_messages([request.message for request in firsts.values()]) if firsts else ()
        for key, request in itertools.zip_longest(ids, firsts.values()):
            if key:
                self._waiting[key], request.sent_at = request, clock.now()
            else:
                self._fail(request, "its SuperNode is not connected")

    def _pull(self) -> None:
        offline = self._offline()  # first, so that a node's last reply still counts
        pulled = self._pull_replies([*self._waiting, *self._pings])
        arrived = {reply.metadata.reply_to_message_id: reply for reply in pulled}
        for key, request in list(self._waiting.items()):
            if key in arrived and arrived[key].metadata.src_node_id == request.node:
                self._replies[self._waiting.pop(key).ticket] = arrived[key]
            elif request.node in offline:
                self._fail(self._waiting.pop(key), "its SuperNode ended or stopped answering heartbeats")
            elif request.overtaken:
                self._fail(self._waiting.pop(key), "its SuperNode restarted, or never received the order")
        for key in arrived.keys() & self._pings.keys():
            self._pings.pop(key).overtaken = True

    def _offline(self) -> set[int]:
        if clock.now() - self._listed_at < _LIST_EVERY_S:
            return set()
        self._listed_at = clock.now()
        return {request.node for request in self._waiting.values()}.difference(self.get_node_ids())

    def _ping(self) -> None:
        due = [request for request in self._waiting.values() if clock.now() - request.sent_at > request.ping_after_s]
        pings = [Message(RecordDict(), request.node, "query.ping") for request in due]
        for key, request in zip(self._grid.push_messages(pings) if pings else (), due, strict=False):
            request.ping_after_s *= 2
            if key:
                self._pings[key] = request

    def _fail(self, request: _Request, reason: str) -> None:
        self._replies[request.ticket] = Message(Error(flower.NODE_UNAVAILABLE, reason), reply_to=request.message)
