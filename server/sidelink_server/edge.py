"""The edge service: it stores devices' blocks and returns their partial gradients."""

import threading
from dataclasses import dataclass, field

import grpc
import numpy as np

from sidelink_shared import seeds
from sidelink_shared.config import fleet
from sidelink_shared.config.job import Job
from sidelink_shared.data.samples import Indices
from sidelink_shared.learning.blocks import Blocks, gradient_s_per_sample
from sidelink_shared.learning.models import build_model
from sidelink_shared.offload.task import COMPONENTS
from sidelink_shared.system import clock
from sidelink_shared.transport import chunks, rpc
from sidelink_shared.transport.access import Access
from sidelink_shared.transport.edge_pb2 import DESCRIPTOR, BlockChunk, GradientReply, GradientRequest, Speed
from sidelink_shared.transport.samples_pb2 import Received

_MEASURE_S = 0.5


@dataclass
class _Locker:
    """One device's blocks."""

    version: int
    blocks: Blocks
    parcels: dict[int, chunks.Parcel] = field(default_factory=dict)


class EdgeService:
    def __init__(self, job: Job, access: Access, listen: str = rpc.LOOPBACK) -> None:
        self._job, self._model = job, build_model(job.scenario, job.shape)
        weights = self._model.initial_weights(seeds.stream(job.scenario.seed, "weights"))
        self._weights_shape = weights.shape
        self._devices = {device.name for device in fleet.devices(job.scenario)}
        self._lockers: dict[str, _Locker] = {}
        self._lock = threading.Lock()
        self._speed: Speed | None = None
        picks_bytes = np.dtype(np.int64).itemsize * (job.scenario.training.batch_size or 0)
        max_bytes = chunks.max_message_bytes(job.shape) + weights.nbytes + picks_bytes
        options = rpc.options(job.scenario.runtime.heartbeat_timeout_s, max_bytes)
        handlers: rpc.Handlers = {
            "Store": self._store,
            "Gradient": self._gradient,
            "Probe": rpc.echo,
            "Measure": self._measure,
        }
        self.server = rpc.Service(DESCRIPTOR.services_by_name["Edge"], handlers, "device", access, listen, options)

    def _store(self, request: BlockChunk) -> Received:
        if request.device not in self._devices or request.block >= COMPONENTS:
            raise rpc.Refused("no such device or block")
        with self._lock:
            locker = self._lockers.get(request.device)
            if not locker or locker.version != request.version:
                locker = _Locker(request.version, Blocks(self._model, self._job.scenario))
            parcel = locker.parcels.get(request.block) or chunks.Parcel(self._job.shape, request.chunk.total)
            parcel.add(request.chunk)
            locker.parcels[request.block], self._lockers[request.device] = parcel, locker
            if parcel.complete:
                locker.blocks.put(request.block, parcel.samples)
        return Received()

    def _gradient(self, request: GradientRequest) -> GradientReply:
        weights = chunks.array(request.weights, np.float32, self._weights_shape, "weights")
        locker = self._lockers.get(request.device)
        wanted = {part.block for part in request.parts}
        if not locker or locker.version != request.version or not wanted <= locker.blocks.samples.keys():
            raise rpc.Refused("the edge does not hold these blocks", grpc.StatusCode.NOT_FOUND)
        picks = {part.block: _picks(part.picks, len(locker.blocks.samples[part.block])) for part in request.parts}
        with np.errstate(all="ignore"):
            gradient, loss = locker.blocks.gradient(weights, picks)
        if not self._job.scenario.edge.keep_blocks:
            self._lockers.pop(request.device, None)
        return GradientReply(gradient=gradient.tobytes(), loss=loss)

    def _measure(self, _: Received) -> Speed:
        with self._lock:
            if self._speed is None:
                seconds = gradient_s_per_sample(self._model, self._job, None, _MEASURE_S, clock.now)
                self._speed = Speed(flops_per_s=self._job.flops_per_sample / seconds)
        return self._speed


def _picks(data: bytes, samples: int) -> Indices | None:
    if not data:
        return None
    positions = chunks.array(data, np.int64, (len(data) // np.dtype(np.int64).itemsize,), "picks")
    if len(positions) > samples or positions.min() < 0 or positions.max() >= samples:
        raise rpc.Refused("picks: outside the block")
    return positions
