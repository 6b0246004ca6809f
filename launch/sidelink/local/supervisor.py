"""The parent of a run's processes. It imports once, forks, and watches.

Its stdin is a socket, which brings the parcel and the run folder's lock. When that closes, because the launcher said
so or died, the run stops. Failures leave as lines on stdout.
"""

import contextlib
import gc
import json
import logging
import os
import resource
import select
import signal
import socket
import sys
from collections.abc import Callable
from functools import partial

from sidelink.local import parcel, roles
from sidelink.local.children import FAILED, STOPPED, Children
from sidelink.local.launch_spec import LaunchSpec
from sidelink_server.record import files
from sidelink_shared.config import fleet
from sidelink_shared.config.job import Job
from sidelink_shared.errors import InputError, explain
from sidelink_shared.system import clock

_LOOK_AGAIN_S = 0.02
_AMPLE_FILES = 10_240  # the most that macOS grants
_USUAL_GC_ALLOCATIONS = 2000
_GRACE_S = 2.0  # for the server to close the run folder


class Supervisor:
    def __init__(self, spec: LaunchSpec, samples: int, children: Children) -> None:
        self._spec, self._job, self._samples, self._children = spec, spec.job, samples, children
        self._clients: dict[str, Callable[[], None]] = {}
        self._devices: dict[str, list[str]] = {}

    def start(self) -> None:
        spec, job, children = self._spec, self._job, self._children
        devices = fleet.devices(job.scenario)
        roles.preload(job)  # so that every child shares what the model imports
        gc.freeze()  # or the collector would touch, and so copy, every inherited page
        gc.set_threshold(_USUAL_GC_ALLOCATIONS)  # users' code may leave large tensors in cycles
        needs_edge = isinstance(job, Job) and job.needs_edge
        edge = children.start_service("edge", partial(roles.edge, spec)) if needs_edge else None
        server = children.start_service("server", partial(roles.server, spec, self._samples, edge))
        for number in range(spec.processes):
            group = devices[number :: spec.processes]
            name = group[0].name if len(group) == 1 else f"clients_{number}"
            self._clients[name] = partial(roles.clients, spec, self._samples, group, server, edge)
            self._devices[name] = [device.name for device in group]
            children.start(name, self._clients[name])
        self._list_processes()

    def watch(self) -> int:
        """Wait for the run to end, and return its exit status."""
        restart_after_s = self._job.scenario.runtime.restart_after_s
        restarts: dict[str, float] = {}
        server = self._children.watch("server")
        while not select.select([sys.stdin], [], [], _LOOK_AGAIN_S)[0]:
            self._children.check(server, "server")
            for name, status in self._children.reap():
                if name == "server" and status < 0:
                    self._children.report(f"the server was killed by {signal.Signals(-status).name}")
                if name == "server" or status == FAILED:
                    return status if status >= 0 else FAILED
                if name in self._clients and restart_after_s is not None:
                    restarts[name] = clock.now() + restart_after_s
            for name in [name for name, due in restarts.items() if due <= clock.now()]:
                del restarts[name]
                self._children.start(name, self._clients[name])
                self._list_processes()
        return STOPPED

    def _list_processes(self) -> None:
        """logs/processes.json: the process id of the server, the edge and each device."""
        pids = {part: pid for pid, name in self._children.names.items() for part in self._devices.get(name, [name])}
        files.write_json(self._spec.folder / "logs" / "processes.json", {"supervisor": os.getpid()} | pids)


def _stop(children: Children) -> None:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    children.signal("server", signal.SIGTERM)
    deadline = clock.now() + _GRACE_S
    while "server" in children.names.values() and clock.now() < deadline:
        select.select([], [], [], _LOOK_AGAIN_S)
        children.reap()
    children.kill_all()
    os.killpg(os.getpid(), signal.SIGTERM)  # whatever a user's code started; this process leads the group


def _allow_files() -> None:
    """Raise this process's soft limit, which is often far below the hard one."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft < _AMPLE_FILES:
        with contextlib.suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (_AMPLE_FILES if hard < 0 else min(hard, _AMPLE_FILES), hard))


def main() -> int:
    logging.getLogger("flwr").setLevel(logging.WARNING)
    logging.getLogger("sidelink").setLevel(logging.INFO)
    logging.getLogger("sidelink").addHandler(logging.StreamHandler())
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    _allow_files()
    with socket.socket(fileno=os.dup(sys.stdin.fileno())) as channel:
        place, descriptors, _, _ = socket.recv_fds(channel, 1024, 2)
    if not place:
        return STOPPED
    for descriptor in descriptors:  # forks keep them, and programs that a user's code starts do not
        os.set_inheritable(descriptor, False)
    samples, _lock = descriptors
    spec = LaunchSpec.model_validate_json(parcel.get_array(samples, json.loads(place)).tobytes())
    sys.path += [entry for entry in spec.python_path if entry not in sys.path]
    children = Children(
        spec.folder / "logs", os.dup(sys.stdout.fileno()), spec.job.scenario.runtime.heartbeat_timeout_s
    )
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # whatever a user's module prints is no report
    try:
        supervisor = Supervisor(spec, samples, children)
        supervisor.start()
        return supervisor.watch()
    except KeyboardInterrupt:
        return STOPPED
    except Exception as error:
        children.report(explain(error), isinstance(error, InputError))
        return FAILED
    finally:
        _stop(children)


if __name__ == "__main__":
    os._exit(main())
