"""One temporary file with no name, which carries a run's samples to its processes as an inherited descriptor.

The system frees it when the last of them ends, however that happens, so no shard is ever left behind.
"""

import contextlib
import dataclasses
import errno
import os
import tempfile
from collections.abc import Iterator
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from sidelink_shared.data.samples import Samples
from sidelink_shared.errors import RunError

Place = tuple[int, str, tuple[int, ...]]  # an array's offset, type and shape
Stored = dict[str, Place]  # by field of `Samples`


@contextlib.contextmanager
def new() -> Iterator[BinaryIO]:
    with contextlib.ExitStack() as stack:
        with plain_errors():
            file = tempfile.TemporaryFile(prefix="sidelink-")  # noqa: SIM115
        stack.callback(_discard, file)
        yield file


def _discard(file: BinaryIO) -> None:
    with contextlib.suppress(OSError):  # closing repeats a write that failed
        file.close()


@contextlib.contextmanager
def plain_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno == errno.EMFILE:
            raise
        folder = tempfile.tempdir or os.environ.get("TMPDIR", "/tmp")
        raise RunError(
            f"{folder}: the temporary folder cannot hold the run's samples: {error.strerror}; "
            "make room, or name another in TMPDIR"
        ) from None


def put(file: BinaryIO, samples: Samples) -> Stored:
    arrays = {field.name: getattr(samples, field.name) for field in dataclasses.fields(samples)}
    return {name: put_array(file, array) for name, array in arrays.items() if array is not None}


def put_array(file: BinaryIO, array: NDArray[Any]) -> Place:
    offset = file.tell()
    file.write(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
    return offset, array.dtype.str, array.shape


def get(descriptor: int, stored: Stored) -> Samples:
    return Samples(**{name: get_array(descriptor, place) for name, place in stored.items()})


def get_array(descriptor: int, place: Place) -> NDArray[Any]:
    """The processes share the descriptor's position, so reading must not use it."""
    offset, dtype, shape = place
    array = np.empty(shape, dtype)
    left = array.reshape(-1).view(np.uint8).data
    while left:
        if not (count := os.preadv(descriptor, [left], offset)):
            raise RunError("the temporary file of the run's samples is short")
        left, offset = left[count:], offset + count
    return array
