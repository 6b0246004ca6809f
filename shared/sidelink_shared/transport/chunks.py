"""Samples in checked chunks, so that a parcel of any size moves in bounded memory and a retry is harmless."""

import math
import zlib
from typing import Any

import grpc
import numpy as np
from numpy.typing import DTypeLike, NDArray

from sidelink_shared.config import limits
from sidelink_shared.config.job import sample_bytes
from sidelink_shared.data.samples import Samples, Shape
from sidelink_shared.transport.rpc import CHUNK_BYTES, Refused
from sidelink_shared.transport.samples_pb2 import Chunk

_FRAMING_BYTES = 1 << 16


def samples_per_chunk(shape: Shape) -> int:
    return max(1, CHUNK_BYTES // sample_bytes(shape))


def max_message_bytes(shape: Shape) -> int:
    return max(CHUNK_BYTES, sample_bytes(shape)) + _FRAMING_BYTES


def encode(samples: Samples, offset: int, total: int) -> Chunk:
    x, labels, rows = samples.x.tobytes(), samples.labels.tobytes(), samples.rows.tobytes()
    return Chunk(offset=offset, total=total, x=x, labels=labels, rows=rows, crc32=_checksum(x, labels, rows))


def array(data: bytes, dtype: DTypeLike, shape: tuple[int, ...], what: str) -> NDArray[Any]:
    """The bytes as a finite array of exactly this shape."""
    if len(data) != np.dtype(dtype).itemsize * math.prod(shape):
        raise Refused(f"{what}: {len(data)} bytes do not make an array of shape {shape}")
    values = np.frombuffer(data, dtype).reshape(shape)
    if values.dtype.kind == "f" and not np.isfinite(values).all():
        raise Refused(f"{what}: holds NaN or infinity")
    return values


class Parcel:
    """Samples that are arriving."""

    def __init__(self, shape: Shape, total: int) -> None:
        if not 0 < total <= min(limits.SAMPLES, limits.DATA_BYTES // sample_bytes(shape)):
            raise Refused(f"a parcel of {total} samples is outside the limits")
        self._shape = shape
        x = np.empty((total, *shape.features), shape.dtype)
        self.samples = Samples(x, np.empty(total, np.int64), np.empty(total, np.int64))
        self._arrived = np.zeros(total, bool)

    @property
    def complete(self) -> bool:
        return bool(self._arrived.all())

    def add(self, chunk: Chunk) -> None:
        x, labels, rows = chunk.x, chunk.labels, chunk.rows
        if _checksum(x, labels, rows) != chunk.crc32:
            raise Refused("the chunk's checksum is wrong", grpc.StatusCode.DATA_LOSS)
        count = len(rows) // self.samples.rows.itemsize
        if chunk.total != len(self.samples) or not 0 < count <= chunk.total - chunk.offset:
            raise Refused("the chunk does not fit its parcel")
        part = Samples(
            array(x, self._shape.dtype, (count, *self._shape.features), "x"),
            array(labels, np.int64, (count,), "labels"),
            array(rows, np.int64, (count,), "rows"),
        )
        if part.labels.min() < 0 or part.labels.max() >= self._shape.labels or part.rows.min() < 0:
            raise Refused("a label or a row number is out of range")
        place = slice(chunk.offset, chunk.offset + count)
        self.samples.x[place], self.samples.labels[place], self.samples.rows[place] = part.x, part.labels, part.rows
        self._arrived[place] = True


def _checksum(x: bytes, labels: bytes, rows: bytes) -> int:
    return zlib.crc32(rows, zlib.crc32(labels, zlib.crc32(x)))
