"""Placement rules that learn nothing. Each takes one task, or many along leading axes."""

import numpy as np

from sidelink_shared.offload.task import COMPONENTS, PLACEMENTS, Placement, Task


def local(task: Task, rng: np.random.Generator) -> Placement:
    """Keep every component on the device."""
    return np.zeros(task.local_s.shape, dtype=bool)


def everything(task: Task, rng: np.random.Generator) -> Placement:
    """Offload every component."""
    return np.ones(task.local_s.shape, dtype=bool)


def random(task: Task, rng: np.random.Generator) -> Placement:
    """Toss a coin for each component."""
    return rng.integers(2, size=task.local_s.shape, dtype=bool)


def greedy(task: Task, rng: np.random.Generator) -> Placement:
    """From all-local, make the best single flip until none lowers the cost."""
    staying_or_flipping = np.eye(COMPONENTS + 1, COMPONENTS, k=-1, dtype=bool)
    placement = local(task, rng)
    while True:
        best = task.cheapest(placement[..., None, :] ^ staying_or_flipping)
        if np.array_equal(best, placement):
            return placement
        placement = best


def exact(task: Task, rng: np.random.Generator) -> Placement:
    """The cheapest of all 512 placements."""
    return PLACEMENTS.take(task.tabulate().cost.argmin(axis=-1), axis=0)
