"""The link on loopback between a ClientApp under a SuperNode and the long-lived device beside it."""

import traceback
from pathlib import Path
from typing import Protocol

import grpc
from flwr.app import RecordDict

from sidelink_shared.errors import InputError, explain
from sidelink_shared.transport import flower, flower_records, orders, rpc
from sidelink_shared.transport.access import Token
from sidelink_shared.transport.grid_pb2 import DESCRIPTOR, Envelope

_SERVICE = DESCRIPTOR.services_by_name["Device"]


class Handler(Protocol):
    def handle(self, kind: str, content: RecordDict) -> RecordDict: ...


class DeviceFailure(Exception):
    """The device gave no answer. `code` is that of the error reply."""

    def __init__(self, code: int, reason: str) -> None:
        super().__init__(reason)
        self.code = code


def serve(device: Handler, port: int, secret_file: Path, heartbeat_timeout_s: float) -> rpc.Service:
    def handle(request: Envelope) -> Envelope:
        try:
            return Envelope(
                content=flower_records.encode(device.handle(request.type, flower_records.decode(request.content)))
            )
        except InputError as error:
            return flower.failed(request, orders.BAD_INPUT, str(error))
        except Exception as error:
            traceback.print_exc()
            return flower.failed(request, flower.APP_FAILED, explain(error))

    options = rpc.options(heartbeat_timeout_s, rpc.MODEL_MESSAGE_BYTES)
    return rpc.Service(_SERVICE, {"Handle": handle}, "", _token(secret_file), f"127.0.0.1:{port}", options)


class RemoteDevice:
    def __init__(self, address: str, secret_file: Path, heartbeat_timeout_s: float) -> None:
        self._address, self._token = address, _token(secret_file)
        self._options = rpc.options(heartbeat_timeout_s, rpc.MODEL_MESSAGE_BYTES)

    def handle(self, kind: str, content: RecordDict) -> RecordDict:
        request = Envelope(type=kind, content=flower_records.encode(content))
        try:
            reply = rpc.Caller(self._token, self._options).call(self._address, "", _SERVICE.methods[0], request)
        except grpc.RpcError as error:
            reason = f"`sidelink device` does not answer its SuperNode: {rpc.describe(error)}"
            raise DeviceFailure(flower.NODE_UNAVAILABLE, reason) from None
        if reply.HasField("failure"):
            raise DeviceFailure(reply.failure.code, reply.failure.reason)
        return flower_records.decode(reply.content)


def _token(secret_file: Path) -> Token:
    return Token(secret_file.read_bytes().hex())
