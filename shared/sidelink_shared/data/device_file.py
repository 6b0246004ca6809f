"""One device's samples in a file: a user's own .npz or table, or a shard that Sidelink wrote."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from sidelink_shared.data import npz
from sidelink_shared.data.features import encode, reshaped
from sidelink_shared.data.labels import numbered
from sidelink_shared.data.raw import Raw
from sidelink_shared.data.samples import Indices, Samples, Shape
from sidelink_shared.data.table_samples import Roles, is_table, read_samples
from sidelink_shared.errors import InputError

_ROWS = "sidelink_rows"  # marks a file whose features are already in their stored form
_DIGESTS = "sidelink_digests"


def read_device_file(path: Path, shape: Shape, first_row: int) -> Samples:
    """A user's samples are scaled as the data set is, and numbered from `first_row`. A written shard keeps its rows."""
    text = tuple(name for name, _ in shape.categories)
    raw, rows = read_raw(path, Roles(shape.header, shape.label_column, text=text, features=shape.columns))
    if rows is None:
        return encode(raw, shape, first_row + np.arange(len(raw)))
    if raw.x.dtype != shape.dtype or rows.shape != (len(raw),) or rows.dtype != np.int64:
        raise InputError(f"{path}: was written for another data set, or is damaged")
    return Samples(reshaped(raw, shape.features, raw.x), numbered(raw, shape), rows, raw.digests)


def write_device_file(path: Path, samples: Samples, shape: Shape) -> None:
    """An uncompressed .npz, from which `read_device_file` gives the same samples back."""
    arrays: dict[str, Any] = {"x": samples.x, "y": np.array(shape.label_names)[samples.labels], _ROWS: samples.rows}
    if samples.digests is not None:
        arrays[_DIGESTS] = samples.digests
    with path.open("wb") as file:
        np.savez(file, **arrays)


def read_raw(path: Path, roles: Roles) -> tuple[Raw, Indices | None]:
    """The file's samples, and their rows if Sidelink wrote it."""
    if is_table(path):
        return read_samples(path, roles), None
    arrays = npz.read_arrays(path, ("x", "y", "x_train", "y_train", _ROWS, _DIGESTS))
    raw, digests = npz.labelled(path, arrays, "_train" if "x_train" in arrays else ""), arrays.get(_DIGESTS)
    if digests is not None and (digests.shape != (len(raw),) or digests.dtype != np.uint32):
        raise InputError(f"{path}: is damaged")
    return replace(raw, digests=digests), arrays.get(_ROWS)
