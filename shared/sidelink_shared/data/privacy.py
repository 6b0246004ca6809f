"""Which of its own samples a device keeps private."""

import math

import numpy as np
from numpy.typing import NDArray

from sidelink_shared import seeds
from sidelink_shared.config.fleet import DeviceSpec
from sidelink_shared.data.samples import Samples


def private_mask(spec: DeviceSpec, own: Samples) -> NDArray[np.bool_]:
    """The same samples in every run, whatever its seed, so that repeated runs cannot draw them all out."""
    samples = len(own)
    private = math.ceil(round(spec.private_fraction * samples, 6))
    return seeds.stream(0, "private", samples).permutation(samples) < private
