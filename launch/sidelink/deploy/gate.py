"""The server's one public port, which passes SuperNodes' calls to the SuperLink on loopback.

A SuperLink serves its Fleet, Control and Runtime APIs on one port and authenticates only the first. Whoever could
reach that port could register a node or run code on the server, so the gate passes on the Fleet API alone.
"""

import contextlib
import re
import selectors
import socket
import socketserver
import ssl
import sys
import threading
import time
from http import HTTPStatus
from http.client import HTTPException, HTTPResponse, HTTPSConnection
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from typing import Any

from sidelink.deploy.settings import LOOPBACK, ServerSettings, endpoint, interface
from sidelink_shared.errors import InputError
from sidelink_shared.system import clock
from sidelink_shared.transport import tls
from sidelink_shared.transport.flower_daemons import NOT_YET, STOPPED

_FLEET_CALL = re.compile(r"/v1/fleet/[a-z-]+")
_BODY_BYTES = 16 << 20  # Flower cuts arrays into pieces of 5 MiB
_SILENCE_S = 60.0
_SLICE_BYTES = 1 << 14  # the timeout covers a whole write, and a slow link is not a silent one
_HOLD_S = 2.5  # half of what a SuperNode waits for an answer
_ASK_AGAIN_S = 0.1
_TURN_S = 0.02  # however many calls are held, the SuperLink is asked no more often than this
_OWN_HEADERS = {"connection", "content-length", "transfer-encoding", "expect", "upgrade", "host", "date", "server"}


class Gate(socketserver.ThreadingTCPServer):
    allow_reuse_address = daemon_threads = True
    request_queue_size = socket.SOMAXCONN

    def __init__(self, folder: Path, settings: ServerSettings) -> None:
        self.superlink_port, self.turn = settings.superlink_port, threading.Lock()
        self._context = tls.server_context(folder)
        self.trust = ssl.create_default_context(cafile=folder / tls.AUTHORITY)
        host = interface(settings.address)
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        try:
            super().__init__((host, settings.port), _Caller)
        except OSError as error:
            raise InputError(f"cannot listen on {endpoint(host, settings.port)}: {error.strerror}") from None

    def server_bind(self) -> None:
        if self.address_family == socket.AF_INET6:
            self.socket.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, False)
        super().server_bind()

    def finish_request(self, request: Any, client_address: Any) -> None:
        """The handshake happens here, in the connection's own thread, so that a silent caller delays nobody."""
        request.settimeout(_SILENCE_S)
        try:
            secured = self._context.wrap_socket(request, server_side=True)
        except OSError as error:
            print(f"refused {client_address[0]}: its TLS handshake failed: {error}", file=sys.stderr)
            return
        with secured, contextlib.suppress(OSError):
            super().finish_request(secured, client_address)


class _Caller(BaseHTTPRequestHandler):
    server: Gate
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self) -> None:
        self._superlink = HTTPSConnection(
            LOOPBACK, self.server.superlink_port, timeout=_SILENCE_S, context=self.server.trust
        )
        with contextlib.closing(self._superlink):
            super().handle()

    def do_POST(self) -> None:
        length = self.headers.get("content-length", "0")
        if not _FLEET_CALL.fullmatch(self.path):
            return self.send_error(HTTPStatus.FORBIDDEN, "Only Flower's Fleet API is served here")
        if not re.fullmatch(r"[0-9]{1,12}", length) or int(length) > _BODY_BYTES:
            return self.send_error(HTTPStatus.REQUEST_ENTITY_TOO_LARGE)
        request = self.rfile.read(int(length))
        try:
            response, body = self._hold(request)
        except OSError, HTTPException:
            return self.send_error(HTTPStatus.SERVICE_UNAVAILABLE)  # which a SuperNode tries again
        if response.status == HTTPStatus.FORBIDDEN and self.path in STOPPED:
            return self._reply(HTTPStatus.OK, {}, STOPPED[self.path])
        self._reply(response.status, _passed_on(response.getheaders()), body)

    def _reply(self, status: int, headers: dict[str, str], body: bytes) -> None:
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        for start in range(0, len(body), _SLICE_BYTES):
            self.wfile.write(body[start : start + _SLICE_BYTES])

    def log_message(self, format: str, *args: Any) -> None:
        """SuperNodes call several times a second."""

    def _hold(self, request: bytes) -> tuple[HTTPResponse, bytes]:
        """A SuperNode that finds no message sleeps for three seconds, so keep its call open a while for one."""
        until = clock.now() + _HOLD_S
        response, body = self._ask(request)
        while response.status == HTTPStatus.OK and body == NOT_YET.get(self.path):
            time.sleep(_ASK_AGAIN_S)
            if (left_s := until - clock.now()) <= 0 or not self.server.turn.acquire(timeout=left_s):
                break
            time.sleep(_TURN_S)
            self.server.turn.release()
            response, body = self._ask(request)
        return response, body

    def _ask(self, request: bytes) -> tuple[HTTPResponse, bytes]:
        link = self._superlink
        if link.sock and _is_readable(link.sock):  # the SuperLink has closed an idle connection
            link.close()
        link.request("POST", self.path, request, _passed_on(self.headers.items()))
        response = link.getresponse()
        return response, response.read()


def _is_readable(connection: socket.socket) -> bool:
    with selectors.DefaultSelector() as selector:  # select() itself takes no descriptor past 1,023
        selector.register(connection, selectors.EVENT_READ)
        return bool(selector.select(0))


def _passed_on(headers: list[tuple[str, str]]) -> dict[str, str]:
    return {name: value for name, value in headers if name.lower() not in _OWN_HEADERS}
