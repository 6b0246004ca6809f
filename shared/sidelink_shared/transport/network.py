"""How devices reach their peers and the edge: over gRPC, or within one process. The services are the same on both."""

from dataclasses import dataclass
from typing import Any, Protocol

import grpc
from google.protobuf.descriptor import MethodDescriptor, ServiceDescriptor

from sidelink_shared.transport import rpc
from sidelink_shared.transport.access import Access


class Server(Protocol):
    @property
    def address(self) -> str: ...

    def stop(self) -> None: ...

    def wait(self) -> None: ...


class Caller(Protocol):
    def call(self, address: str, name: str, method: MethodDescriptor, request: Any) -> Any:
        """Raises grpc.RpcError."""

    def answers(self, address: str, name: str, probe: MethodDescriptor) -> bool: ...


class Network(Protocol):
    def serve(self, service: ServiceDescriptor, handlers: rpc.Handlers, caller_field: str, max_bytes: int) -> Server:
        """`caller_field` of each request names its sender."""

    def caller(self, max_bytes: int) -> Caller: ...


@dataclass(frozen=True)
class GrpcNetwork:
    access: Access
    heartbeat_timeout_s: float
    listen: str = rpc.LOOPBACK

    def serve(self, service: ServiceDescriptor, handlers: rpc.Handlers, caller_field: str, max_bytes: int) -> Server:
        options = rpc.options(self.heartbeat_timeout_s, max_bytes)
        return rpc.Service(service, handlers, caller_field, self.access, self.listen, options)

    def caller(self, max_bytes: int) -> Caller:
        return rpc.Caller(self.access, rpc.options(self.heartbeat_timeout_s, max_bytes))


class MemoryNetwork:
    """A request goes straight to its handler. There is one service of each kind, at its own name."""

    def __init__(self) -> None:
        self._services: dict[str, rpc.Handlers] = {}

    def serve(self, service: ServiceDescriptor, handlers: rpc.Handlers, caller_field: str, max_bytes: int) -> Server:
        self._services[service.name] = handlers
        return _MemoryServer(service.name)

    def caller(self, max_bytes: int) -> Caller:
        return self

    def call(self, address: str, name: str, method: MethodDescriptor, request: Any) -> Any:
        try:
            return self._services[address][method.name](request)
        except rpc.Refused as refusal:
            raise _Refusal(refusal) from None

    def answers(self, address: str, name: str, probe: MethodDescriptor) -> bool:
        return address in self._services


@dataclass(frozen=True)
class _MemoryServer:
    address: str

    def stop(self) -> None:
        pass

    def wait(self) -> None:
        pass


class _Refusal(grpc.RpcError):  # type: ignore[misc]
    def __init__(self, refusal: rpc.Refused) -> None:
        self._refusal = refusal

    def code(self) -> grpc.StatusCode:
        return self._refusal.code

    def details(self) -> str:
        return str(self._refusal)
