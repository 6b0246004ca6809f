"""What a device uploads: its weights and its algorithm's extras, through the codec if there is one."""

from collections.abc import Callable

import numpy as np

from sidelink_shared import seeds
from sidelink_shared.config import plugins
from sidelink_shared.config.scenario import Scenario
from sidelink_shared.learning.algorithms.base import Arrays, LocalRound
from sidelink_shared.learning.codecs import build_codec
from sidelink_shared.learning.descent import Learner
from sidelink_shared.learning.models.base import Vector

_EXTRA, _CODED, _UPDATE = "extra.", "coded.", "update"


class Payloads:
    """With a codec, the trained weights travel as their change. Running statistics always travel as they are."""

    def __init__(self, scenario: Scenario, trained: int) -> None:
        self._name, self._codec, self._trained = scenario.compression.method, build_codec(scenario), trained

    def encode(
        self, weights: Vector, start: Vector, extras: Arrays, state: Arrays, rng: Callable[[], np.random.Generator]
    ) -> Arrays:
        """Each vector has a codec state of its own, under its name in `state`."""
        arrays = {_EXTRA + name: np.array(value) for name, value in extras.items()}
        if not self._codec:
            return {"weights": weights, **arrays}
        size, generator = self._trained, rng()
        arrays[_UPDATE] = weights[:size] - start[:size]
        for name in [name for name, value in arrays.items() if value.shape == (size,) and value.dtype == np.float32]:
            own = part(state, prefix := f"{_CODED}{name}.")
            with plugins.blamed("compression.method", self._name):
                arrays[_CODED + name] = np.frombuffer(self._codec.encode(arrays.pop(name), own, generator), np.uint8)
            state.update({prefix + key: np.asarray(value) for key, value in own.items()})
        return arrays | {"statistics": weights[size:]}

    def decode(self, arrays: Arrays, start: Vector) -> tuple[Vector, Arrays]:
        """The weights and the extras. Raises if the arrays are not a reply to `start`."""
        if self._codec:
            coded = part(arrays, _CODED)
            arrays = arrays | {name: self._codec.decode(data.tobytes(), self._trained) for name, data in coded.items()}
            _check(arrays[_UPDATE], self._trained)
            weights = np.concatenate([start[: self._trained] + arrays[_UPDATE], arrays["statistics"]])
        else:
            weights = arrays["weights"]
        _check(weights, start.size)
        extras = part(arrays, _EXTRA) if len(arrays) > 1 else {}
        if not (np.isfinite(weights).all() and all(np.isfinite(value).all() for value in extras.values())):
            raise FloatingPointError("it holds NaN or infinity")
        return weights, extras


def part(arrays: Arrays, prefix: str) -> Arrays:
    return {name.removeprefix(prefix): value for name, value in arrays.items() if name.startswith(prefix)}


def size_bytes(arrays: Arrays) -> int:
    return sum([value.nbytes for value in arrays.values()])


def _check(weights: Vector, size: int) -> None:
    if weights.shape != (size,) or weights.dtype != np.float32:
        raise ValueError(f"its weights are {weights.dtype} {weights.shape}, not float32 ({size},)")


def usual_sizes(learner: Learner) -> tuple[float, float]:
    """Of a download and an upload, as multiples of the weights. A made-up round gives them, and tries the code."""
    start, size, rng = learner.initial_weights, learner.trained, seeds.stream(0, "trial round")
    weights, payloads = start + 0.01 * rng.standard_normal(start.size, np.float32), Payloads(learner.scenario, size)
    with learner.blamed():
        received = {name: np.asarray(value) for name, value in learner.algorithm.broadcast(start[:size], {}).items()}
        local = LocalRound(1, start[:size], 1, learner.learning_rate(1), received=received, effective_steps=1)
        extras = dict(learner.algorithm.finish(weights[:size], local))
    upload = payloads.encode(weights, start, extras, {}, lambda: rng)
    with plugins.blamed("compression.method", learner.scenario.compression.method):
        payloads.decode(upload, start)
    return 1 + size_bytes(received) / start.nbytes, size_bytes(upload) / start.nbytes
