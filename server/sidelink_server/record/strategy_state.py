"""A strategy's state as JSON and arrays. Flower has no way to save it, and we unpickle nothing.

What is not plain data is left for the strategy's constructor to make again. A digest of it is kept, so that a run
goes on only if the constructor's value is still the right one.
"""

import hashlib
import io
import pickle
import random
import sys
import threading
from types import FunctionType, ModuleType
from typing import Any

import numpy as np
from flwr.app import Array, ArrayRecord, ConfigRecord, MetricRecord
from flwr.serverapp.strategy import Strategy

from sidelink_server.record import checkpoint
from sidelink_shared.errors import InputError

_SEQUENCES: dict[str, Any] = {kind.__name__: kind for kind in (list, tuple, set)}
_MAPPINGS: dict[str, Any] = {kind.__name__: kind for kind in (dict, MetricRecord, ConfigRecord)}
_STATELESS = (io.IOBase, type(threading.Lock()), type(threading.RLock()))
_LIBRARIES = {"flwr", *sys.stdlib_module_names}


class _Opaque(Exception):
    """A value that is not plain data."""


def layers(strategy: Strategy) -> list[Strategy]:
    """The strategy, and those that it wraps."""
    found = [strategy]
    for layer in found:
        for value in vars(layer).values():
            if isinstance(value, Strategy) and not any(value is other for other in found):
                found.append(value)
    return found


def save(strategy: Strategy, arrays: dict[str, Any]) -> dict[str, Any]:
    """Arrays are added to `arrays`."""
    data: list[dict[str, Any]] = []
    for layer in layers(strategy):
        data.append({})
        for name, value in vars(layer).items():
            try:
                data[-1][name] = _pack(value, arrays)
            except (_Opaque, RecursionError):
                continue
    return {"data": data, "digests": _digests(strategy, data)}


def restore(strategy: Strategy, state: dict[str, Any], arrays: dict[str, Any]) -> None:
    """Raises InputError if the result would not be the strategy that was saved."""
    for layer, attributes in zip(layers(strategy), state["data"], strict=False):
        vars(layer).update({name: _unpack(packed, arrays) for name, packed in attributes.items()})
    now = _digests(strategy, state["data"])
    if lost := [name for name, digest in state["digests"].items() if digest is None or digest != now.get(name)]:
        raise InputError(
            f"strategy: {', '.join(name.partition(':')[2] for name in lost)} could not be saved, so the run cannot go "
            f"on from where it stopped. Remove {checkpoint.NAME} from its folder to resume from the start; to resume "
            "midway, keep a strategy's state in its own attributes, as numbers, arrays, lists and dicts"
        )


def _digests(strategy: Strategy, data: list[dict[str, Any]]) -> dict[str, str | None]:
    """Of the attributes that are not in `data`, and of the variables of users' own classes and modules."""
    known, rest = layers(strategy), dict[str, Any]()
    for number, (layer, saved) in enumerate(zip(known, data, strict=False)):
        owner = f"{number}:{type(layer).__name__}"
        rest |= {f"{owner}.{name}": value for name, value in vars(layer).items() if name not in saved}
        for kind in type(layer).__mro__:
            if kind.__module__.partition(".")[0] not in _LIBRARIES:
                for home in (kind, sys.modules[kind.__module__]):
                    rest |= {f":{home.__name__}.{name}": value for name, value in _variables(home).items()}
    return {name: _Digester(known).digest(value) for name, value in rest.items()}


def _variables(home: Any) -> dict[str, Any]:
    code = (type, ModuleType, FunctionType, property, classmethod, staticmethod)
    own = {name: value for name, value in vars(home).items() if not name.startswith(("__", "_abc_"))}
    return {name: value for name, value in own.items() if not isinstance(value, code)}


class _Digester(pickle.Pickler):
    """Pickles a value only to hash it. Code counts by its name, and a function also by what it closes over."""

    def __init__(self, saved: list[Strategy]) -> None:
        self._saved, self._bytes = saved, io.BytesIO()
        super().__init__(self._bytes, protocol=4)  # digests are stored, and the default depends on the Python
        self.fast = True  # the same bytes whichever equal parts happen to be one object

    def digest(self, value: Any) -> str | None:
        """None if its state cannot be seen."""
        try:
            self.dump(value)
        except Exception:
            return None
        return hashlib.sha256(self._bytes.getbuffer()).hexdigest()

    def persistent_id(self, value: Any) -> Any:
        if isinstance(value, FunctionType):
            return value.__qualname__, [cell.cell_contents for cell in value.__closure__ or ()]
        if isinstance(value, type | ModuleType):
            return value.__name__
        if isinstance(value, _STATELESS) or any(value is layer for layer in self._saved):
            return type(value).__name__
        return None


def _pack(value: Any, arrays: dict[str, Any]) -> dict[str, Any]:
    kind = type(value)
    if value is None or kind in (bool, int, str):
        return {"plain": value}
    if kind is float or ((kind is np.ndarray or isinstance(value, np.generic)) and not value.dtype.hasobject):
        arrays[key := f"strategy-{len(arrays)}"] = value
        return {"float" if kind is float else "array" if kind is np.ndarray else "scalar": key}
    if kind is ArrayRecord:
        return {"record": _pack({key: array.numpy() for key, array in value.items()}, arrays)}
    if kind is np.random.Generator and type(value.bit_generator) is np.random.PCG64:
        return {"generator": _pack(value.bit_generator.state, arrays)}
    if kind is random.Random:
        return {"random": _pack(value.getstate(), arrays)}
    if kind in _MAPPINGS.values():
        return {kind.__name__: _pack(list(value.items()), arrays)}
    if kind in _SEQUENCES.values():
        return {kind.__name__: [_pack(item, arrays) for item in value]}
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
        case "generator":
            generator = np.random.default_rng()
            generator.bit_generator.state = _unpack(body, arrays)
            return generator
        case "random":
            (source := random.Random()).setstate(_unpack(body, arrays))
            return source
    if kind in _MAPPINGS:
        return _MAPPINGS[kind](dict(_unpack(body, arrays)))
    return _SEQUENCES[kind](_unpack(item, arrays) for item in body)
