"""Flower's records, built and encoded quickly.

Flower checks every key and value each time it touches one, and parses an array's header on every read. In a short
round that costs more than the training. The records made here are ordinary ones to a strategy or an app, but are filled
directly, which relies on their private layout in the pinned version of flwr.
"""

import functools
import io
import json
import math
from typing import Any, TypeVar

import flwr.app
import numpy as np
from flwr.app import ArrayRecord, ConfigRecord, MetricRecord
from flwr.app.message.recorddict import _SyncedDict
from flwr.common.constant import SType
from numpy.lib import format as npy
from numpy.typing import NDArray

from sidelink_shared.transport.grid_pb2 import Content

Record = TypeVar("Record", ArrayRecord, ConfigRecord, MetricRecord, flwr.app.RecordDict)

_NPY_START = npy.magic(1, 0)
_NPY_PREFIX = len(_NPY_START) + 2  # and the length of the header
_KINDS: dict[str, Any] = {kind.__name__: kind for kind in (ArrayRecord, ConfigRecord, MetricRecord)}


# A SuperLink knows objects by the name of their class, so these two subclasses keep their parents' names.
class Array(flwr.app.Array):
    def numpy(self) -> NDArray[Any]:
        return to_numpy(self)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, flwr.app.Array) and _fields(self) == _fields(other)


class RecordDict(flwr.app.RecordDict):
    @property
    def array_records(self) -> Any:
        return self._view(ArrayRecord)

    @property
    def metric_records(self) -> Any:
        return self._view(MetricRecord)

    def _view(self, kind: type) -> Any:
        view, own = object.__new__(_SyncedDict), vars(self)
        data = {key: record for key, record in own["_data"].items() if isinstance(record, kind)}
        vars(view).update(own, _check_value_fn=view.check_value, _data=data, recorddict=self, allowed_type=kind)
        return view


_EMPTY: dict[type, Any] = {kind: kind() for kind in _KINDS.values()} | {flwr.app.RecordDict: RecordDict()}


def filled(kind: type[Record], values: dict[str, Any]) -> Record:
    """A record that takes `values` on trust."""
    empty = _EMPTY[kind]
    record = object.__new__(type(empty))
    vars(record).update(vars(empty), _data=values)
    return record


def weights_record(weights: NDArray[np.float32]) -> ArrayRecord:
    data = _vector_header(weights.size) + weights.astype(np.float32, copy=False).tobytes()
    return filled(ArrayRecord, {"weights": _array("float32", (weights.size,), SType.NUMPY, data)})


def to_numpy(array: flwr.app.Array) -> NDArray[Any]:
    data = array.data
    if array.stype != SType.NUMPY or not data.startswith(_NPY_START):
        return flwr.app.Array.numpy(array)
    start = _NPY_PREFIX + int.from_bytes(data[len(_NPY_START) : _NPY_PREFIX], "little")
    shape, fortran, dtype = _parse_header(data[len(_NPY_START) : start])
    return np.frombuffer(data, dtype, math.prod(shape), start).copy().reshape(shape, order="F" if fortran else "C")


def encode(content: flwr.app.RecordDict) -> bytes:
    blobs: list[bytes] = []

    def set_aside(value: flwr.app.Array | bytes) -> dict[str, Any]:
        *description, data = _fields(value) if isinstance(value, flwr.app.Array) else (value,)
        blobs.append(data)
        return {"blob": len(blobs) - 1, "array": description}

    layout = [
        (name, next(key for key, kind in _KINDS.items() if isinstance(record, kind)), [*vars(record)["_data"].items()])
        for name, record in vars(content)["_data"].items()
    ]
    return Content(layout=json.dumps(layout, default=set_aside, separators=(",", ":")), blobs=blobs).SerializeToString()


def decode(data: bytes) -> flwr.app.RecordDict:
    content = Content.FromString(data)

    def fetch(entry: dict[str, Any]) -> Array | bytes:
        blob = content.blobs[entry["blob"]]
        if not entry["array"]:
            return blob
        dtype, shape, stype = entry["array"]
        return _array(dtype, tuple(shape), stype, blob)

    layout = json.loads(content.layout, object_hook=fetch)
    return filled(flwr.app.RecordDict, {name: filled(_KINDS[kind], dict(values)) for name, kind, values in layout})


def _array(dtype: str, shape: tuple[int, ...], stype: str, data: bytes) -> Array:
    array = object.__new__(Array)
    vars(array).update(dtype=dtype, shape=shape, stype=stype, data=data)
    return array


def _fields(array: flwr.app.Array) -> tuple[Any, ...]:
    return array.dtype, tuple(array.shape), array.stype, array.data


@functools.lru_cache(1024)
def _parse_header(header: bytes) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    return npy.read_array_header_1_0(io.BytesIO(header))


@functools.lru_cache(1)
def _vector_header(size: int) -> bytes:
    header = io.BytesIO()
    npy.write_array_header_1_0(header, {"descr": "<f4", "fortran_order": False, "shape": (size,)})
    return header.getvalue()
