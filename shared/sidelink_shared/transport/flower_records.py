"""A Flower RecordDict as bytes, for our own streams: its records as JSON, with arrays and byte strings set aside."""

import json
from typing import Any

from flwr.app import Array, ArrayRecord, ConfigRecord, MetricRecord, RecordDict

from sidelink_shared.transport.grid_pb2 import Content

_KINDS: dict[str, Any] = {kind.__name__: kind for kind in (ArrayRecord, ConfigRecord, MetricRecord)}


def encode(content: RecordDict) -> bytes:
    blobs: list[bytes] = []

    def set_aside(value: Array | bytes) -> dict[str, Any]:
        blobs.append(value.data if isinstance(value, Array) else value)
        description = (value.dtype, tuple(value.shape), value.stype) if isinstance(value, Array) else ()
        return {"blob": len(blobs) - 1, "array": description}

    layout = [
        (name, next(key for key, kind in _KINDS.items() if isinstance(record, kind)), [*record.items()])
        for name, record in content.items()
    ]
    return Content(layout=json.dumps(layout, default=set_aside, separators=(",", ":")), blobs=blobs).SerializeToString()


def decode(data: bytes) -> RecordDict:
    content = Content.FromString(data)

    def fetch(entry: dict[str, Any]) -> Array | bytes:
        blob = content.blobs[entry["blob"]]
        if not entry["array"]:
            return blob
        dtype, shape, stype = entry["array"]
        return Array(dtype, tuple(shape), stype, blob)

    layout = json.loads(content.layout, object_hook=fetch)
    return RecordDict({name: _KINDS[kind](dict(values)) for name, kind, values in layout})
