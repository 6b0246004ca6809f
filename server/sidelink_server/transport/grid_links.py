"""Orders as Flower messages."""

from collections.abc import Iterable, Sequence, Set
from typing import Protocol

from flwr.app import ArrayRecord, Message

from sidelink_server.transport.links import Ticket
from sidelink_shared.transport.order_records import from_content, to_content
from sidelink_shared.transport.orders import Body, Failure, Order


class Mailbox(Protocol):
    """A Flower Grid that can be waited on: `StreamGrid`, or a SuperLink's inside `Polling`."""

    def get_node_ids(self) -> Iterable[int]: ...

    def push_messages(self, messages: Iterable[Message]) -> list[str]:
        """An id for each message."""

    def take_replies(self, timeout_s: float) -> dict[str, Message]:
        """The replies that have come, by the id of their message. A node that is lost answers with an error."""


class GridLinks:
    concurrent = True

    def __init__(self, mailbox: Mailbox, local: bool) -> None:
        self._mailbox, self.local = mailbox, local
        self._expected: dict[str, type[Body]] = {}

    def nodes(self) -> Set[int]:
        return set(self._mailbox.get_node_ids())

    def send(self, orders: Sequence[tuple[int, Order]]) -> list[Ticket]:
        shared: dict[int, ArrayRecord] = {}
        ids = self._mailbox.push_messages([Message(to_content(o, shared), node, o.KIND) for node, o in orders])
        self._expected |= {key: order.ANSWER for key, (_, order) in zip(ids, orders, strict=True)}
        return list(ids)

    def receive(self, timeout_s: float) -> dict[Ticket, Body | Failure]:
        replies = self._mailbox.take_replies(timeout_s)
        return {key: _answer(self._expected.pop(key), reply) for key, reply in replies.items()}


def _answer(kind: type[Body], reply: Message) -> Body | Failure:
    if reply.has_error():
        return Failure(reply.error.code, reply.error.reason or "it answered with an error")
    try:
        return from_content(kind, reply.content)
    except ValueError, TypeError, KeyError, AttributeError:
        return Failure(Failure.CRASHED, "its reply is malformed")
