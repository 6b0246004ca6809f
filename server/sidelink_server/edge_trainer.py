"""The server's side of the edge service, for the steps that the edge takes by itself."""

from collections.abc import Sequence

import grpc
import numpy as np

from sidelink_shared.learning.models.base import Vector
from sidelink_shared.system.invitation import Invitation
from sidelink_shared.transport import rpc
from sidelink_shared.transport.edge_pb2 import DESCRIPTOR, TrainRequest
from sidelink_shared.transport.network import Network
from sidelink_shared.transport.tls import SERVER as SERVER

Source = tuple[str, int, int]  # a device, the version of its blocks, and which of them

_TRAIN = DESCRIPTOR.services_by_name["Edge"].methods_by_name["Train"]


class EdgeFailure(Exception):
    """The edge gave no usable answer."""


class EdgeTrainer:
    def __init__(self, network: Network, address: str) -> None:
        self._caller, self._address = network.caller(rpc.MODEL_MESSAGE_BYTES), address

    def train(
        self, sources: Sequence[Source], weights: Vector, start: Vector, proximal_mu: float, invitation: Invitation
    ) -> tuple[Vector, float, float]:
        """A round's passes over these blocks: the new weights, the first pass's summed loss and the effective steps."""
        request = TrainRequest(
            device=SERVER,
            sources=[{"device": device, "version": version, "blocks": blocks} for device, version, blocks in sources],
            weights=weights.tobytes(),
            start=start.tobytes() if proximal_mu else b"",
            proximal_mu=proximal_mu,
            round=invitation.round,
            turn=invitation.turn,
        )
        try:
            reply = self._caller.call(self._address, "edge", _TRAIN, request)
        except grpc.RpcError as error:
            raise EdgeFailure(f"the edge did not train on its blocks: {rpc.describe(error)}") from None
        trained = np.frombuffer(reply.weights, np.float32).reshape(weights.shape)
        if not (np.isfinite(trained).all() and np.isfinite(reply.loss)):
            raise FloatingPointError("it holds NaN or infinity")
        return trained, reply.loss, reply.effective_steps
