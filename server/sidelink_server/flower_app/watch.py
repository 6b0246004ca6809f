"""Noticing devices that come and go, and a ServerApp that waits for nodes that will never come."""

import threading
import time

from flwr.app import Message, RecordDict
from flwr.serverapp import Grid

from sidelink_server.record.recorder import Recorder
from sidelink_server.rounds.node_polls import NodePolls
from sidelink_shared.config.scenario import Runtime
from sidelink_shared.errors import InputError, RunError
from sidelink_shared.system import clock
from sidelink_shared.transport import orders
from sidelink_shared.transport.timing import LOAD

APP_THREAD = "ServerApp"
_LOOK_AGAIN_S = 0.02


class Watch:
    def __init__(self, grid: Grid, runtime: Runtime, names: dict[int, str], recorder: Recorder) -> None:
        self._grid, self._runtime, self._names, self._recorder = grid, runtime, names, recorder
        self.patience_s = runtime.heartbeat_timeout_s + (runtime.restart_after_s or 0)
        self._present: set[int] = set()
        self._polls = NodePolls(self.patience_s)
        self._last_loss = ""
        self.failure: RunError | None = None  # kept here too, since the ServerApp may catch what is raised in it

    def gather(self, patience_s: float) -> None:
        """Wait for the fleet, and for every device to import the ClientApp."""
        since = clock.now()
        while len(self._present) < len(self._names) and clock.now() - since < patience_s:
            time.sleep(_LOOK_AGAIN_S)
            if (present := set(self._grid.get_node_ids())) != self._present:
                self._present, since = present, clock.now()
        for node in sorted(self._names.keys() - self._present):
            self._recorder.event("device_missing", self._names[node], "it did not join in time")
        for reply in self._grid.send_and_receive([Message(RecordDict(), node, LOAD) for node in sorted(self._present)]):
            if reply.has_error() and reply.error.code == orders.Failure.BAD_INPUT:
                raise InputError(reply.error.reason)
        self.require_devices()

    def poll(self) -> None:
        present = set(self._grid.get_node_ids())
        for node in sorted(self._present - present):
            name, reason = self._names[node], "its process ended or stopped answering heartbeats"
            self._last_loss = f" The last one lost was {name}: {reason}"
            self._recorder.event("device_lost", name, f"lost: {reason}")
        for node in sorted(present - self._present):
            self._recorder.event("device_joined", self._names[node], "it has joined; a new process has a new Context")
        self._present = present

    def require_devices(self) -> None:
        """With too few devices, give those that will be restarted time to return, then fail."""
        give_up_at = clock.now() + (0 if self._runtime.restart_after_s is None else self.patience_s)
        self.poll()
        while len(self._present) < (least := self._runtime.min_devices):
            if clock.now() >= give_up_at:
                raise self._fail(f"too few devices: {self._left()}, and runtime.min_devices is {least}.")
            time.sleep(_LOOK_AGAIN_S)
            self.poll()

    def on_app_thread(self) -> bool:
        return threading.current_thread().name == APP_THREAD

    def exchanged(self) -> None:
        self._polls = NodePolls(self.patience_s)

    def counted_nodes(self) -> None:
        if self.on_app_thread() and self._polls.in_vain():
            raise self.waited_in_vain()

    def waited_in_vain(self) -> RunError:
        return self._fail(
            f"the ServerApp has waited {self.patience_s:g} s for more nodes, but {self._left()}; "
            "lower its minimum number of nodes, or give the scenario more devices."
        )

    def _left(self) -> str:
        return f"{len(self._present)} of the fleet's {len(self._names)} are connected"

    def _fail(self, message: str) -> RunError:
        self.failure = RunError(message + self._last_loss)
        return self.failure
