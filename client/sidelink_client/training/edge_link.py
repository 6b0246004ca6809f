"""A device's side of the edge service: upload blocks, and get their gradient back."""

import contextlib
import secrets
from collections.abc import Iterator

import grpc
import numpy as np

from sidelink_shared.config.job import Job
from sidelink_shared.data.samples import Samples
from sidelink_shared.learning.blocks import Blocks, Picks, Sums
from sidelink_shared.learning.models.base import Vector
from sidelink_shared.offload.steps import blocks_of
from sidelink_shared.transport import chunks, rpc
from sidelink_shared.transport.edge_pb2 import DESCRIPTOR, BlockChunk, GradientRequest, Holding
from sidelink_shared.transport.network import Caller

METHODS = DESCRIPTOR.services_by_name["Edge"].methods_by_name
NAME = "edge"


class EdgeFailure(Exception):
    """The edge gave no usable answer."""


@contextlib.contextmanager
def _as_edge_failure() -> Iterator[None]:
    try:
        yield
    except grpc.RpcError as error:
        raise EdgeFailure(rpc.describe(error)) from None
    except rpc.Refused as refusal:
        raise EdgeFailure(str(refusal)) from None


class EdgeLink:
    def __init__(self, job: Job, device: str, blocks: Blocks, caller: Caller, address: str) -> None:
        self._job, self._device, self._blocks, self._caller, self._address = job, device, blocks, caller, address
        self.bytes = 0
        self._forget()

    def gradient(self, weights: Vector, picks: Picks) -> Sums:
        with _as_edge_failure():
            try:
                return self._ask(weights, picks)
            except grpc.RpcError as error:
                if error.code() != grpc.StatusCode.NOT_FOUND:
                    raise
                self._forget()  # the edge has restarted
                return self._ask(weights, picks)

    def store(self, placement: int) -> int:
        """Upload those of the blocks that the edge lacks, and return the version under which it holds them."""
        with _as_edge_failure():
            if not (self._job.scenario.edge.keep_blocks and self._uploaded and self._holds_uploads()):
                self._forget()
            for block in sorted((self._blocks.samples.keys() & blocks_of(placement)) - self._uploaded):
                self._upload(block, self._blocks.samples[block])
        return self._version

    def answers(self) -> bool:
        return self._caller.answers(self._address, NAME, METHODS["Probe"])

    def _holds_uploads(self) -> bool:
        request = Holding(device=self._device, version=self._version)
        return self._caller.call(self._address, NAME, METHODS["Holds"], request).version == self._version

    def _forget(self) -> None:
        self._version = secrets.randbits(63) | 1
        self._uploaded: set[int] = set()

    def _ask(self, weights: Vector, picks: Picks) -> Sums:
        keep = self._job.scenario.edge.keep_blocks
        if not keep:
            self._forget()
        request = GradientRequest(device=self._device, version=self._version, weights=weights.tobytes())
        for block, positions in picks.items():
            samples = self._blocks.samples[block]
            if block not in self._uploaded:
                self._upload(block, samples if keep or positions is None else samples[positions])
            request.parts.add(block=block, picks=positions.tobytes() if keep and positions is not None else b"")
        reply = self._caller.call(self._address, NAME, METHODS["Gradient"], request)
        self.bytes += request.ByteSize() + reply.ByteSize()
        if not np.isfinite(reply.loss):
            raise rpc.Refused("its loss is NaN or infinite")
        return chunks.array(reply.gradient, np.float64, weights.shape, "its gradient"), reply.loss

    def _upload(self, block: int, samples: Samples) -> None:
        size = chunks.samples_per_chunk(self._job.shape)
        for offset in range(0, len(samples), size):
            chunk = chunks.encode(samples[offset : offset + size], offset, len(samples))
            request = BlockChunk(device=self._device, version=self._version, block=block, chunk=chunk)
            self._caller.call(self._address, NAME, METHODS["Store"], request)
            self.bytes += request.ByteSize()
        self._uploaded.add(block)
