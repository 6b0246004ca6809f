"""Federated learning on unequal devices. docs/api.md describes these names; each is imported on first use."""

import importlib
import time
from typing import TYPE_CHECKING, Any

IMPORTED_AT = time.monotonic()  # a command's start-up is timed from here

if TYPE_CHECKING:
    from sidelink.following import Watcher
    from sidelink.results import Run, read_run
    from sidelink.running import resume, run
    from sidelink.scenarios import load
    from sidelink_shared.errors import InputError, RunError
    from sidelink_shared.models.base import Model
    from sidelink_shared.scenario import Scenario

_HOMES = {
    "InputError": "sidelink_shared.errors",
    "Model": "sidelink_shared.models.base",
    "Run": "sidelink.results",
    "RunError": "sidelink_shared.errors",
    "Scenario": "sidelink_shared.scenario",
    "Watcher": "sidelink.following",
    "load": "sidelink.scenarios",
    "read_run": "sidelink.results",
    "resume": "sidelink.running",
    "run": "sidelink.running",
}
__all__ = ["InputError", "Model", "Run", "RunError", "Scenario", "Watcher", "load", "read_run", "resume", "run"]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'sidelink' has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name]), name)
