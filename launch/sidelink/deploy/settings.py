"""The files in a host's folder, and the settings that its owner may edit."""

import ipaddress
import re
import socket
import tomllib
from pathlib import Path
from typing import Annotated, ClassVar, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, StrictBool, ValidationError

from sidelink_shared.config.fields import Name, Section, Share, Whole
from sidelink_shared.data.files import reading
from sidelink_shared.errors import InputError

JOB, TEST, DATA, TABLES, NETWORK, CODE = "job.json", "test.npz", "data.npz", "tables", "network.npz", "code"
NODE_KEY, NODES, SECRET, APP, FLOWER_HOME = "node.key", "nodes", "local.secret", "app", "flower"
LOOPBACK = "127.0.0.1"
LAST_PORT = 65_535

_HOST_NAME = r"(?=.{1,253}$)(?![\d.]+$)([a-zA-Z0-9]([\w-]{0,61}[a-zA-Z0-9])?\.)*[a-zA-Z0-9]([\w-]{0,61}[a-zA-Z0-9])?"


def ip_address(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(host)
    except ValueError:
        return None


def checked_host(host: str) -> str:
    address = ip_address(host)
    if (address.is_unspecified or "%" in host) if address else not re.fullmatch(_HOST_NAME, host, re.ASCII):
        raise ValueError("should be a host name or an IP address that other hosts can reach, with no port")
    return host


def endpoint(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def interface(host: str) -> str:
    """Where to listen so as to be reached as `host`, which may be a router's address, or a name for IPv4 or IPv6."""
    address = ip_address(LOOPBACK if host == "localhost" else host)
    if address and address.is_loopback:
        return str(address)
    return "::" if (address.version == 6 if address else socket.has_dualstack_ipv6()) else "0.0.0.0"


Host = Annotated[str, AfterValidator(checked_host)]
Port = Annotated[Whole, Field(ge=1, le=LAST_PORT)]


class Settings(Section):
    FILE: ClassVar[str]

    @classmethod
    def read(cls, folder: Path) -> Self:
        path = folder / cls.FILE
        with reading(path, "TOML file"):
            tree = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        try:
            return cls.model_validate(tree)
        except ValidationError as error:
            detail = error.errors()[0]
            key = ".".join(str(part) for part in detail["loc"][:2])
            cause = "unknown key" if detail["type"] == "extra_forbidden" else detail["msg"]
            raise InputError(f"{path}: {key}: {cause.removeprefix('Value error, ').removeprefix('Input ')}") from None


class ServerSettings(Settings):
    FILE = "server.toml"
    address: Host
    port: Port
    superlink_port: Port


class EdgeSettings(Settings):
    FILE = "edge.toml"
    address: Host
    port: Port


def _borrowers(value: object) -> object:
    if value != "anyone" and not isinstance(value, list | tuple):
        raise ValueError('should be a list of device names, or "anyone"')
    return value


class Sharing(Section):
    """What may leave a device. Whatever its owner has not turned on is off."""

    lends_to: Annotated[Literal["anyone"] | tuple[Name, ...], BeforeValidator(_borrowers)] = ()
    uses_edge: StrictBool = False
    shares_label_counts: StrictBool = False
    private_fraction: Share = 0.0


class DeviceSettings(Settings):
    FILE = "device.toml"
    name: str
    data: Path
    address: Host | None = None  # None is this host's address on its route to the server
    server: Host
    edge: Host | None = None
    edge_port: Port
    peer_port: Port
    device_port: Port
    supernode_port: Port
    sharing: Sharing = Sharing()
