"""Samples as a file holds them, and their conversion to the stored form that all devices share."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sidelink_shared.config import limits
from sidelink_shared.data.digests import Digests, of_arrays
from sidelink_shared.data.samples import PIXEL_MAX, Indices, Samples, Shape
from sidelink_shared.errors import InputError

_FEWEST_PIXELS = 64
# A squared loss is stable at learning rates below 2 / |x|^2, so rows up to 10 long can't diverge at the default 0.01.
_LONGEST_ROW = 10.0
_TYPICAL_ROW = 5.0
_BLOCK_VALUES = 1 << 22


@dataclass(frozen=True)
class Raw:
    origin: str  # names the file in errors
    x: NDArray[Any]
    labels: Indices  # positions in label_names
    label_names: tuple[str, ...]
    columns: tuple[str, ...] = ()
    digests: Digests | None = None  # a table's, which cover more than x

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, rows: Indices) -> "Raw":
        digests = None if self.digests is None else self.digests[rows]
        return replace(self, x=self.x[rows], labels=self.labels[rows], digests=digests)


def from_arrays(origin: str, x: NDArray[Any], y: NDArray[Any]) -> Raw:
    """`y` holds numbers, text, or one-hot rows."""
    if x.dtype.kind not in "biuf" or not x.ndim or 0 in x.shape[1:]:
        raise InputError(
            f"{origin}: features should be numbers with one sample a row, not {x.dtype} of shape {x.shape}"
        )
    if x.dtype.kind == "f" and not max(-float(x.min(initial=0)), float(x.max(initial=0))) <= float(np.finfo("f4").max):
        raise InputError(f"{origin}: features hold NaN, infinity or a number too large for float32")
    if y.ndim == 2 and y.shape[1] == 1:
        y = y[:, 0]
    elif y.ndim == 2 and y.dtype.kind in "biuf" and np.isin(y, (0, 1)).all() and (y.sum(axis=1) == 1).all():
        y = y.argmax(axis=1)
    if y.shape != x.shape[:1] or y.dtype.kind not in "biufSU":
        raise InputError(f"{origin}: {len(x):,} samples need one label each, not {y.dtype} of shape {y.shape}")
    values, labels = np.unique(y, return_inverse=True)
    check_label_count(origin, len(values))
    if y.dtype.kind == "f" and not np.isfinite(values).all():
        raise InputError(f"{origin}: a label is NaN or infinite")
    names = tuple(label_name(value.decode() if isinstance(value, bytes) else value) for value in values.tolist())
    return Raw(origin, x if x.ndim > 1 else x[:, None], labels.astype(np.int64), names)


def label_name(value: str | float) -> str:
    """One spelling for a number, so that 1, 1.0 and True are one label."""
    return value if isinstance(value, str) else str(int(value) if value == int(value) else value)


def check_label_count(origin: str, count: int) -> None:
    if count > limits.CLASSES:
        raise InputError(f"{origin}: {count:,} different labels are past the limit of {limits.CLASSES:,} classes")


def look_like_pixels(parts: Sequence[Raw]) -> bool:
    """Bytes, or an image's worth of whole numbers that reach 255 and stay within 0 to 255."""
    if all(part.x.dtype == np.uint8 for part in parts):
        return True
    wide = math.prod(parts[0].x.shape[1:]) >= _FEWEST_PIXELS
    return wide and max(p.x.max(initial=0) for p in parts) == PIXEL_MAX and all(are_bytes(p.x) for p in parts)


def standardised(shape: Shape, training: Sequence[Raw]) -> Shape:
    """`shape`, with the scaling that gives each feature of the training samples mean 0 and the same spread."""
    blocks = [block for part in training for _, block in _blocks(aligned(part, shape))]
    count = sum(map(len, blocks))
    origin = blocks[0][0].astype(np.float64)  # measured from one sample, a constant feature is exactly constant
    centres = origin + sum((block - origin).sum(axis=0) for block in blocks) / count
    spreads = np.sqrt(sum(np.square(block - centres).sum(axis=0) for block in blocks) / count)
    spreads *= max(1.0, math.sqrt(np.count_nonzero(spreads)) / _TYPICAL_ROW)
    return replace(shape, centres=tuple(centres.tolist()), spreads=tuple(spreads.tolist()))


def encode(raw: Raw, shape: Shape, rows: Indices) -> Samples:
    x = aligned(raw, shape)
    if shape.dtype == "uint8" and not are_bytes(x):
        raise InputError(f"{raw.origin}: the data set holds pixels, so features should be whole numbers from 0 to 255")
    stored = _scaled(x, shape) if shape.centres else x.astype(shape.dtype, "C", copy=False)
    digests = of_arrays(x) if raw.digests is None and shape.centres else raw.digests
    return Samples(stored, numbered(raw, shape), rows, digests)


def numbered(raw: Raw, shape: Shape) -> Indices:
    """The samples' labels, as `shape` numbers them."""
    numbers = {name: number for number, name in enumerate(shape.label_names)}
    if unknown := [name for name in raw.label_names if name not in numbers]:
        raise InputError(f"{raw.origin}: the label {unknown[0]!r} is not one of the data set's {shape.labels:,}")
    return np.array([numbers[name] for name in raw.label_names], np.int64)[raw.labels]


def aligned(raw: Raw, shape: Shape) -> NDArray[Any]:
    """The features in the data set's column order and shape. Flat rows can stand for images, and the reverse."""
    x = raw.x
    if raw.columns and shape.columns and raw.columns != shape.columns:
        if differing := sorted(set(raw.columns) ^ set(shape.columns)):
            raise InputError(f"{raw.origin}: its columns and data.source's differ in {', '.join(differing[:5])}")
        x = x[:, [raw.columns.index(column) for column in shape.columns]]
    if x.shape[1:] != shape.features and not (
        math.prod(x.shape[1:]) == math.prod(shape.features) and 1 in (x.ndim - 1, len(shape.features))
    ):
        raise InputError(f"{raw.origin}: samples have shape {x.shape[1:]}, but data.source's have {shape.features}")
    return x.reshape(len(x), *shape.features)


def _scaled(x: NDArray[Any], shape: Shape) -> NDArray[np.float32]:
    """A feature that never varies in training becomes 0, and an outlying row is shortened."""
    centres, spreads = np.array(shape.centres), np.array(shape.spreads)
    scaled = np.empty((len(x), len(centres)), np.float32)
    for start, block in _blocks(x):
        z = (block - centres) / np.where(spreads > 0, spreads, np.inf)
        scaled[start : start + len(z)] = z / np.maximum(1, np.linalg.norm(z, axis=1, keepdims=True) / _LONGEST_ROW)
    return scaled.reshape(x.shape)


def _blocks(x: NDArray[Any]) -> list[tuple[int, NDArray[Any]]]:
    """Flat runs of rows with their starts, so that float64 arithmetic needs no second copy of the data."""
    flat = x.reshape(len(x), math.prod(x.shape[1:]))
    rows = max(1, _BLOCK_VALUES // flat.shape[1])
    return [(start, flat[start : start + rows]) for start in range(0, len(flat), rows)]


def are_bytes(x: NDArray[Any]) -> bool:
    return x.dtype == np.uint8 or all(
        (block == np.clip(block, 0, PIXEL_MAX).astype(np.uint8)).all() for _, block in _blocks(x)
    )
