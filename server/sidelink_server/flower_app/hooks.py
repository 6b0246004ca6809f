"""What never crosses the Grid: the server's own evaluation, the final model, and waiting for nodes.

Flower's three round loops are wrapped in the server's process, for as long as the ServerApp runs.
"""

import contextlib
import inspect
import time
from collections.abc import Iterable, Iterator
from typing import Any
from unittest import mock

from flwr.app import Array, ArrayRecord, Message
from flwr.common import parameters_to_ndarrays
from flwr.server import Server, SimpleClientManager
from flwr.server.workflow import DefaultWorkflow
from flwr.server.workflow.constant import MAIN_PARAMS_RECORD
from flwr.serverapp import Grid
from flwr.serverapp.strategy import Result, Strategy, strategy_utils
from flwr.serverapp.strategy import strategy as strategy_module

from sidelink_server.flower_app.grid import FleetGrid
from sidelink_server.flower_app.presence import Presence
from sidelink_server.flower_app.rounds import Rounds
from sidelink_shared.transport import flower

_LOOK_AGAIN_S = 0.2


class Hooks:
    def __init__(self, grid: FleetGrid, rounds: Rounds, presence: Presence, devices: int) -> None:
        self._grid, self._rounds, self._presence, self._devices = grid, rounds, presence, devices
        self._result: tuple[int, str, dict[str, Array]] | None = None  # the round, the loop and the arrays
        self._real_sleep = time.sleep

    @contextlib.contextmanager
    def installed(self) -> Iterator[None]:
        with contextlib.ExitStack() as patches:
            for owner, name, wrapper in (
                (Strategy, "start", self._start),
                (Server, "fit", self._fit),
                (DefaultWorkflow, "__call__", self._workflow),
                (SimpleClientManager, "wait_for", self._wait_for),
            ):
                patches.enter_context(mock.patch.object(owner, name, _around(getattr(owner, name), wrapper)))
            for module in (strategy_module, strategy_utils):
                patches.enter_context(mock.patch.object(module, "send_and_receive", _send_and_receive))
            patches.enter_context(mock.patch.object(strategy_utils, "sleep", self._sleep_for_nodes))
            patches.enter_context(mock.patch.object(time, "sleep", self._sleep))
            yield

    def final_arrays(self) -> tuple[str, dict[str, Array]] | None:
        """Where they come from, and the arrays. A loop's result counts only if no round came after it."""
        if self._result and self._result[0] == self._rounds.number and self._result[2]:
            return self._result[1:]
        return ("the last evaluation", self._rounds.evaluated) if self._rounds.evaluated else None

    def _start(self, start: Any, arguments: dict[str, Any]) -> Result:
        if evaluate := arguments.get("evaluate_fn"):

            def observed(round_: int, arrays: ArrayRecord) -> Any:
                self._rounds.metrics.add_server((figures := evaluate(round_, arrays)) or {})
                return figures

            arguments["evaluate_fn"] = observed
        result = start(**arguments)
        self._result = (self._rounds.number, "Strategy.start", dict(result.arrays))
        return result

    def _fit(self, fit: Any, arguments: dict[str, Any]) -> Any:
        server = arguments["self"]
        workers = server.max_workers or self._devices  # the default depends on this host's cores
        with self._observing(server.strategy), mock.patch.object(server, "max_workers", workers):
            history = fit(**arguments)
        if server.parameters.tensor_type == flower.NUMPY_ARRAY:
            arrays = dict(ArrayRecord(parameters_to_ndarrays(server.parameters)))
            self._result = (self._rounds.number, "Server.fit", arrays)
        return history

    def _workflow(self, call: Any, arguments: dict[str, Any]) -> None:
        context = arguments["context"]
        with self._observing(context.strategy, pooled=False):
            call(**arguments)
        self._result = (self._rounds.number, "DefaultWorkflow", dict(context.state[MAIN_PARAMS_RECORD]))

    @contextlib.contextmanager
    def _observing(self, strategy: Any, pooled: bool = True) -> Iterator[None]:
        """A strategy of the older kind. `pooled` says that each of its clients is called from a thread."""

        def evaluated(outcome: Any) -> None:
            if outcome:
                self._rounds.metrics.add_server({**outcome[1], "loss": outcome[0]})

        def configured(instructions: Any) -> None:
            self._grid.announce(client.node_id for client, _ in instructions or ())

        observers = dict.fromkeys(("configure_fit", "configure_evaluate") if pooled else (), configured)
        with contextlib.ExitStack() as patches:
            for name, observer in {**observers, "evaluate": evaluated}.items():
                patches.enter_context(mock.patch.object(strategy, name, _then(getattr(strategy, name), observer)))
            yield

    def _wait_for(self, wait_for: Any, arguments: dict[str, Any]) -> bool:
        """Unless told otherwise, the older strategies wait a day for their minimum of clients."""
        if "timeout" in arguments:
            return wait_for(**arguments)
        while arguments["self"].num_available() < arguments["num_clients"]:  # which counts the nodes again
            self._sleep_for_nodes(_LOOK_AGAIN_S)
        return True

    def _sleep_for_nodes(self, seconds: float) -> None:
        if not self._presence.wait_for_arrival():
            self._real_sleep(seconds)

    def _sleep(self, seconds: float) -> None:
        self._presence.slept()
        self._real_sleep(seconds)


def _send_and_receive(grid: Grid, messages: Iterable[Message], timeout: float) -> list[Message]:
    """Flower's own polls once a second, and keeps its timeout by the wall clock, not in modelled time."""
    return list(grid.send_and_receive(messages, timeout=timeout))


def _around(method: Any, wrapper: Any) -> Any:
    """A method that calls `wrapper` with the original and with its arguments by name."""
    signature = inspect.signature(method)
    return lambda *args, **kwargs: wrapper(method, signature.bind(*args, **kwargs).arguments)


def _then(function: Any, observer: Any) -> Any:
    def observed(*args: Any, **kwargs: Any) -> Any:
        observer(result := function(*args, **kwargs))
        return result

    return observed
