"""NumPy's .npz files, sized up from their headers before anything is unpacked, and never unpickled."""

import math
import zipfile
from collections.abc import Collection
from pathlib import Path
from tokenize import TokenError
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from sidelink_shared.data.files import check_size, reading
from sidelink_shared.data.raw import Raw, from_arrays
from sidelink_shared.errors import InputError

Arrays = dict[str, NDArray[Any]]


def read_arrays(path: Path, names: Collection[str]) -> Arrays:
    """Those of the named arrays that the file has. X_train counts as x_train."""
    with reading(path, ".npz file"), zipfile.ZipFile(path) as archive:
        members = {member.lower().removesuffix(".npy"): member for member in archive.namelist()}
        wanted = {name: member for name, member in members.items() if name in names}
        samples = values = stored_bytes = 0
        for name, member in wanted.items():
            with archive.open(member) as file:
                shape, dtype = _header(file)
            if dtype.hasobject:
                raise InputError(f"{path}: {name} holds Python objects, which are never unpickled; use numbers or str")
            samples = max([samples, *shape[:1]])
            values += math.prod(shape)
            stored_bytes += math.prod(shape) * dtype.itemsize
        check_size(path, samples, values, stored_bytes)
        return {name: _array(archive, member) for name, member in wanted.items()}


def labelled(path: Path, arrays: Arrays, suffix: str) -> Raw:
    """The samples in x<suffix> and y<suffix>."""
    x, y = f"x{suffix}", f"y{suffix}"
    if missing := [name for name in (x, y) if name not in arrays]:
        raise InputError(f"{path}: has no array named {' or '.join(missing)}; save it with np.savez(..., {x}=, {y}=)")
    with reading(path, ".npz file"):
        return from_arrays(f"{path}: {x}, {y}", arrays[x], arrays[y])


def _header(file: IO[bytes]) -> tuple[tuple[int, ...], np.dtype[Any]]:
    read_header = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
    try:
        shape, _, dtype = read_header(file)
    except TokenError, SyntaxError:
        raise ValueError("an array's header is damaged") from None
    if min(shape, default=0) < 0:
        raise ValueError("an array has a negative size")
    return shape, dtype


def _array(archive: zipfile.ZipFile, member: str) -> NDArray[Any]:
    with archive.open(member) as file:
        return npy.read_array(file, allow_pickle=False)
