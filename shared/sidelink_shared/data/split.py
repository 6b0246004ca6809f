"""A scenario's data, divided among its devices."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from sidelink_shared import seeds
from sidelink_shared.data.partition import partition
from sidelink_shared.data.samples import Samples, Shape
from sidelink_shared.fleet import DeviceSpec
from sidelink_shared.scenario import Scenario


@dataclass(frozen=True)
class Split:
    shards: list[Samples]  # by device, each in ascending row order
    test: Samples
    shape: Shape
    hash: str  # of the samples themselves, whatever file they came from


def load_split(scenario: Scenario, fleet: Sequence[DeviceSpec]) -> Split:
    with np.load(Path(__file__).with_name("mnist.npz")) as file:
        train, test = (
            Samples(file[f"x_{part}"], y := file[f"y_{part}"].astype(np.int64), np.arange(len(y)))
            for part in ("train", "test")
        )
    rng = seeds.stream(scenario.seed, "partition")
    shards = [train[rows] for rows in partition(train.labels, [d.samples for d in fleet], scenario.data, rng)]
    shape = Shape(train.x.shape[1:], "uint8", tuple("0123456789"))
    return Split(shards, test, shape, hashlib.sha256(train.x.data).hexdigest())
