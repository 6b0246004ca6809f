"""Exchanging messages on Flower's own Grid, whose `send_and_receive` looks for replies only every three seconds."""

import time
from collections.abc import Iterable

from flwr.app import Error, Message, RecordDict
from flwr.serverapp import Grid

from sidelink_shared.system import clock
from sidelink_shared.transport import flower

INTERVAL_S = 0.1
_PULL_EVERY_S = 0.25  # a pull that finds a reply half uploaded makes Flower sleep a second, so sooner is slower
_FIRST_PING_S = 30.0


def exchange(grid: Grid, messages: Iterable[Message]) -> list[Message]:
    """One reply for each message, from the node that it was sent to. A slow node is waited for, however long.

    The SuperLink answers for a node that is offline, but not for one that restarted and so forgot its message.
    A SuperNode takes messages in order, so one that answers a later ping first will never answer.
    """
    requests = list(messages)
    waiting = _push(grid, requests)
    taken = {request.metadata.dst_node_id for request in waiting.values()}
    replies = [_lost(r, "its SuperNode is not connected") for r in requests if r.metadata.dst_node_id not in taken]
    pings: dict[str, Message] = {}
    overtaken: set[int] = set()
    began, ping_after_s = clock.now(), _FIRST_PING_S
    while waiting:
        time.sleep(_PULL_EVERY_S)
        arrived = {reply.metadata.reply_to_message_id: reply for reply in grid.pull_messages([*waiting, *pings])}
        for key, request in list(waiting.items()):
            if key in arrived:
                replies.append(_from_its_node(arrived[key], waiting.pop(key)))
            elif request.metadata.dst_node_id in overtaken:
                replies.append(_lost(waiting.pop(key), "its SuperNode restarted, or never received the order"))
        overtaken |= {pings.pop(key).metadata.dst_node_id for key in arrived.keys() & pings.keys()}
        if waiting and clock.now() - began > ping_after_s:
            pings |= _push(
                grid, [Message(RecordDict(), r.metadata.dst_node_id, "query.ping") for r in waiting.values()]
            )
            ping_after_s *= 2
    return replies


def _push(grid: Grid, messages: list[Message]) -> dict[str, Message]:
    """The messages that the SuperLink took, by id."""
    ids = grid.push_messages(messages) if messages else []
    return {key: message for key, message in zip(ids, messages, strict=False) if key}


def _from_its_node(reply: Message, request: Message) -> Message:
    """The SuperLink sends its own errors under its own id."""
    if reply.metadata.src_node_id == request.metadata.dst_node_id:
        return reply
    if reply.has_error() and reply.error.code != flower.NODE_UNAVAILABLE:
        return _lost(request, reply.error.reason or "its reply did not arrive")
    return _lost(request, "its SuperNode ended or stopped answering heartbeats")


def _lost(request: Message, reason: str) -> Message:
    return Message(Error(flower.NODE_UNAVAILABLE, reason), reply_to=request)
