"""What never crosses the Grid: the server's own evaluation and the final model.

Flower's two round loops, `Strategy.start` and the older `Server.fit`, are wrapped in the server's process.
"""

import inspect
from typing import Any

from flwr.app import Array, ArrayRecord
from flwr.common import parameters_to_ndarrays
from flwr.server import Server, SimpleClientManager
from flwr.serverapp.strategy import Result, Strategy

from sidelink_server.flower_app.rounds import Rounds
from sidelink_server.flower_app.watch import Watch
from sidelink_shared.transport import flower


class Hooks:
    def __init__(self, rounds: Rounds, watch: Watch, devices: int) -> None:
        self._rounds, self._watch, self._devices = rounds, watch, devices
        self._result: tuple[int, str, dict[str, Array]] | None = None  # the round, the loop and the arrays

    def install(self) -> None:
        for owner, name, wrapper in (
            (Strategy, "start", self._start),
            (Server, "fit", self._fit),
            (SimpleClientManager, "wait_for", self._wait_for),
        ):
            setattr(owner, name, _around(getattr(owner, name), wrapper))

    def final_arrays(self) -> tuple[str, dict[str, Array]] | None:
        """Where they come from, and the arrays. A loop's result counts only if no round came after it."""
        if self._result and self._result[0] == self._rounds.number and self._result[2]:
            return self._result[1:]
        return ("the last evaluation", self._rounds.evaluated) if self._rounds.evaluated else None

    def _start(self, start: Any, arguments: dict[str, Any]) -> Result:
        if evaluate := arguments.get("evaluate_fn"):

            def observed(round_: int, arrays: ArrayRecord) -> Any:
                self._rounds.evaluated_on_server((figures := evaluate(round_, arrays)) or {})
                return figures

            arguments["evaluate_fn"] = observed
        result = start(**arguments)
        self._result = (self._rounds.number, "Strategy.start", dict(result.arrays))
        return result

    def _fit(self, fit: Any, arguments: dict[str, Any]) -> Any:
        server = arguments["self"]
        server.max_workers = server.max_workers or self._devices  # the default depends on this host's cores
        evaluate = server.strategy.evaluate

        def observed(*args: Any, **kwargs: Any) -> Any:
            if outcome := evaluate(*args, **kwargs):
                self._rounds.evaluated_on_server({**outcome[1], "loss": outcome[0]})
            return outcome

        server.strategy.evaluate = observed
        history = fit(**arguments)
        if server.parameters.tensor_type == flower.NUMPY_ARRAY:
            self._result = (
                self._rounds.number,
                "Server.fit",
                dict(ArrayRecord(parameters_to_ndarrays(server.parameters))),
            )
        return history

    def _wait_for(self, wait_for: Any, arguments: dict[str, Any]) -> bool:
        """Unless told otherwise, the older strategies wait a day for their minimum of clients."""
        if "timeout" in arguments:
            return wait_for(**arguments)
        if wait_for(**arguments, timeout=self._watch.patience_s):
            return True
        arguments["self"].num_available()  # makes the manager count the nodes again
        if wait_for(**arguments, timeout=0):
            return True
        raise self._watch.waited_in_vain()


def _around(method: Any, wrapper: Any) -> Any:
    """A method that calls `wrapper` with the original and with its arguments by name."""
    signature = inspect.signature(method)
    return lambda *args, **kwargs: wrapper(method, signature.bind(*args, **kwargs).arguments)
