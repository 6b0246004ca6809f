"""The models that devices train, and how stored samples become their input."""

from typing import Any

import numpy as np

from sidelink_shared.data.samples import Samples, Shape
from sidelink_shared.models.base import Model
from sidelink_shared.models.ssvm import SSVM
from sidelink_shared.scenario import Scenario


def build_model(scenario: Scenario, shape: Shape) -> Model:
    classes = 2 if scenario.data.task == "parity" else shape.labels
    return SSVM(shape.features, classes, scenario.model.l2)


def prepare(model: Model, scenario: Scenario, samples: Samples) -> Any:
    """A batch for the model: pixels divided by 255, and labels turned into the task's classes."""
    x = samples.x / np.float32(255) if samples.x.dtype == np.uint8 else samples.x
    return model.prepare(x, samples.labels % 2 if scenario.data.task == "parity" else samples.labels)
