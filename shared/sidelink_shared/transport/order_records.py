"""Orders and answers as the content of Flower messages."""

from typing import Any

import numpy as np
from flwr.app import Array, ArrayRecord, ConfigRecord, RecordDict

from sidelink_shared.transport.orders import Body

_RAW = "sidelink.raw"  # an array's own bytes, which spares NumPy's header


def to_content(body: Body, shared: dict[int, ArrayRecord] | None = None) -> RecordDict:
    """Bodies that are given one `shared`, and hold one dict of arrays, get one record of it."""
    content = RecordDict({"sidelink": ConfigRecord({"json": body.model_dump_json()})})
    if body.arrays:
        shared = {} if shared is None else shared
        if id(body.arrays) not in shared:
            shared[id(body.arrays)] = ArrayRecord({name: _array(value) for name, value in body.arrays.items()})
        content["arrays"] = shared[id(body.arrays)]
    return content


def from_content[Kind: Body](kind: type[Kind], content: RecordDict) -> Kind:
    """Raises ValueError, TypeError or KeyError if the content holds anything else."""
    body = kind.model_validate_json(str(content["sidelink"]["json"]))
    arrays: Any = content.get("arrays", {})
    for name, array in arrays.items():
        body.arrays[name] = np.frombuffer(array.data, array.dtype).reshape(array.shape)
    return body


def _array(value: Any) -> Array:
    return Array(value.dtype.name, value.shape, _RAW, value.tobytes())
