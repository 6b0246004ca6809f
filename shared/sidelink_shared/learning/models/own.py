"""A user's own model: found by name, built, and tried on a few made-up samples before any training."""

import importlib.machinery
import importlib.util
import math
import numbers
import re
import sys
from pathlib import Path
from typing import Any

import numpy as np

from sidelink_shared import seeds
from sidelink_shared.config import plugins
from sidelink_shared.config.scenario import Scenario
from sidelink_shared.data.samples import Shape
from sidelink_shared.errors import InputError, explain
from sidelink_shared.learning.models.base import Model, Vector, check_weight_count
from sidelink_shared.learning.models.tokens import trial_tokens

_TRIAL_SAMPLES = 6
_ROUNDING = 1e-3  # relative; a mean where a sum belongs is off by half


def build_own(scenario: Scenario, shape: Shape, classes: int) -> Model:
    reference = scenario.model.kind
    found = plugins.load(reference, "model.kind", scenario.python_path)
    rng = seeds.stream(scenario.seed, "trial samples")
    x = rng.random((_TRIAL_SAMPLES, *shape.features), np.float32)
    try:
        if isinstance(found, type) and issubclass(found, Model):
            check_on_cpu(scenario)
            model = found(shape.features, classes, scenario.model.l2)
        elif callable(found) and importlib.util.find_spec("torch"):
            from sidelink_shared.learning.models.torch_model import adapt

            model = adapt(found, scenario, x, classes)
        else:
            raise InputError(
                "should be a subclass of Model, or a torch.nn.Module, its class or a function that makes one"
            )
        _check(model, scenario, trial_tokens(x) if model.tokens else x, np.arange(_TRIAL_SAMPLES) % classes)
    except Exception as error:
        if str(error).startswith("model.device: "):
            raise
        raise InputError(f"model.kind: {reference}: {explain(error).removeprefix('model.kind: ')}") from error
    return model


def check_on_cpu(scenario: Scenario) -> None:
    if scenario.model.device != "cpu":
        raise InputError(f'model.device: {scenario.model.kind} is a NumPy model, which computes only on "cpu"')


def mentions_torch(scenario: Scenario) -> bool:
    """Whether the model's file names PyTorch, found without running it or its packages."""
    folders, origin = [*map(str, scenario.python_path), *sys.path], None
    for name in scenario.model.kind.partition(":")[0].split("."):
        if (spec := importlib.machinery.PathFinder.find_spec(name, folders)) is None:
            return False
        folders, origin = list(spec.submodule_search_locations or ()), spec.origin
    return bool(origin and importlib.util.find_spec("torch") and re.search(rb"\btorch", Path(origin).read_bytes()))


def _check(model: Model, scenario: Scenario, x: Vector, y: Any) -> None:
    flops = getattr(model, "flops_per_sample", None)
    if not scenario.model.flops_per_sample and not (isinstance(flops, numbers.Real) and 0 < float(flops) < math.inf):
        raise InputError("should set flops_per_sample to a positive number, unless model.flops_per_sample gives it")
    weights, again = (model.initial_weights(seeds.stream(scenario.seed, "weights")) for _ in range(2))
    _check_vector("initial_weights", weights, check_weight_count(np.size(weights)))
    if not np.array_equal(weights, again):
        raise InputError("initial_weights should draw only from the generator that it is given")
    again = again.copy()
    batch = model.prepare(x.copy(), y)
    gradient, loss = _pair("gradient", "the gradient and the loss", model.gradient(weights, batch))
    _check_vector("gradient", gradient, weights.size)
    test_loss, correct = _pair("score", "the loss and the number correct", model.score(weights, batch))
    if not all(isinstance(value, numbers.Real) and math.isfinite(value) for value in (loss, test_loss)):
        raise InputError(
            f"gradient and score should each give the loss as a finite float, not {loss!r} and {test_loss!r}"
        )
    if not isinstance(correct, numbers.Integral) or not 0 <= int(correct) <= len(y):
        raise InputError(f"score should count the correct samples as an int, not {correct!r}")
    _check_vector(
        "step", model.step(weights, gradient / np.float32(len(y)), scenario.training.learning_rate), weights.size
    )
    if not np.array_equal(weights, again):
        raise InputError("should not change the weights that it is given")
    if model.separable and not model.random:
        _check_sums(model, weights, x, y, np.hstack([gradient, loss, test_loss], dtype=float))


def _check_sums(model: Model, weights: Vector, x: Vector, y: Any, whole: Any) -> None:
    """Offloading adds up the gradients of parts of a shard, so the parts must add up to the whole."""
    summed = np.zeros(len(whole))
    for half in np.array_split(np.arange(len(y)), 2):
        batch = model.prepare(x[half], y[half])
        gradient, loss = model.gradient(weights, batch)
        summed += np.hstack([gradient, loss, model.score(weights, batch)[0]], dtype=float)
    for part in (slice(-2), slice(-2, None)):
        if np.linalg.norm(summed[part] - whole[part]) > _ROUNDING * np.linalg.norm(whole[part]):
            raise InputError(
                "the gradients and losses of two halves of a batch don't add up to the whole's. Return sums over the "
                "samples, not means, without the L2 term; or, if samples affect each other, set separable = False"
            )


def _pair(method: str, what: str, result: Any) -> tuple[Any, ...]:
    if not isinstance(result, tuple) or len(result) != 2:
        raise InputError(f"{method} should return {what}")
    return result


def _check_vector(method: str, value: Any, size: int) -> None:
    if not isinstance(value, np.ndarray) or value.dtype != np.float32 or value.shape != (size,):
        got = f"{value.dtype} of shape {value.shape}" if isinstance(value, np.ndarray) else type(value).__name__
        raise InputError(f"{method} should give a float32 array of shape ({size},), not {got}")
    if not np.isfinite(value).all():
        raise InputError(f"{method} gave NaN or infinity")
