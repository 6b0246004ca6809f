"""Meng's training stage: Q-learning labels random tasks, and a network learns from the labels."""

import importlib.util
import tempfile
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from sidelink.offloader import EPOCHS, MAX_SEED, TRAINING_TASKS, Progress, check_range, silent
from sidelink.offloader.tasks import mixed_tasks
from sidelink_shared import seeds
from sidelink_shared.errors import InputError
from sidelink_shared.offload import network
from sidelink_shared.offload.features import features, largest_first
from sidelink_shared.offload.q_learning import q_learning
from sidelink_shared.offload.task import BITS, Task

NEEDS_TORCH = "needs PyTorch: pip install torch torchvision"
MAX_TASKS, MAX_EPOCHS = 2_000_000, 10_000
TASKS_AT_ONCE = 256


def has_torch() -> bool:
    return importlib.util.find_spec("torch") is not None


def train(
    out: Path, seed: int = 0, tasks: int = TRAINING_TASKS, epochs: int = EPOCHS, progress: Progress = silent
) -> network.Network:
    """Train a network and write it to the new file `out`. The defaults are the shipped network's."""
    check_range("seed", seed, 0, MAX_SEED)
    check_range("tasks", tasks, 1, MAX_TASKS)
    check_range("epochs", epochs, 1, MAX_EPOCHS)
    _check_writable(out)
    if not has_torch():
        raise InputError(f"training the network {NEEDS_TORCH}")
    from sidelink.offloader.fitting import fit_ours

    drawn = mixed_tasks(tasks, seeds.stream(seed, "training tasks"))
    drawn = drawn.reordered(largest_first(drawn))
    labels = label(drawn, seeds.stream(seed, "labels"), progress)
    layers = fit_ours(features(drawn), labels, epochs, seeds.stream(seed, "fit"), progress)
    with out.open("xb") as file:
        file.write(network.to_bytes(layers))
    return network.load(out, "out")


def label(tasks: Task, rng: np.random.Generator, progress: Progress) -> NDArray[np.int64]:
    """The number of the placement where each task's Q table leads."""
    labels = np.zeros(len(tasks.local_s), dtype=np.int64)
    for start in range(0, len(labels), TASKS_AT_ONCE):
        rows = slice(start, min(start + TASKS_AT_ONCE, len(labels)))
        labels[rows] = q_learning(tasks.select(rows), rng) @ BITS
        progress("Q-learning", rows.stop, len(labels))
    return labels


def _check_writable(out: Path) -> None:
    """Refuse now what would otherwise fail after minutes of training."""
    if out.exists() or out.is_symlink():
        raise InputError(f"{out}: already exists; name a new file for the network")
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=out.parent).close()
    except OSError as error:
        raise InputError(f"{out}: cannot write in {out.parent}: {error.strerror}") from None
