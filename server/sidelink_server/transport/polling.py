"""Exchanging messages on Flower's own Grid, whose `send_and_receive` looks for replies only every three seconds."""

import itertools
import time
from collections.abc import Iterable
from dataclasses import dataclass, field

from flwr.app import Error, Message, RecordDict
from flwr.serverapp import Grid

from sidelink_shared.system import clock
from sidelink_shared.transport import flower

_PULL_EVERY_S = 0.25  # a pull that finds a reply half uploaded makes Flower sleep a second, so sooner is slower
_FIRST_PING_S = 30.0


@dataclass
class _Request:
    message: Message
    sent_at: float = field(default_factory=clock.now)
    ping_after_s: float = field(default_factory=lambda: _FIRST_PING_S)
    overtaken: bool = False


class Polling:
    """One reply for each message, from the node that it was sent to. A slow node is waited for, however long.

    The SuperLink answers for a node that is offline, but not for one that restarted and so forgot its message.
    A SuperNode takes messages in order, so one that answers a later ping first will never answer.
    """

    def __init__(self, grid: Grid) -> None:
        self._grid, self._unsent = grid, itertools.count()
        self._waiting: dict[str, _Request] = {}
        self._pings: dict[str, _Request] = {}  # the request that each asks after
        self._refused: dict[str, Message] = {}

    def get_node_ids(self) -> Iterable[int]:
        return self._grid.get_node_ids()

    def push_messages(self, messages: Iterable[Message]) -> list[str]:
        requests, ids = list(messages), []
        for key, message in itertools.zip_longest(self._grid.push_messages(requests), requests):
            ids.append(key or f"unsent-{next(self._unsent)}")
            if key:
                self._waiting[key] = _Request(message)
            else:
                self._refused[ids[-1]] = _lost(message, "its SuperNode is not connected")
        return ids

    def take_replies(self, timeout_s: float) -> dict[str, Message]:
        replies, self._refused = self._refused, {}
        while self._waiting and not replies:
            time.sleep(_PULL_EVERY_S)
            replies = self._pull()
            self._ping()
        return replies

    def _pull(self) -> dict[str, Message]:
        pulled, replies = self._grid.pull_messages([*self._waiting, *self._pings]), {}
        arrived = {reply.metadata.reply_to_message_id: reply for reply in pulled}
        for key, request in list(self._waiting.items()):
            if key in arrived:
                replies[key] = _from_its_node(arrived[key], self._waiting.pop(key).message)
            elif request.overtaken:
                reason = "its SuperNode restarted, or never received the order"
                replies[key] = _lost(self._waiting.pop(key).message, reason)
        for key in arrived.keys() & self._pings.keys():
            self._pings.pop(key).overtaken = True
        return replies

    def _ping(self) -> None:
        due = [request for request in self._waiting.values() if clock.now() - request.sent_at > request.ping_after_s]
        pings = [Message(RecordDict(), request.message.metadata.dst_node_id, "query.ping") for request in due]
        for key, request in zip(self._grid.push_messages(pings) if pings else (), due, strict=False):
            request.ping_after_s *= 2
            if key:
                self._pings[key] = request


def _from_its_node(reply: Message, request: Message) -> Message:
    """The SuperLink sends its own errors under its own id."""
    if reply.metadata.src_node_id == request.metadata.dst_node_id:
        return reply
    if reply.has_error() and reply.error.code != flower.NODE_UNAVAILABLE:
        return _lost(request, reply.error.reason or "its reply did not arrive")
    return _lost(request, "its SuperNode ended or stopped answering heartbeats")


def _lost(request: Message, reason: str) -> Message:
    return Message(Error(flower.NODE_UNAVAILABLE, reason), reply_to=request)
