"""A scenario joined with the facts about its data: all that a process needs to know about a run."""

import hashlib
import math
from functools import cached_property

import numpy as np

from sidelink_shared.config.fields import Section
from sidelink_shared.config.scenario import App, Scenario
from sidelink_shared.data.samples import Shape


class BaseJob(Section):
    """What a run folder records of any job."""

    scenario: Scenario
    data_hash: str


class ProjectJob(BaseJob):
    """A user's Flower project, which brings its own data and model. Its hash is that of the project's files."""

    @property
    def app(self) -> App:
        assert self.scenario.app
        return self.scenario.app


class Job(BaseJob):
    shape: Shape
    flops_per_sample: float  # Cai's a: one sample in one step
    sample_bits: float  # Cai's b
    model_bits: float  # Cai's q
    separable: bool = True  # whether the model's gradient is a sum over samples, which a step's placement needs
    data_notes: tuple[str, ...] = ()  # what reading the data encoded, filled in or left out
    download_size: float = 1.0  # what a device is sent in a round, as a multiple of the model
    upload_size: float = 1.0  # what it sends back, likewise. A user's own codec may vary around this

    @property
    def download_bits(self) -> float:
        return self.download_size * self.model_bits

    @property
    def upload_bits(self) -> float:
        return self.upload_size * self.model_bits

    @property
    def edge_on(self) -> bool:
        """Whether devices may offload."""
        edge, centralised = self.scenario.edge, self.scenario.training.centralised
        return edge.policy != "off" and (self.separable or edge.task == "round") and not centralised

    @property
    def needs_edge(self) -> bool:
        """On the host clock, devices time their links against it."""
        return self.edge_on or self.scenario.training.centralised or self.scenario.runtime.clock == "host"

    @cached_property
    def fingerprint(self) -> str:
        """Equal on two machines only if they would train the same way. Paths differ, so they are left out."""
        scenario = self.scenario
        facts = (scenario.seed, scenario.data.task, scenario.model, scenario.training, scenario.edge.policy, self.shape)
        methods = (scenario.compression, scenario.edge.task, scenario.runtime.clock)
        return hashlib.sha256(repr((*facts, *methods)).encode()).hexdigest()[:16]


def sample_bytes(shape: Shape) -> int:
    """One sample in memory and on the wire, with its label and its row number."""
    return np.dtype(shape.dtype).itemsize * math.prod(shape.features) + 2 * np.dtype(np.int64).itemsize
