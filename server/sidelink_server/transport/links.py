"""How the server reaches its devices. `GridLinks` is the other kind: Flower messages, on our Grid or a SuperLink."""

import itertools
from collections.abc import Hashable, Sequence, Set
from typing import Protocol

from sidelink_shared.transport.orders import Body, Failure, Handler, Order, carry_out

Ticket = Hashable  # pairs an order with its answer
FIRST_NODE_ID = 2  # of a local run's devices, as Flower's server is node 1


class DeviceLinks(Protocol):
    #: Whether the devices share this machine's monotonic clock.
    local: bool
    #: Whether devices work side by side, so that each can hold itself to its modelled time.
    concurrent: bool

    def nodes(self) -> Set[int]:
        """The ids of those that are connected."""

    def send(self, orders: Sequence[tuple[int, Order]]) -> list[Ticket]:
        """Each order will get exactly one answer or failure."""

    def receive(self, timeout_s: float) -> dict[Ticket, Body | Failure]:
        """What has come, as soon as anything has."""


class MemoryLinks:
    """The devices live in this process, and each order is carried out as it is sent."""

    local, concurrent = True, False

    def __init__(self, devices: Sequence[Handler]) -> None:
        self._devices = dict(enumerate(devices, FIRST_NODE_ID))
        self._nodes, self._tickets = frozenset(self._devices), itertools.count()
        self._answers: dict[Ticket, Body | Failure] = {}

    def nodes(self) -> Set[int]:
        return self._nodes

    def send(self, orders: Sequence[tuple[int, Order]]) -> list[Ticket]:
        answers: dict[Ticket, Body | Failure] = {next(self._tickets): self._answer(*pair) for pair in orders}
        self._answers |= answers
        return list(answers)

    def receive(self, timeout_s: float) -> dict[Ticket, Body | Failure]:
        answers, self._answers = self._answers, {}
        return answers

    def _answer(self, node: int, order: Order) -> Body | Failure:
        try:
            return carry_out(self._devices[node], order)
        except Failure as failure:
            return failure
