"""The models that devices train, and how stored samples become their input."""

import importlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from sidelink_shared.config.scenario import Scenario
from sidelink_shared.data.samples import PIXEL_MAX, Samples, Shape
from sidelink_shared.errors import InputError
from sidelink_shared.learning.models.base import Model
from sidelink_shared.learning.models.mlp import MLP
from sidelink_shared.learning.models.own import build_own, check_on_cpu, mentions_torch
from sidelink_shared.learning.models.softmax import Softmax
from sidelink_shared.learning.models.ssvm import SSVM
from sidelink_shared.learning.models.tokens import try_tokens

__all__ = ["TORCH", "Model", "build_model", "check_tokens", "inputs", "libraries", "preload", "prepare"]

TORCH = "sidelink_shared.learning.models.torch_model"

_BUILT_IN = ("ssvm", "softmax", "mlp")


def libraries(scenario: Scenario) -> list[str]:
    """The modules that the model will need and that are slow to import."""
    if scenario.model.kind == "ssvm":
        return ["scipy.sparse"]
    return [TORCH] if scenario.model.kind not in _BUILT_IN and mentions_torch(scenario) else []


def preload(scenario: Scenario) -> None:
    """Import them and run nothing, so that the process may still fork."""
    for library in libraries(scenario):
        importlib.import_module(library)


def build_model(scenario: Scenario, shape: Shape) -> Model:
    parity = scenario.data.task == "parity"
    classes = 2 if parity else shape.labels
    model: Model
    if scenario.model.kind in _BUILT_IN:
        check_on_cpu(scenario)
    if scenario.model.kind == "ssvm":
        # Cai's SVM has no bias, but without one it could only cut centred data through the middle.
        model = SSVM(shape.features, classes, scenario.model.l2, bias=bool(shape.centres))
    elif scenario.model.kind == "softmax":
        model = Softmax(shape.features, classes, scenario.model.l2)
    elif scenario.model.kind == "mlp":
        model = MLP(shape.features, classes, scenario.model.l2, scenario.model.hidden)
    else:
        model = build_own(scenario, shape, classes)
    if parity:
        model.parities = np.array([int(name) % 2 for name in shape.label_names], np.int64)
    return model


def check_tokens(scenario: Scenario, shape: Shape, parts: Sequence[Samples]) -> None:
    """Refuse data that a model of tokens can't look up. It is tried on the CPU, where a bad index does no harm."""
    kind = scenario.model.kind
    if shape.centres:
        raise InputError(f'data.scale: {kind} takes tokens, which scaling would destroy; use "auto" or "off"')
    on_cpu = scenario.model_copy(update={"model": scenario.model.model_copy(update={"device": "cpu"})})
    model = build_model(on_cpu, shape)
    try:
        try_tokens(model, [part.x for part in parts])
    except InputError as error:
        raise InputError(f"model.kind: {kind}: {error}") from error


def prepare(model: Model, scenario: Scenario, samples: Samples) -> Any:
    """A batch for a model from `build_model`."""
    return model.prepare(*inputs(model, scenario, samples))


def inputs(model: Model, scenario: Scenario, samples: Samples) -> tuple[Any, Any]:
    """Features and classes: pixels divided by 255, tokens as they are, and labels turned into the task's classes."""
    x = samples.x
    if x.dtype == np.uint8:
        x = x.astype(np.float32) if model.tokens else x / np.float32(PIXEL_MAX)
    return x, model.parities[samples.labels] if scenario.data.task == "parity" else samples.labels
