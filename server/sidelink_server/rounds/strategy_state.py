"""A strategy's state. Flower has no way to save it, and we unpickle nothing.

For each of Flower's strategies, a table names the attributes that change. Of a user's own, every attribute that is
plain data is saved. The constructor makes the rest again. A digest of that is kept, so that a run goes on only if the
constructor's value is still the right one.
"""

import contextlib
import hashlib
import io
import pickle
import sys
import threading
from collections.abc import Container
from types import FunctionType, LazyImportType, ModuleType
from typing import Any

from flwr.serverapp.strategy import (
    DifferentialPrivacyServerSideAdaptiveClipping,
    DifferentialPrivacyServerSideFixedClipping,
    FedAvgM,
    QFedAvg,
    Strategy,
)
from flwr.serverapp.strategy.fedopt import FedOpt

from sidelink_server.record import checkpoint, plain_data
from sidelink_shared.errors import InputError

_FLOWER_STATE: dict[type, tuple[str, ...]] = {  # a class has its bases' too
    FedAvgM: ("current_arrays", "momentum_vector"),
    FedOpt: ("current_arrays", "m_t", "v_t"),
    QFedAvg: ("current_arrays",),
    DifferentialPrivacyServerSideFixedClipping: ("current_arrays", "_pending_events"),
    DifferentialPrivacyServerSideAdaptiveClipping: ("current_arrays", "clipping_norm"),
}
_STATELESS = (io.IOBase, type(threading.Lock()), type(threading.RLock()))
_BUILT_IN = ("__", "_abc_")
_LIBRARIES = {"flwr", *sys.stdlib_module_names}


def layers(strategy: Strategy) -> list[Strategy]:
    """The strategy, and those that it wraps."""
    found = [strategy]
    for layer in found:
        for value in vars(layer).values():
            if isinstance(value, Strategy) and not any(value is other for other in found):
                found.append(value)
    return found


def save(strategy: Strategy) -> dict[str, Any]:
    data: list[dict[str, Any]] = []
    arrays: dict[str, Any] = {}
    for layer in layers(strategy):
        data.append({})
        for name in _changing_attributes(layer):
            with contextlib.suppress(plain_data.Opaque, RecursionError):
                data[-1][name] = plain_data.pack(vars(layer)[name], arrays)
    return {"data": data, "digests": _digests(strategy, data), "arrays": arrays}


def _changing_attributes(layer: Strategy) -> list[str]:
    if not type(layer).__module__.startswith("flwr."):
        return list(vars(layer))
    return [name for kind, names in _FLOWER_STATE.items() if isinstance(layer, kind) for name in names]


def restore(strategy: Strategy, state: dict[str, Any]) -> None:
    """Raises InputError if the result would not be the strategy that was saved."""
    for layer, attributes in zip(layers(strategy), state["data"], strict=False):
        vars(layer).update({name: plain_data.unpack(packed, state["arrays"]) for name, packed in attributes.items()})
    now = _digests(strategy, state["data"], state["digests"])
    if lost := [name for name, digest in state["digests"].items() if digest is None or digest != now.get(name)]:
        raise InputError(
            f"strategy: {', '.join(name.partition(':')[2] for name in lost)} could not be saved, so the run cannot go "
            f"on from where it stopped. Remove {checkpoint.NAME} from its folder to resume from the start; to resume "
            "midway, keep a strategy's state in its own attributes, as numbers, arrays, lists and dicts"
        )


def _digests(strategy: Strategy, data: list[dict[str, Any]], stored: Container[str] = ()) -> dict[str, str | None]:
    """Of the attributes that are not in `data`, and of the variables of users' own classes and modules."""
    known, rest = layers(strategy), dict[str, Any]()
    for number, (layer, saved) in enumerate(zip(known, data, strict=False)):
        owner = f"{number}:{type(layer).__name__}"
        rest |= {f"{owner}.{name}": value for name, value in vars(layer).items() if name not in saved}
        for kind in type(layer).__mro__:
            if kind.__module__.partition(".")[0] not in _LIBRARIES:
                for home in (kind, sys.modules[kind.__module__]):
                    rest |= _variables(home, stored)
    return {name: _Digester(known).digest(value) for name, value in rest.items()}


def _variables(home: Any, stored: Container[str]) -> dict[str, Any]:
    """A lazy import counts once it is used, so one that had been used by the checkpoint is resolved."""
    code = (type, ModuleType, LazyImportType, FunctionType, property, classmethod, staticmethod)
    own = {f":{home.__name__}.{name}": value for name, value in vars(home).items() if not name.startswith(_BUILT_IN)}
    own |= {key: value.resolve() for key, value in own.items() if isinstance(value, LazyImportType) and key in stored}
    return {key: value for key, value in own.items() if not isinstance(value, code)}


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
