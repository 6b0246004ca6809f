"""Independent random streams from the scenario's one seed."""

import zlib

import numpy as np


def stream(seed: int, purpose: str, *keys: int) -> np.random.Generator:
    """The generator for one purpose. It depends on nothing drawn before, so no draw shifts another."""
    return np.random.default_rng([seed, zlib.crc32(purpose.encode()), len(keys), *keys])


def for_turn(seed: int, purpose: str, device: int, round_: int, turn: int) -> np.random.Generator:
    """The stream of one device in one round. Only asynchronous training gives it a turn beyond 0."""
    return stream(seed, purpose, device, round_, turn) if turn else stream(seed, purpose, device, round_)
