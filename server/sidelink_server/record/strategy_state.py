"""A strategy's attributes as JSON and arrays. Flower has no way to save them, and we unpickle nothing."""

from typing import Any

import numpy as np
from flwr.app import Array, ArrayRecord
from flwr.serverapp.strategy import Strategy


class _Opaque(Exception):
    """A value that is not data, such as a function. The strategy's constructor makes it again."""


def save(strategy: Strategy, arrays: dict[str, Any]) -> dict[str, Any]:
    """The attributes that are data. Their arrays are added to `arrays`."""
    state = {}
    for name, value in vars(strategy).items():
        try:
            state[name] = {"strategy": save(value, arrays)} if isinstance(value, Strategy) else _pack(value, arrays)
        except _Opaque:
            continue
    return state


def restore(strategy: Strategy, state: dict[str, Any], arrays: dict[str, Any]) -> None:
    for name, packed in state.items():
        if "strategy" in packed:
            restore(getattr(strategy, name), packed["strategy"], arrays)
        else:
            setattr(strategy, name, _unpack(packed, arrays))


def _pack(value: Any, arrays: dict[str, Any]) -> dict[str, Any]:
    if isinstance(value, np.ndarray | np.generic | float):
        key = f"strategy-{len(arrays)}"
        arrays[key] = value
        return {
            "array" if isinstance(value, np.ndarray) else "scalar" if isinstance(value, np.generic) else "float": key
        }
    if value is None or isinstance(value, bool | int | str):
        return {"plain": value}
    if isinstance(value, ArrayRecord):
        return {"record": _pack({key: array.numpy() for key, array in value.items()}, arrays)}
    if type(value) is dict:
        return {"dict": _pack(list(value.items()), arrays)}
    if type(value) in (list, tuple, set):
        return {type(value).__name__: [_pack(item, arrays) for item in value]}
    raise _Opaque


def _unpack(packed: dict[str, Any], arrays: dict[str, Any]) -> Any:
    ((kind, body),) = packed.items()
    match kind:
        case "plain":
            return body
        case "array":
            return arrays[body]
        case "scalar":
            return arrays[body][()]
        case "float":
            return float(arrays[body])
        case "record":
            return ArrayRecord({key: Array(array) for key, array in _unpack(body, arrays).items()})
        case "dict":
            return dict(_unpack(body, arrays))
    return {"list": list, "tuple": tuple, "set": set}[kind](_unpack(item, arrays) for item in body)
