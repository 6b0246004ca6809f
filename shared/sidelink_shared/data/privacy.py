"""Which of its own samples a device keeps private.

Each sample has a digest of its content as the user's file gives it, uniform over 32 bits. It may leave only if
digest / 2^32 < 1 - private_fraction. No seed, order or other sample has a say in that, so no series of runs draws out
the rest.
"""

import math

import numpy as np
from numpy.typing import NDArray

from sidelink_shared.config.fleet import DeviceSpec
from sidelink_shared.data.digests import of_arrays
from sidelink_shared.data.samples import Samples


def private_mask(spec: DeviceSpec, own: Samples) -> NDArray[np.bool_]:
    """If more than the stated share may leave, those with the highest digests stay too, each with all its copies."""
    if spec.private_fraction in (0, 1) or not len(own):
        return np.full(len(own), bool(spec.private_fraction))
    digests = of_arrays(own.x) if own.digests is None else own.digests
    most = len(own) - max(1, math.ceil(round(spec.private_fraction * len(own), 6)))
    return digests >= min(int((1 - spec.private_fraction) * 2**32), int(np.partition(digests, most)[most]))
