"""The peer service: where borrowed samples arrive. One service may stand for all the devices of a process."""

import threading
from typing import NamedTuple

import grpc

from sidelink_client.lending.shard import Borrowed
from sidelink_shared.config.job import Job
from sidelink_shared.transport import chunks, rpc
from sidelink_shared.transport.network import Network
from sidelink_shared.transport.peer_pb2 import DESCRIPTOR, LoanChunk
from sidelink_shared.transport.samples_pb2 import Received

SERVICE = DESCRIPTOR.services_by_name["Peer"]


class _Arrival(NamedTuple):
    plan_version: int
    parcel: chunks.Parcel
    borrowed: Borrowed


class PeerService:
    def __init__(self, job: Job, names: list[str], network: Network) -> None:
        self._shape = job.shape
        self._lock = threading.Lock()
        self._inboxes: dict[str, dict[str, _Arrival]] = {name: {} for name in names}
        handlers: rpc.Handlers = {"Lend": self._lend, "Probe": rpc.echo}
        self.server = network.serve(SERVICE, handlers, "owner", chunks.max_message_bytes(job.shape))

    def collect(self, borrower: str) -> list[tuple[str, Borrowed]]:
        """Empty a device's inbox, and return the parcels that arrived whole, by owner."""
        with self._lock:
            inbox, self._inboxes[borrower] = self._inboxes[borrower], {}
        return [(owner, arrival.borrowed) for owner, arrival in inbox.items() if arrival.parcel.complete]

    def _lend(self, request: LoanChunk) -> Received:
        if request.borrower not in self._inboxes:
            raise rpc.Refused("no such device lives here", grpc.StatusCode.NOT_FOUND)
        with self._lock:
            inbox = self._inboxes[request.borrower]
            arrival = inbox.get(request.owner)
            if arrival and request.plan_version < arrival.plan_version:
                raise rpc.Refused("a later order has replaced this loan", grpc.StatusCode.ABORTED)
            if not arrival or request.plan_version > arrival.plan_version:
                parcel = chunks.Parcel(self._shape, request.chunk.total)
                borrowed = Borrowed(parcel.samples, request.edge_allowed, request.label_counts_allowed)
                arrival = _Arrival(request.plan_version, parcel, borrowed)
            arrival.parcel.add(request.chunk)
            inbox[request.owner] = arrival
        return Received()
