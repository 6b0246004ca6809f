"""The parent of a run's processes, started with `python -m`. It imports once, forks, and watches.

The brief arrives as one line on stdin. When stdin closes, because the launcher said so or died, the run stops.
Failures leave as lines on stdout.
"""

import gc
import logging
import os
import select
import shutil
import signal
import sys
from collections.abc import Callable
from functools import partial

from sidelink.local import roles
from sidelink.local.children import FAILED, STOPPED, Children
from sidelink.local.launch_spec import LaunchSpec
from sidelink_server.record import files, folder
from sidelink_shared.config import fleet
from sidelink_shared.config.job import Job
from sidelink_shared.errors import InputError, explain
from sidelink_shared.system import clock

_LOOK_AGAIN_S = 0.02
_GRACE_S = 2.0  # for the server to close the run folder


class Supervisor:
    def __init__(self, brief: LaunchSpec, children: Children) -> None:
        self._brief, self._children = brief, children
        self._job = Job.model_validate_json(brief.workspace.job.read_bytes())
        self._clients: dict[str, Callable[[], None]] = {}
        self._devices: dict[str, list[str]] = {}

    def start(self) -> None:
        brief, job, children = self._brief, self._job, self._children
        specs = fleet.devices(job.scenario)
        roles.preload(job)  # so that every child shares what the model imports
        gc.freeze()  # or the collector would touch, and so copy, every inherited page
        server = children.start_service("server", partial(roles.server, brief, job))
        needs_edge = job.edge_on or job.scenario.runtime.clock == "host"
        edge = children.start_service("edge", partial(roles.edge, brief, job)) if needs_edge else None
        for number in range(brief.processes):
            group = specs[number :: brief.processes]
            name = group[0].name if len(group) == 1 else f"clients_{number}"
            self._clients[name] = partial(roles.clients, brief, job, group, server, edge)
            self._devices[name] = [spec.name for spec in group]
            children.start(name, self._clients[name])
        self._list_processes()

    def watch(self) -> int:
        """Wait for the run to end, and return its exit status."""
        restart_after_s = self._job.scenario.runtime.restart_after_s
        restarts: dict[str, float] = {}
        while not select.select([sys.stdin], [], [], _LOOK_AGAIN_S)[0]:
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
        files.write_json(self._brief.folder / "logs" / "processes.json", {"supervisor": os.getpid()} | pids)


def _stop(children: Children) -> None:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    children.signal("server", signal.SIGTERM)
    deadline = clock.now() + _GRACE_S
    while "server" in children.names.values() and clock.now() < deadline:
        select.select([], [], [], _LOOK_AGAIN_S)
        children.reap()
    children.kill_all()
    os.killpg(os.getpid(), signal.SIGTERM)  # whatever a user's code started; this process leads the group


def main() -> int:
    logging.getLogger("flwr").setLevel(logging.WARNING)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if not (line := sys.stdin.readline()):
        return STOPPED
    brief = LaunchSpec.model_validate_json(line)
    sys.path += [entry for entry in brief.python_path if entry not in sys.path]
    children = Children(brief.folder / "logs", os.dup(sys.stdout.fileno()))
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # whatever a user's module prints is no report
    try:
        folder.lock(brief.folder)
        supervisor = Supervisor(brief, children)
        supervisor.start()
        return supervisor.watch()
    except KeyboardInterrupt:
        return STOPPED
    except Exception as error:
        children.report(explain(error), isinstance(error, InputError))
        return FAILED
    finally:
        _stop(children)
        shutil.rmtree(brief.workspace.path, ignore_errors=True)


if __name__ == "__main__":
    os._exit(main())
