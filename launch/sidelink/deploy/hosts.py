"""What each long-lived process of a deployment does. Each reads its own folder, and imports only what it needs."""

import contextlib
import os
import socket
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from sidelink.deploy import settings as files
from sidelink.deploy.settings import LOOPBACK, DeviceSettings, EdgeSettings, ServerSettings, endpoint, interface
from sidelink_shared.config import fleet, limits
from sidelink_shared.config.job import Job
from sidelink_shared.config.job_file import read_job
from sidelink_shared.errors import InputError, RunError
from sidelink_shared.learning.descent import Learner
from sidelink_shared.transport import tls
from sidelink_shared.transport.network import GrpcNetwork

Announce = Callable[[str], None]

_LOOK_AGAIN_S = 0.2


def serve_device(folder: Path, announce: Announce) -> None:
    from sidelink_client import service
    from sidelink_client.device import Device
    from sidelink_client.host import Host
    from sidelink_shared.data.device_file import read_device_file

    settings, job = DeviceSettings.read(folder), read_job(folder / files.JOB)
    spec = own_spec(folder, settings, job)
    own = read_device_file(folder / settings.data, job.shape, (1 + spec.index) * limits.SAMPLES)
    address = settings.address or _address_towards(settings.server, settings.peer_port)
    edge = settings.edge and endpoint(settings.edge, settings.edge_port)
    listen, advertised = (endpoint(host, settings.peer_port) for host in (interface(address), address))
    timeout_s = job.scenario.runtime.heartbeat_timeout_s
    network = GrpcNetwork(tls.MutualTls.read(folder), timeout_s, listen)
    device = Device(Host(job, Learner(job.scenario, job.shape), [spec.name], network, edge, advertised), spec, own)
    server = service.serve(device, settings.device_port, folder / files.SECRET, timeout_s)
    announce(f"{spec.name} is ready at {advertised} with {len(own):,} samples. It shares {_shared(spec)}.")
    server.wait()


def own_spec(folder: Path, settings: DeviceSettings, job: Job) -> fleet.DeviceSpec:
    """The scenario's device, with the limits that its owner has set in place of the scenario's."""
    specs, sharing = {spec.name: spec for spec in fleet.devices(job.scenario)}, settings.sharing
    lends_to = None if sharing.lends_to == "anyone" else sharing.lends_to
    for key, name in [("name", settings.name), *(("sharing.lends_to", name) for name in lends_to or ())]:
        if name not in specs:
            raise InputError(f"{folder / settings.FILE}: {key}: the scenario has no device named {name!r}")
    spec = replace(specs[settings.name], **sharing.model_dump())
    return replace(spec, lends_to=lends_to)


def serve_edge(folder: Path, announce: Announce) -> None:
    from sidelink_server.edge import EdgeService

    settings, job = EdgeSettings.read(folder), read_job(folder / files.JOB)
    listen = endpoint(interface(settings.address), settings.port)
    network = GrpcNetwork(
        tls.MutualTls.read(folder, admits_server=True), job.scenario.runtime.heartbeat_timeout_s, listen
    )
    service = EdgeService(job, Learner(job.scenario, job.shape), network)
    announce(f"The edge is ready at {endpoint(settings.address, settings.port)}.")
    service.server.wait()


def serve_gate(folder: Path, announce: Announce) -> None:
    """The port opens only when the SuperLink knows every node's key, since it turns an unknown node away for good."""
    from sidelink.deploy import gate, templates
    from sidelink_shared.transport.flower_daemons import SuperLink

    settings = ServerSettings.read(folder)
    public_keys = node_keys(folder)
    (folder / files.FLOWER_HOME).mkdir(exist_ok=True)
    (folder / files.FLOWER_HOME / "config.toml").write_text(templates.flower_connections(folder, settings), "utf-8")
    _wait_for(settings.superlink_port)
    with SuperLink.at(endpoint(LOOPBACK, settings.superlink_port), folder / tls.AUTHORITY) as superlink:
        for key in public_keys.values():
            superlink.register(key)
    with gate.Gate(folder, settings) as server:
        announce(f"The server is ready at {endpoint(settings.address, settings.port)} for {len(public_keys)} devices.")
        server.serve_forever()


def node_keys(folder: Path) -> dict[str, bytes]:
    """From the server's folder, each device's public key by its name."""
    return {path.stem: path.read_bytes() for path in sorted((folder / files.NODES).glob("*.pem"))}


def serve_relay(folder: Path) -> None:
    """Messages wait in the SuperNode until the device has loaded its data."""
    from sidelink_client.relay import relay

    settings = DeviceSettings.read(folder)
    os.chdir(folder)  # the node's configuration names the secret by a relative path
    _wait_for(settings.device_port)
    _wait_for(settings.supernode_port)
    relay(settings.supernode_port, Path(files.SECRET))


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return not probe.connect_ex((LOOPBACK, port))


def _wait_for(port: int) -> None:
    while not is_listening(port):
        time.sleep(_LOOK_AGAIN_S)


def _address_towards(host: str, port: int) -> str:
    """IPv4 if that has a route. Connecting a datagram socket sends nothing: it only asks the system for the route."""
    try:
        *others, last = sorted(socket.getaddrinfo(host, port, type=socket.SOCK_DGRAM))
        for family, *_, address in others:
            with contextlib.suppress(OSError):
                return _source_address(family, address)
        return _source_address(last[0], last[-1])
    except OSError as error:
        raise RunError(f"cannot reach the server, {host}: {error.strerror}") from None


def _source_address(family: socket.AddressFamily, destination: tuple[Any, ...]) -> str:
    with socket.socket(family, socket.SOCK_DGRAM) as probe:
        probe.connect(destination)
        return probe.getsockname()[0]


def _shared(spec: fleet.DeviceSpec) -> str:
    peers = "any device" if spec.lends_to is None else ", ".join(spec.lends_to)
    allowed = {
        f"samples with {peers}": peers,
        "samples with the edge": spec.uses_edge,
        "label counts with the server": spec.shares_label_counts,
    }
    return "; ".join(text for text, on in allowed.items() if on) or "no samples and no label counts"
