"""Independent random streams from the scenario's one seed."""

import zlib

import numpy as np


def stream(seed: int, purpose: str, *keys: int) -> np.random.Generator:
    """The generator for one purpose. It depends on nothing drawn before, so no draw shifts another."""
    return np.random.default_rng([seed, zlib.crc32(purpose.encode()), len(keys), *keys])
