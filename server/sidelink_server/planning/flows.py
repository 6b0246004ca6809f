"""With the round time and the transfer time fixed, who lends to whom is a flow problem.

Each device is two nodes. Its surplus starts at its holding node and passes, up to what it may lend, to its sending
node, from which links lead to other devices' holding nodes. So a device can make room by lending its own samples,
but never lends more than its own.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import csr_array
from scipy.sparse.csgraph import breadth_first_order, dijkstra, maximum_flow

from sidelink_server.planning.network import MANY, Cut, Network
from sidelink_server.planning.plan import Floats, Ints

DENSE = 100_000  # open links, beyond which a maximum flow is the last resort


@dataclass(frozen=True)
class Graph:
    """Nodes: K holding, K sending, the source, the sink. Arcs: the open links, then K of each other kind."""

    tail: Ints
    head: Ints
    capacity: Ints
    devices: int

    @property
    def source(self) -> int:
        return 2 * self.devices

    @property
    def sink(self) -> int:
        return 2 * self.devices + 1

    def matrix(self, values: ArrayLike) -> csr_array:
        ends = self.tail.astype(np.int32), self.head.astype(np.int32)
        return csr_array((values, ends), shape=(self.sink + 1, self.sink + 1))


def _graph(network: Network, links: Ints, link_room: Ints, lendable: Ints, surplus: Ints) -> Graph:
    count = len(network.own)
    holding, source = np.arange(count), np.full(count, 2 * count)
    tail = np.concatenate([network.sender[links] + count, holding, source, holding])
    head = np.concatenate([network.receiver[links], holding + count, holding, source + 1])
    capacity = np.concatenate([link_room, lendable, surplus, -surplus])
    return Graph(tail, head, capacity.clip(0, MANY), count)


def bottleneck(network: Network, device_room: Floats | Ints, link_room: Floats | Ints, scale: int = 1) -> Cut | None:
    """A cut that these rooms fail, or None if every sample finds a place. Rooms round up to 1/`scale` of a sample."""
    links = np.flatnonzero(link_room)
    if len(links) > DENSE and (cut := _plain_cut(network, network.own - device_room, link_room)):
        return cut
    surplus = network.own * scale - _scaled(device_room, scale)
    graph = _graph(network, links, _scaled(link_room[links], scale), network.lendable * scale, surplus)
    capacity = graph.matrix(graph.capacity.astype(np.int32))
    result = maximum_flow(capacity, graph.source, graph.sink)
    if result.flow_value == surplus.clip(0).sum():
        return None
    stuck = np.zeros(graph.sink + 1, np.int64)
    stuck[breadth_first_order(capacity - result.flow > 0, graph.source, return_predecessors=False)] = 1
    return Cut.priced(network, stuck[: graph.devices], stuck[graph.devices : graph.source], toll=0)


def _plain_cut(network: Network, surplus: Floats | Ints, link_room: Floats | Ints) -> Cut | None:
    """The worst cut around the n devices with the largest surplus, if any fails. Far quicker than a flow."""
    order = np.argsort(-surplus)
    rank = np.argsort(order)
    first, last = rank[network.sender], rank[network.receiver]
    outward = link_room * (first < last)
    leaving = np.bincount(first, outward, len(rank)) - np.bincount(last, outward, len(rank))
    stranded = np.cumsum(surplus[order] - leaving)
    inside = (rank <= stranded.argmax()).astype(np.int64)
    return Cut.priced(network, inside, inside, toll=0) if stranded.max() >= 1 else None


def _scaled(room: Floats | Ints, scale: int) -> Ints:
    return np.ceil(room * scale).astype(np.int64)


def fewest_loans(
    network: Network, device_room: Floats | Ints, link_room: Floats | Ints, free: Ints, scale: int = 1
) -> tuple[Ints, Cut]:
    """The loans that fit these rooms and send the fewest samples beyond `free` on each link. Some must fit.

    With nothing free, the cut that comes with them fails exactly if they exceed the budget. This is the primal-dual
    method: find the cheapest ways on which a surplus can still leave, fill them with a maximum flow, and repeat.
    """
    links, count = np.flatnonzero(link_room), len(network.own)
    surplus = network.held(free) * scale - _scaled(device_room, scale)
    graph = _graph(network, links, _scaled(link_room[links], scale), network.lendable * scale, surplus)
    lent = np.bincount(network.sender, free, count).astype(np.int64)
    start = np.concatenate([free[links], lent, np.zeros(2 * count, np.int64)]) * scale
    flow, potential = start.copy(), np.zeros(graph.sink + 1, np.int64)
    left = surplus.clip(0).sum()
    while left:
        arcs, signs, residual, cost = _residual(graph, flow, start, len(links))
        reduced = cost + potential[residual.tail] - potential[residual.head]
        distance = dijkstra(residual.matrix(reduced.astype(float)), indices=graph.source)
        potential += np.minimum(distance, int(distance[graph.sink])).astype(np.int64)
        tight = np.flatnonzero(cost + potential[residual.tail] == potential[residual.head])
        cheapest = Graph(residual.tail[tight], residual.head[tight], residual.capacity[tight], count)
        result = maximum_flow(cheapest.matrix(cheapest.capacity.astype(np.int32)), graph.source, graph.sink)
        np.add.at(flow, arcs[tight], signs[tight] * result.flow[cheapest.tail, cheapest.head].clip(0))
        left -= result.flow_value
    loans = np.zeros_like(free)
    loans[links] = flow[: len(links)]
    price = potential[graph.sink] - potential
    return loans, Cut.priced(network, price[:count], price[count : graph.source], toll=1)


def _residual(graph: Graph, flow: Ints, free: Ints, links: int) -> tuple[Ints, Ints, Graph, Ints]:
    """The ways to change `flow`: their arcs, their directions, their room at one price, and that price."""
    tolled = np.arange(len(flow)) < links
    up, down = np.flatnonzero(flow < graph.capacity), np.flatnonzero(flow)
    pays, refunds = tolled[up] & (flow[up] >= free[up]), tolled[down] & (flow[down] > free[down])
    room_up = np.where(tolled[up] & ~pays, free[up], graph.capacity[up]) - flow[up]
    room_down = flow[down] - refunds * free[down]
    residual = Graph(
        np.concatenate([graph.tail[up], graph.head[down]]),
        np.concatenate([graph.head[up], graph.tail[down]]),
        np.concatenate([room_up, room_down]),
        graph.devices,
    )
    signs = np.repeat([1, -1], [len(up), len(down)])
    return np.concatenate([up, down]), signs, residual, signs * np.concatenate([pays, refunds])
