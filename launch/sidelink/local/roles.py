"""What each process of a local run does. `announce` passes a service's address to the supervisor."""

from collections.abc import Callable, Sequence
from typing import cast

from flwr.app import Context, RecordDict, UserConfig

from sidelink.local.brief import Brief
from sidelink_client import app as client_app
from sidelink_client.device import Device
from sidelink_client.host import Host
from sidelink_client.node import Nodes
from sidelink_server.edge import EdgeService
from sidelink_server.grid import StreamGrid
from sidelink_shared.data.device_file import read_device_file
from sidelink_shared.fleet import DeviceSpec
from sidelink_shared.job import Job
from sidelink_shared.wire import flower
from sidelink_shared.wire.access import Token

Announce = Callable[[str], None]

_PATIENCE_S = 30.0  # for a client process that has yet to join


def server(brief: Brief, job: Job, announce: Announce) -> None:
    grid = StreamGrid(job.scenario.runtime, Token(brief.secret))
    announce(grid.address)
    from sidelink_server.app import app  # after the fork, so that no client holds the planner

    config: UserConfig = {
        "job": str(brief.workspace.job),
        "test": str(brief.workspace.test),
        "out": str(brief.folder),
        "patience-s": _PATIENCE_S,
        "commanded-at": brief.commanded_at,
    }
    app(grid, Context(flower.RUN_ID, flower.SERVER_NODE_ID, {}, RecordDict(), config))


def edge(brief: Brief, job: Job, announce: Announce) -> None:
    service = EdgeService(job, Token(brief.secret))
    announce(service.server.address)
    service.server.wait()


def clients(brief: Brief, job: Job, specs: Sequence[DeviceSpec], server_address: str, edge_address: str | None) -> None:
    access = Token(brief.secret)
    host = Host(job, [spec.name for spec in specs], access, edge_address)
    contexts = []
    for spec in specs:
        device = Device(host, spec, read_device_file(brief.workspace.shard(spec.index), job.shape, 0))
        config = cast(UserConfig, {"device": device})
        contexts.append(Context(flower.RUN_ID, flower.FIRST_NODE_ID + spec.index, config, RecordDict(), {}))
    Nodes(client_app.app, contexts, job.scenario.runtime).serve(server_address, access)
