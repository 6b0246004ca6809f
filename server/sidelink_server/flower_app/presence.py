"""The nodes that a user's ServerApp sees, and what happens when it waits for more."""

import math
import threading

from sidelink_server.flower_app.fleet import Fleet
from sidelink_server.flower_app.rounds import Rounds
from sidelink_server.rounds.fleet_world import FleetWorld
from sidelink_server.rounds.node_polls import NodePolls
from sidelink_shared.config.scenario import Runtime
from sidelink_shared.errors import RunError
from sidelink_shared.system import clock
from sidelink_shared.transport import flower

APP_THREAD = "ServerApp"
_MOST_ARRIVALS = 10_000  # in one wait for nodes


def on_app_thread() -> bool:
    return threading.current_thread().name == APP_THREAD


class Presence:
    """A node is listed while its process is connected and its device is online in modelled time."""

    def __init__(self, fleet: Fleet, world: FleetWorld, rounds: Rounds, runtime: Runtime) -> None:
        self._fleet, self._world, self._rounds, self._runtime = fleet, world, rounds, runtime
        self.failure: RunError | None = None  # kept here too, since the ServerApp may catch what is raised in it
        self._patience_s = runtime.heartbeat_timeout_s + (runtime.restart_after_s or 0)
        self.exchanged()

    def exchanged(self) -> None:
        """The ServerApp has sent or asked for messages, so it is not waiting for nodes."""
        self._polls, self._arrivals = NodePolls(self._patience_s), 0
        self._counted = self._slept = False

    def slept(self) -> None:
        """An app that counts the nodes, sleeps and counts again is waiting for more."""
        self._slept |= self._counted and on_app_thread()

    def node_ids(self) -> list[int]:
        if on_app_thread():
            if self._slept or not self._online():
                self.wait_for_arrival()
            self._counted, self._slept = True, False
            if self._polls.in_vain():
                raise self._waited_in_vain()
        return self._online()

    def wait_for_arrival(self) -> bool:
        """Let modelled time pass until a device that is offline comes online. False if none ever will."""
        with self._fleet.lock:
            now_s, world = self._rounds.now_s, self._world
            online = world.online(now_s)
            indexes = [node - flower.FIRST_NODE_ID for node in self._fleet.membership.nodes.values()]
            at_s = min([float(world.until_s[index]) for index in indexes if not online[index]], default=math.inf)
            if at_s == math.inf or self._arrivals >= _MOST_ARRIVALS:
                return False
            self._rounds.now_s, self._arrivals, self._counted = at_s, self._arrivals + 1, False
        clock.Pacer(self._runtime, None).wait_until(at_s - now_s)
        self._polls = NodePolls(self._patience_s)
        return True

    def _online(self) -> list[int]:
        with self._fleet.lock:
            online = self._world.online(self._rounds.now_s)
            return [node for node in self._fleet.membership.nodes.values() if online[node - flower.FIRST_NODE_ID]]

    def _waited_in_vain(self) -> RunError:
        state = "connected" if self._world.always_online else "online (see devices[].availability)"
        self.failure = RunError(
            f"the ServerApp has waited {self._patience_s:g} s for more nodes, but {len(self._online())} of the fleet's "
            f"{len(self._world.specs)} are {state}; lower its minimum number of nodes, or give the scenario more "
            f"devices.{self._fleet.membership.last_loss}"
        )
        return self.failure
