"""How the server reaches its devices. `GridLinks` is the other kind: Flower messages, on our Grid or a SuperLink."""

import itertools
from collections import deque
from collections.abc import Callable, Hashable, Sequence, Set
from typing import Protocol

from sidelink_shared.transport.orders import Body, Failure, Handler, Order, carry_out

Ticket = Hashable  # pairs an order with its answer
FIRST_NODE_ID = 2  # of a local run's devices, as Flower's server is node 1
_AT_ONCE = 16  # orders, so that the server reads each reply while it is still in the CPU's cache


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
    """The devices live in this process, and carry out their orders as the answers are asked for."""

    local, concurrent = True, False

    def __init__(self, devices: Sequence[Handler], foresee: Callable[[Sequence[tuple[int, Order]]], None]) -> None:
        """`foresee` is shown the orders that are sent together, before any is carried out."""
        self._devices, self._foresee = dict(enumerate(devices, FIRST_NODE_ID)), foresee
        self._nodes, self._tickets = frozenset(self._devices), itertools.count()
        self._queue: deque[tuple[Ticket, tuple[int, Order]]] = deque()

    def nodes(self) -> Set[int]:
        return self._nodes

    def send(self, orders: Sequence[tuple[int, Order]]) -> list[Ticket]:
        tickets: list[Ticket] = [next(self._tickets) for _ in orders]
        self._foresee(orders)
        self._queue += zip(tickets, orders, strict=True)
        return tickets

    def receive(self, timeout_s: float) -> dict[Ticket, Body | Failure]:
        next_orders = [self._queue.popleft() for _ in range(min(len(self._queue), _AT_ONCE))]
        return {ticket: self._answer(*pair) for ticket, pair in next_orders}

    def _answer(self, node: int, order: Order) -> Body | Failure:
        try:
            return carry_out(self._devices[node], order)
        except Failure as failure:
            return failure
