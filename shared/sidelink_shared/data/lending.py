"""Which of its own samples a device lends. The plan says only how many, and of which labels."""

import numpy as np
from numpy.typing import NDArray

from sidelink_shared.data.samples import Indices, Samples


def choose(
    own: Samples, free: NDArray[np.bool_], samples: int, by_label: tuple[int, ...] | None, rng: np.random.Generator
) -> Indices:
    """Ascending positions in `own` for one loan, drawn at random from those that `free` marks."""
    if by_label is None:
        return np.sort(_draw(free, samples, "samples", rng))
    if sum(by_label) != samples:
        raise ValueError(f"a loan of {samples} samples has label counts that sum to {sum(by_label)}")
    parts = [
        _draw(free & (own.labels == label), count, f"samples of label {label}", rng)
        for label, count in enumerate(by_label)
        if count
    ]
    return np.sort(np.concatenate([np.empty(0, np.int64), *parts]))


def _draw(free: NDArray[np.bool_], count: int, what: str, rng: np.random.Generator) -> Indices:
    positions = np.flatnonzero(free)
    if not 0 <= count <= len(positions):
        raise ValueError(f"cannot lend {count} {what}: {len(positions)} are free to go")
    return rng.choice(positions, count, replace=False)
