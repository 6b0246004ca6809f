"""The models that devices train, and how stored samples become their input."""

import importlib
from typing import Any

import numpy as np

from sidelink_shared.config.scenario import Scenario
from sidelink_shared.data.samples import PIXEL_MAX, Samples, Shape
from sidelink_shared.learning.models.base import Model
from sidelink_shared.learning.models.mlp import MLP
from sidelink_shared.learning.models.own import build_own, mentions_torch
from sidelink_shared.learning.models.softmax import Softmax
from sidelink_shared.learning.models.ssvm import SSVM

__all__ = ["Model", "build_model", "inputs", "preload", "prepare"]

_BUILT_IN = ("ssvm", "softmax", "mlp")


def preload(scenario: Scenario) -> None:
    """Import the heavy libraries that the model will need, and run nothing, so that the process may still fork."""
    if scenario.model.kind == "ssvm":
        importlib.import_module("scipy.sparse")
    elif scenario.model.kind not in _BUILT_IN and mentions_torch(scenario):
        importlib.import_module("sidelink_shared.learning.models.torch_model")


def build_model(scenario: Scenario, shape: Shape) -> Model:
    parity = scenario.data.task == "parity"
    classes = 2 if parity else shape.labels
    model: Model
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


def prepare(model: Model, scenario: Scenario, samples: Samples) -> Any:
    """A batch for a model from `build_model`."""
    return model.prepare(*inputs(model, scenario, samples))


def inputs(model: Model, scenario: Scenario, samples: Samples) -> tuple[Any, Any]:
    """Features and classes: pixels divided by 255, and labels turned into the task's classes."""
    x = samples.x / np.float32(PIXEL_MAX) if samples.x.dtype == np.uint8 else samples.x
    return x, model.parities[samples.labels] if scenario.data.task == "parity" else samples.labels
