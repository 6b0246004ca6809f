"""What each process of a local run does. `announce` passes a service's address to the supervisor."""

import contextlib
import importlib
import importlib.util
import os
import re
import sys
import time
from collections.abc import Callable, Sequence
from typing import cast

from flwr.app import Context, RecordDict, UserConfig

from sidelink.local import parcel
from sidelink.local.launch_spec import LaunchSpec
from sidelink_client import app as client_app
from sidelink_client.device import Device
from sidelink_client.flower_app.meter import Meter
from sidelink_client.flower_app.timed_app import TimedApp
from sidelink_client.host import Host
from sidelink_client.node import Nodes
from sidelink_server.edge import EdgeService
from sidelink_server.transport.grid import StreamGrid
from sidelink_shared.config.fleet import DeviceSpec
from sidelink_shared.config.flower_project import Project, read_project
from sidelink_shared.config.job import BaseJob, Job, ProjectJob
from sidelink_shared.learning import models
from sidelink_shared.learning.descent import Learner
from sidelink_shared.transport import flower
from sidelink_shared.transport.access import Token
from sidelink_shared.transport.network import GrpcNetwork

Announce = Callable[[str], None]

_PATIENCE_S = 30.0  # for a client process that has yet to join


def preload(job: BaseJob) -> None:
    """Import, before the fork, the heavy libraries that every process would import after it.

    Nothing may run: autograd, CUDA and thread pools do not survive a fork.
    """
    for name in ("grpc._channel", "grpc._server"):  # gRPC imports these at their first use
        importlib.import_module(name)
    if any(group.uplink_trace or group.downlink_trace for group in job.scenario.devices):
        importlib.import_module("pandas")
    if job.scenario.app:
        _preload_torch(read_project(job.scenario.app))
    else:
        models.preload(job.scenario)


def server(launch: LaunchSpec, samples: int, edge_address: str | None, announce: Announce) -> None:
    """`samples` is the parcel's descriptor."""
    job = launch.job
    grid = StreamGrid(job.scenario.runtime, Token(launch.secret))
    announce(grid.address)
    if isinstance(job, ProjectJob):
        from sidelink_server.flower_app.session import host

        return host(grid, job, launch.folder, _PATIENCE_S, launch.commanded_at)
    from sidelink_server.app import app  # after the fork, so that no client holds the planner

    config = {
        "job": job,
        "test": parcel.get(samples, launch.test),
        "edge": edge_address,
        "edge-network": _network(launch),
        "out": str(launch.folder),
        "patience-s": _PATIENCE_S,
        "commanded-at": launch.commanded_at,
    }
    app(grid, Context(flower.RUN_ID, flower.SERVER_NODE_ID, {}, RecordDict(), cast(UserConfig, config)))


def edge(launch: LaunchSpec, announce: Announce) -> None:
    assert isinstance(launch.job, Job)
    service = EdgeService(launch.job, Learner(launch.job.scenario, launch.job.shape), _network(launch))
    announce(service.server.address)
    service.server.wait()


def clients(
    launch: LaunchSpec, samples: int, specs: Sequence[DeviceSpec], server_address: str, edge_address: str | None
) -> None:
    job, access = launch.job, Token(launch.secret)
    if job.scenario.runtime.clock == "virtual":
        _wake_without_preempting()
    if isinstance(job, ProjectJob):
        _app_nodes(job, specs).serve(server_address, access)
    host = Host(job, Learner(job.scenario, job.shape), [spec.name for spec in specs], _network(launch), edge_address)
    contexts = []
    for spec in specs:
        device = Device(host, spec, parcel.get(samples, launch.shards[spec.index]))
        config = cast(UserConfig, {"device": device})
        contexts.append(Context(flower.RUN_ID, flower.FIRST_NODE_ID + spec.index, config, RecordDict(), {}))
    Nodes(client_app.app, contexts, job.scenario.runtime).serve(server_address, access)


def _network(launch: LaunchSpec) -> GrpcNetwork:
    return GrpcNetwork(Token(launch.secret), launch.job.scenario.runtime.heartbeat_timeout_s)


def _wake_without_preempting() -> None:
    """With no deadline to meet, a round is quicker if the server can send all its messages before a client runs."""
    if sys.platform == "linux":
        with contextlib.suppress(OSError):
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))


def _app_nodes(job: ProjectJob, specs: Sequence[DeviceSpec]) -> Nodes:
    project, meter, contexts = read_project(job.app), Meter(), []
    time.sleep = meter.sleep  # type: ignore[assignment]  # before the project is imported, for its process's life
    by_node = {flower.FIRST_NODE_ID + spec.index: spec for spec in specs}
    for node_id, spec in by_node.items():
        config: UserConfig = {"partition-id": spec.index, "num-partitions": job.scenario.device_count}
        contexts.append(Context(flower.RUN_ID, node_id, config, RecordDict(), dict(project.run_config)))
    return Nodes(TimedApp(project, job.scenario, by_node, meter), contexts, job.scenario.runtime, in_turn=True)


def _preload_torch(project: Project) -> None:
    """The project's own modules wait until after the fork, which what they start might not survive."""
    text = "\n".join(path.read_text(encoding="utf-8", errors="replace") for path in project.sources())
    named = set(re.findall(r"^\s*(?:import|from)\s+(torch|torchvision)\b", text, re.MULTILINE))
    if [importlib.import_module(name) for name in sorted(named) if importlib.util.find_spec(name)]:
        # The first optimiser imports this for seconds, which would be charged to round 1 as the device's work.
        importlib.import_module("torch._dynamo")
