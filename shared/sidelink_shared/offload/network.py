"""The offloader's network in NumPy (Meng section 2.2), and its file. `sidelink offloader train` makes one."""

import hashlib
import io
import zipfile
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from sidelink_shared.errors import InputError
from sidelink_shared.offload.features import FEATURES, features, largest_first
from sidelink_shared.offload.task import PLACEMENTS, Placement, Task

SHIPPED = Path(__file__).with_name("network.npz")
FORMAT = 1  # changes with the features
MAX_BYTES = 64 << 20  # of a file, packed or unpacked
CANDIDATES = 4

Layer = tuple[NDArray[np.float32], NDArray[np.float32]]  # weights (outputs, inputs) and biases (outputs,)


@dataclass(frozen=True)
class Network:
    """ReLU layers from a task's features to a score for each placement. Its policies take one task or many."""

    layers: tuple[Layer, ...]
    sha256: str

    def learned(self, task: Task, rng: np.random.Generator) -> Placement:
        """The cheapest of the four likeliest placements, unless staying local costs no more."""
        likeliest = self.likeliest(task, CANDIDATES)
        all_local = np.zeros_like(likeliest[..., :1, :])
        return task.cheapest(np.concatenate([all_local, likeliest], axis=-2))

    def single_pass(self, task: Task, rng: np.random.Generator) -> Placement:
        """The likeliest placement, as the paper uses its network."""
        return self.likeliest(task, 1)[..., 0, :]

    def likeliest(self, task: Task, count: int) -> Placement:
        """(..., count, COMPONENTS), in no particular order. Empty components stay local."""
        if task.in_turn:  # the edge's time adds to both sides, so the best cut is where computing and sending meet
            task = replace(task, edge_s=np.zeros_like(task.edge_s))
        order = largest_first(task)
        numbers = self.scores(features(task.reordered(order))).argpartition(-count, axis=-1)[..., -count:]
        position = order.argsort(axis=-1)
        return (numbers[..., None] >> position[..., None, :] & 1 > 0) & (task.local_s > 0)[..., None, :]

    def scores(self, values: NDArray[np.float32]) -> NDArray[np.float32]:
        # Row by row, BLAS starts no threads, and a task scores the same alone as among many.
        for depth, (weights, biases) in enumerate(self.layers):
            values = np.vecdot(weights, (np.maximum(values, 0) if depth else values)[..., None, :]) + biases
        return values


def to_bytes(layers: Sequence[Layer]) -> bytes:
    """A network's file: plain half-precision arrays."""
    arrays = {
        f"{part}_{depth}": values.astype(np.float16)
        for depth, layer in enumerate(layers)
        for part, values in zip(("weights", "biases"), layer, strict=True)
    }
    buffer = io.BytesIO()
    np.savez(buffer, offloader_format=FORMAT, **arrays)  # type: ignore[arg-type]
    return buffer.getvalue()


def load(path: Path | None = None, key: str = "edge.network") -> Network:
    """The network at `path`, or the shipped one. A process reads each file once. `key` names the setting in errors."""
    path = path or SHIPPED
    try:
        status = path.stat()
        if not path.is_file():
            raise ValueError("it is not a file")
        _check_size(status.st_size)
        return _read(path.absolute(), status.st_mtime_ns)
    except OSError as error:
        raise InputError(f"{key}: {path}: {error.strerror or error}") from None
    except (ValueError, EOFError, MemoryError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"{key}: {path}: not a network from `sidelink offloader train`: {error}") from None


@lru_cache(maxsize=8)
def _read(path: Path, modified_ns: int) -> Network:
    content = path.read_bytes()
    _check_size(sum(member.file_size for member in zipfile.ZipFile(io.BytesIO(content)).infolist()))
    with np.lib.npyio.NpzFile(io.BytesIO(content), allow_pickle=False) as archive:
        if "offloader_format" not in archive:
            raise ValueError("it has no offloader_format")
        if not np.array_equal(archive["offloader_format"], FORMAT):
            raise ValueError(f"its format is {archive['offloader_format']!s:.20}, and this Sidelink reads {FORMAT}")
        layers: list[Layer] = []
        for depth in range(max(len(archive) // 2, 1)):
            weights, biases = _numbers(archive, f"weights_{depth}"), _numbers(archive, f"biases_{depth}")
            inputs = len(layers[-1][1]) if layers else FEATURES
            if biases.ndim != 1 or weights.shape != (len(biases), inputs):
                raise ValueError(f"layer {depth} has shapes {weights.shape} and {biases.shape}, for {inputs} inputs")
            layers.append((weights, biases))
    if len(biases) != len(PLACEMENTS):
        raise ValueError(f"it scores {len(biases)} placements, not {len(PLACEMENTS)}")
    return Network(tuple(layers), hashlib.sha256(content).hexdigest())


def _numbers(archive: np.lib.npyio.NpzFile, name: str) -> NDArray[np.float32]:
    values = np.asarray(archive.get(name))
    if values.dtype.kind != "f" or not (np.abs(values) <= np.finfo(np.float16).max).all():
        raise ValueError(f"{name} should be an array of finite half-precision numbers")
    return np.ascontiguousarray(values, dtype=np.float32)


def _check_size(size_bytes: int) -> None:
    if size_bytes > MAX_BYTES:
        raise ValueError(f"it is past the limit of {MAX_BYTES >> 20} MiB")
