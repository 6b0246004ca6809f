"""The link on loopback between a ClientApp under a SuperNode and the long-lived device beside it."""

from pathlib import Path

import grpc
from flwr.app import RecordDict

from sidelink_shared.transport import flower, flower_records, orders, rpc
from sidelink_shared.transport.access import Token
from sidelink_shared.transport.grid_pb2 import DESCRIPTOR, Envelope
from sidelink_shared.transport.order_records import from_content, to_content

_SERVICE = DESCRIPTOR.services_by_name["Device"]


def answer(device: orders.Handler, kind: str, content: RecordDict) -> RecordDict:
    """Raises orders.Failure."""
    try:
        order = from_content(orders.ORDERS[kind], content)
    except (ValueError, TypeError, KeyError) as error:
        raise orders.Failure(orders.Failure.CRASHED, f"the order is malformed: {error}") from None
    return to_content(orders.carry_out(device, order))


def serve(device: orders.Handler, port: int, secret_file: Path, heartbeat_timeout_s: float) -> rpc.Service:
    def handle(request: Envelope) -> Envelope:
        try:
            content = answer(device, request.type, flower_records.decode(request.content))
        except orders.Failure as failure:
            return flower.failed(request, failure.code, failure.reason)
        return Envelope(content=flower_records.encode(content))

    options = rpc.options(heartbeat_timeout_s, rpc.MODEL_MESSAGE_BYTES)
    return rpc.Service(_SERVICE, {"Handle": handle}, "", _token(secret_file), f"127.0.0.1:{port}", options)


class RemoteDevice:
    def __init__(self, address: str, secret_file: Path, heartbeat_timeout_s: float) -> None:
        self._address, self._token = address, _token(secret_file)
        self._options = rpc.options(heartbeat_timeout_s, rpc.MODEL_MESSAGE_BYTES)

    def answer(self, kind: str, content: RecordDict) -> RecordDict:
        request = Envelope(type=kind, content=flower_records.encode(content))
        try:
            reply = rpc.Caller(self._token, self._options).call(self._address, "", _SERVICE.methods[0], request)
        except grpc.RpcError as error:
            reason = f"`sidelink device` does not answer its SuperNode: {rpc.describe(error)}"
            raise orders.Failure(flower.NODE_UNAVAILABLE, reason) from None
        if reply.HasField("failure"):
            raise orders.Failure(reply.failure.code, reply.failure.reason)
        return flower_records.decode(reply.content)


def _token(secret_file: Path) -> Token:
    return Token(secret_file.read_bytes().hex())
