"""The edge service: it stores devices' blocks, and returns their partial gradients or trains on them."""

import threading
from dataclasses import dataclass, field

import grpc
import numpy as np

from sidelink_server.edge_trainer import SERVER
from sidelink_shared.config import fleet
from sidelink_shared.config.job import Job
from sidelink_shared.data.samples import Indices, Samples
from sidelink_shared.learning.algorithms.base import LocalRound
from sidelink_shared.learning.blocks import Blocks, gradient_s_per_sample
from sidelink_shared.learning.descent import PROXIMAL_MU, Learner
from sidelink_shared.offload.steps import blocks_of
from sidelink_shared.offload.task import COMPONENTS
from sidelink_shared.system import clock
from sidelink_shared.transport import chunks, rpc
from sidelink_shared.transport.edge_pb2 import (
    DESCRIPTOR,
    BlockChunk,
    GradientReply,
    GradientRequest,
    Holding,
    Speed,
    TrainReply,
    TrainRequest,
)
from sidelink_shared.transport.network import Network
from sidelink_shared.transport.samples_pb2 import Received

_MEASURE_S = 0.5


@dataclass
class _Locker:
    """One device's blocks."""

    version: int
    blocks: Blocks
    parcels: dict[int, chunks.Parcel] = field(default_factory=dict)


class EdgeService:
    def __init__(self, job: Job, learner: Learner, network: Network) -> None:
        self._job, self._learner, self._model, weights = job, learner, learner.model, learner.initial_weights
        self._weights_shape = weights.shape
        self._devices = {device.name: device.index for device in fleet.devices(job.scenario)}
        self._lockers: dict[str, _Locker] = {}
        self._lock = threading.Lock()
        self._speed: Speed | None = None
        picks_bytes = np.dtype(np.int64).itemsize * (job.scenario.training.batch_size or 0)
        max_bytes = chunks.max_message_bytes(job.shape) + 2 * weights.nbytes + picks_bytes
        handlers: rpc.Handlers = {
            "Store": self._store,
            "Gradient": self._gradient,
            "Train": self._train,
            "Holds": self._holds,
            "Probe": rpc.echo,
            "Measure": self._measure,
        }
        self.server = network.serve(DESCRIPTOR.services_by_name["Edge"], handlers, "device", max_bytes)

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
        locker = self._locker(request.device, request.version, {part.block for part in request.parts})
        picks = {part.block: _picks(part.picks, len(locker.blocks.samples[part.block])) for part in request.parts}
        with np.errstate(all="ignore"):
            gradient, loss = locker.blocks.gradient(weights, picks)
        if not self._job.scenario.edge.keep_blocks:
            self._lockers.pop(request.device, None)
        return GradientReply(gradient=gradient.tobytes(), loss=loss)

    def _train(self, request: TrainRequest) -> TrainReply:
        """A round's passes over some blocks, with the steps that a device would take."""
        if request.device != SERVER or not request.sources:
            raise rpc.Refused("only the server may ask for that", grpc.StatusCode.PERMISSION_DENIED)
        learner, parts = self._learner, []
        for source in request.sources:
            blocks = self._locker(source.device, source.version, set()).blocks.samples
            parts += [blocks[block] for block in blocks_of(source.blocks) if block in blocks]
        weights, samples = (
            chunks.array(request.weights, np.float32, self._weights_shape, "weights"),
            Samples.join(parts),
        )
        start = chunks.array(request.start, np.float32, self._weights_shape, "start") if request.start else weights
        rate, config = learner.learning_rate(request.round), {PROXIMAL_MU: request.proximal_mu}
        local = LocalRound(request.round, start[: learner.trained], len(samples), rate, config)
        device = self._devices[request.sources[0].device]
        batches = learner.batches(len(samples), "edge batches", device, request.round, request.turn)
        with np.errstate(all="ignore"):
            if learner.is_plain(config):
                done = learner.descend_plainly(weights, learner.hold(samples), len(samples), batches, request.round)
            else:
                done = learner.descend(weights, learner.gradients(samples, batches), len(samples), batches, local)
        return TrainReply(weights=done.weights.tobytes(), loss=done.loss, effective_steps=done.effective_steps)

    def _holds(self, request: Holding) -> Holding:
        locker = self._lockers.get(request.device)
        return Holding(version=locker.version if locker else 0)

    def _locker(self, device: str, version: int, blocks: set[int]) -> _Locker:
        locker = self._lockers.get(device)
        if not locker or locker.version != version or not blocks <= locker.blocks.samples.keys():
            raise rpc.Refused("the edge does not hold these blocks", grpc.StatusCode.NOT_FOUND)
        return locker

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
