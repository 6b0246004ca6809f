"""Samples as a file holds them."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sidelink_shared.config import limits
from sidelink_shared.data.digests import Digests
from sidelink_shared.data.samples import Indices
from sidelink_shared.errors import InputError


@dataclass(frozen=True)
class Raw:
    """Its arrays are read-only, since a process's runs share them."""

    origin: str  # names the file in errors
    x: NDArray[Any]
    labels: Indices  # positions in label_names
    label_names: tuple[str, ...]
    # The rest is for tables. In their x, NaN is a gap, and a column of text holds places among its categories.
    columns: tuple[str, ...] = ()
    categories: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    digests: Digests | None = None
    users: Indices | None = None
    coded_labels: bool = False  # whether the labels are classes, however much they look like measurements
    notes: tuple[str, ...] = ()
    hashed: dict[bytes, Any] = field(default_factory=dict, init=False)  # a hash's state after these, by that before

    def __post_init__(self) -> None:
        for array in self._arrays().values():
            array.flags.writeable = False

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, rows: Indices) -> Raw:
        taken: dict[str, Any] = {name: array.take(rows, axis=0) for name, array in self._arrays().items()}
        return replace(self, **taken)

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in self._arrays().values())

    def _arrays(self) -> dict[str, NDArray[Any]]:
        return {name: value for name, value in vars(self).items() if isinstance(value, np.ndarray)}


def size_bytes(parts: Iterable[Raw]) -> int:
    return sum(part.nbytes for part in parts)


def from_arrays(origin: str, x: NDArray[Any], y: NDArray[Any]) -> Raw:
    """`y` holds numbers, text, or one-hot rows."""
    if x.dtype.kind not in "biuf" or not x.ndim or 0 in x.shape[1:]:
        raise InputError(
            f"{origin}: features should be numbers with one sample a row, not {x.dtype} of shape {x.shape}"
        )
    check_features(origin, x, gaps=False)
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


def check_features(origin: str, x: NDArray[Any], gaps: bool) -> None:
    if x.dtype.kind == "f":
        low, high = np.fmin if gaps else np.minimum, np.fmax if gaps else np.maximum
        largest = max(-float(low.reduce(x, None, initial=0)), float(high.reduce(x, None, initial=0)))
        if not largest <= float(np.finfo("f4").max):
            raise InputError(
                f"{origin}: features hold {'' if gaps else 'NaN, infinity or '}a number too large for float32"
            )


def label_name(value: str | float) -> str:
    """One spelling for a number, so that 1, 1.0 and True are one label."""
    return value if isinstance(value, str) else str(int(value) if value == int(value) else value)


def check_label_count(origin: str, count: int) -> None:
    if count > limits.CLASSES:
        raise InputError(f"{origin}: {count:,} different labels are past the limit of {limits.CLASSES:,} classes")
