"""Serving and calling the services that the .proto files define."""

import contextlib
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import grpc
from google.protobuf.descriptor import MethodDescriptor, ServiceDescriptor
from google.protobuf.message_factory import GetMessageClass

from sidelink_shared.config import limits
from sidelink_shared.errors import InputError
from sidelink_shared.transport.access import Access, Options
from sidelink_shared.transport.samples_pb2 import Filler

LOOPBACK = "127.0.0.1:0"
OUTSIDER = "the caller is not part of this run"
CHUNK_BYTES = 1 << 20
MODEL_MESSAGE_BYTES = 1 << 30  # for links that carry Flower messages, whose size the user's model decides
_SERVICE_THREADS = 8
_PINGS_PER_TIMEOUT = 4
_PULSE = "/sidelink.Heartbeat/Pulse"  # nobody serves it, and saying so is the answer
# For a connection that carries data across a network. Its pings wait behind that data, so they prove nothing.
_PATIENT: Options = [
    ("grpc.http2.ping_timeout_ms", 3_600_000),
    ("grpc.http2.settings_timeout", 3_600_000),
    ("grpc.keepalive_timeout_ms", 120_000),  # also how long TCP may go without getting one byte across
]


Handlers = Mapping[str, Callable[[Any], Any]]


class Refused(Exception):
    """Raised by a service to turn a call down."""

    def __init__(self, reason: str, code: grpc.StatusCode = grpc.StatusCode.INVALID_ARGUMENT) -> None:
        super().__init__(reason)
        self.code = code


def options(heartbeat_timeout_s: float, max_bytes: int) -> Options:
    """The heartbeat is HTTP/2's ping. gRPC answers it outside Python, so only a frozen process misses it."""
    timeout_ms = round(heartbeat_timeout_s * 1000)
    return [
        ("grpc.keepalive_time_ms", timeout_ms // _PINGS_PER_TIMEOUT),
        ("grpc.keepalive_timeout_ms", timeout_ms),
        ("grpc.http2.ping_timeout_ms", timeout_ms),
        ("grpc.http2.max_pings_without_data", 0),
        ("grpc.http2.max_ping_strikes", 0),
        ("grpc.min_reconnect_backoff_ms", timeout_ms),  # despite its name, the time allowed for connecting
        ("grpc.max_reconnect_backoff_ms", timeout_ms),
        ("grpc.max_receive_message_length", max_bytes),
        ("grpc.enable_http_proxy", 0),
        ("grpc.enable_retries", 0),
        ("grpc.use_local_subchannel_pool", 1),
        ("grpc.so_reuseport", 0),
    ]


def _patient(options: Options) -> Options:
    return list(dict(options + _PATIENT).items())


def method_path(method: MethodDescriptor) -> str:
    return f"/{method.containing_service.full_name}/{method.name}"


def listen(server: grpc.Server, access: Access, address: str) -> str:
    """Bind the server, and return its address. Port 0 takes any free port."""
    try:
        return f"{address.rpartition(':')[0]}:{access.bind(server, address)}"
    except RuntimeError:
        raise InputError(f"cannot listen on {address}: the port is taken, or the address is not this host's") from None


class Service:
    """`handlers` maps each method to a function of its request, whose `caller_field` names its sender."""

    def __init__(
        self,
        service: ServiceDescriptor,
        handlers: Handlers,
        caller_field: str,
        access: Access,
        address: str,
        options: Options,
    ) -> None:
        self._caller_field, self._access = caller_field, access
        methods = {method.name: self._guarded(method, handlers[method.name]) for method in service.methods}
        handler = grpc.method_handlers_generic_handler(service.full_name, methods)
        self._at_work = threading.Semaphore(_SERVICE_THREADS)
        if access.remote:  # a request has its thread from its first byte, so slow callers need one each
            self._server = grpc.server(ThreadPoolExecutor(limits.DEVICES), [handler], options=_patient(options))
        else:
            self._server = grpc.server(ThreadPoolExecutor(_SERVICE_THREADS), [handler], options=options)
        self.address = listen(self._server, access, address)
        self._server.start()

    def wait(self) -> None:
        self._server.wait_for_termination()

    def stop(self) -> None:
        self._server.stop(None).wait()

    def _guarded(self, method: MethodDescriptor, handle: Callable[[Any], Any]) -> grpc.RpcMethodHandler:
        def call(request: Any, context: grpc.ServicerContext) -> Any:
            if not self._access.admits(context, getattr(request, self._caller_field, None)):
                context.abort(grpc.StatusCode.UNAUTHENTICATED, OUTSIDER)
            try:
                with self._at_work:
                    return handle(request)
            except Refused as refusal:
                context.abort(refusal.code, str(refusal))

        parse = GetMessageClass(method.input_type).FromString
        return grpc.unary_unary_rpc_method_handler(call, parse, lambda reply: reply.SerializeToString())


class _Line:
    """One connection, for data and heartbeats alike."""

    def __init__(self, access: Access, address: str, name: str, options: Options) -> None:
        self._channel, self._metadata = access.channel(address, name, options), access.metadata

    def call(self, method: MethodDescriptor, request: bytes) -> Any:
        return self._stub(method)(request, metadata=self._metadata)

    def _stub(self, method: MethodDescriptor) -> grpc.UnaryUnaryMultiCallable:
        return self._channel.unary_unary(method_path(method), None, GetMessageClass(method.output_type).FromString)


class _RemoteLine(_Line):
    """Heartbeats have a second connection, so they never wait for a slow link to carry a large message."""

    def __init__(self, access: Access, address: str, name: str, options: Options) -> None:
        super().__init__(access, address, name, _patient(options))
        self._pulse = access.channel(address, name, options).unary_unary(_PULSE)
        self._interval_s = dict(options)["grpc.keepalive_time_ms"] / 1000
        self._first = self._pulse.future(b"")  # it connects before the data fills the link's queue

    def call(self, method: MethodDescriptor, request: bytes) -> Any:
        pulse, reply = self._first, self._stub(method).future(request, metadata=self._metadata)
        while True:
            with contextlib.suppress(grpc.FutureTimeoutError):
                return reply.result(self._interval_s)
            if pulse.done():
                if pulse is not self._first and pulse.code() == grpc.StatusCode.UNAVAILABLE:
                    reply.cancel()
                    raise pulse.exception()
                pulse = self._pulse.future(b"")


class Caller:
    """Calls to other parties, over one line for each address. Threads and devices may share it."""

    def __init__(self, access: Access, options: Options) -> None:
        self._access, self._options = access, options
        self._lines: dict[str, _Line] = {}
        self._lock = threading.Lock()

    def call(self, address: str, name: str, method: MethodDescriptor, request: Any) -> Any:
        """Raises grpc.RpcError. The next call after a broken connection dials afresh."""
        key = self._access.route(address, name)
        with self._lock:
            if key not in self._lines:
                kind = _RemoteLine if self._access.remote else _Line
                self._lines[key] = kind(self._access, address, name, self._options)
            line = self._lines[key]
        try:
            return line.call(method, request.SerializeToString())
        except grpc.RpcError as error:
            if error.code() == grpc.StatusCode.UNAVAILABLE:
                self._lines.pop(key, None)
            raise

    def answers(self, address: str, name: str, probe: MethodDescriptor) -> bool:
        """Whether the party answers an empty probe, which also opens the channel to it."""
        try:
            self.call(address, name, probe, Filler())
        except grpc.RpcError:
            return False
        return True


def echo(filler: Filler) -> Filler:
    """Answer a probe."""
    return Filler(data=bytes(min(filler.reply_bytes, CHUNK_BYTES)))


def describe(error: grpc.RpcError) -> str:
    if error.code() == grpc.StatusCode.UNAVAILABLE:
        return "no connection"
    return str(error.details())
