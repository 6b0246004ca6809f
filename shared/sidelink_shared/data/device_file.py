"""One device's samples in a file: a user's own .npz or .csv, or a shard that Sidelink wrote."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from sidelink_shared.data import csv_data, npz
from sidelink_shared.data.raw import Raw, aligned, encode, numbered
from sidelink_shared.data.samples import Indices, Samples, Shape
from sidelink_shared.errors import InputError

_ROWS = "sidelink_rows"  # marks a file whose features are already in their stored form
_DIGESTS = "sidelink_digests"


def read_device_file(path: Path, shape: Shape, first_row: int) -> Samples:
    """A user's samples are scaled as the data set is, and numbered from `first_row`. A written shard keeps its rows."""
    is_feature = set(shape.columns).__contains__ if shape.columns else csv_data.all_but(())
    raw, rows = read_raw(path, shape.label_column, is_feature)
    if rows is None:
        return encode(raw, shape, first_row + np.arange(len(raw)))
    if raw.x.dtype != shape.dtype or rows.shape != (len(raw),) or rows.dtype != np.int64:
        raise InputError(f"{path}: was written for another data set, or is damaged")
    return Samples(aligned(raw, shape), numbered(raw, shape), rows, raw.digests)


def write_device_file(path: Path, samples: Samples, shape: Shape) -> None:
    """An uncompressed .npz, from which `read_device_file` gives the same samples back."""
    arrays: dict[str, Any] = {"x": samples.x, "y": np.array(shape.label_names)[samples.labels], _ROWS: samples.rows}
    if samples.digests is not None:
        arrays[_DIGESTS] = samples.digests
    with path.open("wb") as file:
        np.savez(file, **arrays)


def read_raw(path: Path, label_column: str, is_feature: Callable[[str], bool]) -> tuple[Raw, Indices | None]:
    """The file's samples, and their rows if Sidelink wrote it."""
    if path.suffix.lower() in csv_data.SUFFIXES:
        return csv_data.read_csv(path, label_column, is_feature), None
    arrays = npz.read_arrays(path, ("x", "y", "x_train", "y_train", _ROWS, _DIGESTS))
    raw, digests = npz.labelled(path, arrays, "_train" if "x_train" in arrays else ""), arrays.get(_DIGESTS)
    if digests is not None and (digests.shape != (len(raw),) or digests.dtype != np.uint32):
        raise InputError(f"{path}: is damaged")
    return replace(raw, digests=digests), arrays.get(_ROWS)
