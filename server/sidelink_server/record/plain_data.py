"""Plain data as JSON and arrays, so that state is saved without a pickle."""

import random
import sys
from typing import Any

import numpy as np

_SEQUENCES: dict[str, Any] = {kind.__name__: kind for kind in (list, tuple, set)}
_FLOWER_MAPPINGS = ("MetricRecord", "ConfigRecord")


class Opaque(Exception):
    """A value that is not plain data. The message names its type."""


def pack(value: Any, arrays: dict[str, Any]) -> dict[str, Any]:
    """Numbers, strings, arrays, generators, Flower's records, and collections of these. Arrays go into `arrays`."""
    kind = type(value)
    if value is None or kind in (bool, int, str):
        return {"plain": value}
    if kind is float:
        return {"real": repr(value)}
    if (kind is np.ndarray or isinstance(value, np.generic)) and not value.dtype.hasobject:
        arrays[key := f"array-{len(arrays)}"] = value
        return {"array" if kind is np.ndarray else "scalar": key}
    if kind in _SEQUENCES.values():
        return {kind.__name__: [pack(item, arrays) for item in value]}
    if kind is dict or any(kind is _flower(name) for name in _FLOWER_MAPPINGS):
        return {kind.__name__: pack(list(value.items()), arrays)}
    if kind is _flower("ArrayRecord"):
        return {"record": pack({key: array.numpy() for key, array in value.items()}, arrays)}
    if kind is np.random.Generator and type(value.bit_generator) is np.random.PCG64:
        return {"generator": pack(value.bit_generator.state, arrays)}
    if kind is random.Random:
        return {"random": pack(value.getstate(), arrays)}
    raise Opaque(kind.__name__)


def unpack(packed: dict[str, Any], arrays: dict[str, Any]) -> Any:
    ((kind, body),) = packed.items()
    match kind:
        case "plain":
            return body
        case "real":
            return float(body)
        case "float":  # as format 1 keeps them
            return float(arrays[body])
        case "array":
            return arrays[body]
        case "scalar":
            return arrays[body][()]
        case "dict":
            return dict(unpack(body, arrays))
        case "record":
            return _flower("ArrayRecord")({key: _flower("Array")(a) for key, a in unpack(body, arrays).items()})
        case "generator":
            generator = np.random.default_rng()
            generator.bit_generator.state = unpack(body, arrays)
            return generator
        case "random":
            (source := random.Random()).setstate(unpack(body, arrays))
            return source
    if kind in _FLOWER_MAPPINGS:
        return _flower(kind)(dict(unpack(body, arrays)))
    return _SEQUENCES[kind](unpack(item, arrays) for item in body)


def _flower(name: str) -> Any:
    """Only a run that has imported Flower can hold one of its records."""
    return getattr(sys.modules.get("flwr.app"), name, None)
