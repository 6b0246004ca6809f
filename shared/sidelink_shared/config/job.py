"""A scenario joined with the facts about its data: all that a process needs to know about a run."""

import hashlib
import math
from functools import cached_property

import numpy as np

from sidelink_shared.config.fields import Section
from sidelink_shared.config.scenario import Scenario
from sidelink_shared.data.samples import Shape


class Job(Section):
    scenario: Scenario
    shape: Shape
    data_hash: str
    flops_per_sample: float  # Cai's a: one sample in one step
    sample_bits: float  # Cai's b
    model_bits: float  # Cai's q
    separable: bool = True  # whether the model's gradient is a sum over samples, which the edge needs

    @property
    def edge_on(self) -> bool:
        return self.scenario.edge.policy != "off" and self.separable

    @cached_property
    def fingerprint(self) -> str:
        """Equal on two machines only if they would train the same way. Paths differ, so they are left out."""
        scenario = self.scenario
        facts = (scenario.seed, scenario.data.task, scenario.model, scenario.training, scenario.edge.policy, self.shape)
        return hashlib.sha256(repr((*facts, scenario.runtime.clock)).encode()).hexdigest()[:16]


def sample_bytes(shape: Shape) -> int:
    """One sample in memory and on the wire, with its label and its row number."""
    return np.dtype(shape.dtype).itemsize * math.prod(shape.features) + 2 * np.dtype(np.int64).itemsize
