"""Mutual TLS between machines. A certificate names a party, not an address, and both ends check that name."""

import hashlib
import ssl
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar

import grpc

from sidelink_shared.data.files import reading
from sidelink_shared.errors import InputError
from sidelink_shared.transport.access import Options

AUTHORITY, CERTIFICATE, KEY = "ca.crt", "host.crt", "host.key"  # files in each host's folder
SERVER = "server"  # the name under which it calls the edge, which no device can have
_DOMAIN = ".sidelink.invalid"
_LABEL_CHARACTERS = 40


def identity(name: str) -> str:
    """The DNS name in a party's certificate. It is a digest, since a device's name may hold any letter or a space."""
    return hashlib.sha256(name.encode()).hexdigest()[:_LABEL_CHARACTERS] + _DOMAIN


def server_context(folder: Path) -> ssl.SSLContext:
    """Also the check on a host's three files: gRPC itself would not say what is wrong with them."""
    for name in (AUTHORITY, CERTIFICATE, KEY):
        with reading(folder / name, "PEM file"):
            (folder / name).read_text(encoding="ascii")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    try:
        context.load_verify_locations(folder / AUTHORITY)
        context.load_cert_chain(folder / CERTIFICATE, folder / KEY)
    except ssl.SSLError:
        raise InputError(f"{folder}: {AUTHORITY}, {CERTIFICATE} or {KEY} is damaged, or from another host") from None
    return context


@dataclass(frozen=True)
class MutualTls:
    remote: ClassVar[bool] = True
    authority: bytes
    certificate: bytes
    key: bytes = field(repr=False)
    admits_server: bool = False  # only the edge does, so the server can hand no device any samples

    @classmethod
    def read(cls, folder: Path, admits_server: bool = False) -> MutualTls:
        server_context(folder)
        authority, certificate, key = ((folder / name).read_bytes() for name in (AUTHORITY, CERTIFICATE, KEY))
        return cls(authority, certificate, key, admits_server)

    @property
    def metadata(self) -> tuple[tuple[str, str], ...]:
        return ()

    def bind(self, server: grpc.Server, address: str) -> int:
        pair = (self.key, self.certificate)
        credentials = grpc.ssl_server_credentials([pair], self.authority, require_client_auth=True)
        return server.add_secure_port(address, credentials)

    def channel(self, address: str, name: str, options: Options) -> grpc.Channel:
        """Whoever supplied `address`, nothing is sent unless `name` is the one who answers there."""
        credentials = grpc.ssl_channel_credentials(self.authority, self.key, self.certificate)
        return grpc.secure_channel(address, credentials, [*options, ("grpc.ssl_target_name_override", identity(name))])

    def route(self, address: str, name: str) -> str:
        return f"{name}@{address}"

    def admits(self, context: grpc.ServicerContext, name: str | None) -> bool:
        certified = [entry.decode() for entry in context.peer_identities() or ()]
        if identity(SERVER) in certified and not self.admits_server:
            return False
        return any(entry.endswith(_DOMAIN) for entry in certified) if name is None else identity(name) in certified
