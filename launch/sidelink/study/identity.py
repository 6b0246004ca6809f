"""What makes two runs the same, so that a study skips only what is really done."""

import functools
import hashlib
import sys
from collections.abc import Iterable, Iterator
from importlib import resources
from pathlib import Path

from sidelink.app_setup import set_up_app
from sidelink.setup import set_up
from sidelink_server.record.folder import hashes
from sidelink_shared.config import scenario_file
from sidelink_shared.config.scenario import Scenario

_DIGITS = 12
_RUNTIME_PACKAGES = ("sidelink_shared", "sidelink_server", "sidelink_client")


def check_inputs(scenario: Scenario) -> str:
    """Load all that the scenario names, which raises InputError for a fault in it, and return a digest of it."""
    setup = set_up_app(scenario) if scenario.app else set_up(scenario)
    paths = {device.uplink_trace for device in setup.devices if device.uplink_trace} | set(_own_code(scenario))
    return digest(scenario, hashes(setup.job), _contents(paths), _runtime_code())


def digest(scenario: Scenario, *more: object) -> str:
    return hashlib.sha256(repr((scenario_file.dumps(scenario), more)).encode()).hexdigest()[:_DIGITS]


def _contents(paths: Iterable[Path]) -> list[str]:
    return [hashlib.sha256(path.read_bytes()).hexdigest() for path in sorted(paths)]


@functools.cache
def _runtime_code() -> list[str]:
    """The source, not the version, since people who study an algorithm edit it in place."""
    return _contents(path for name in _RUNTIME_PACKAGES for path in Path(str(resources.files(name))).rglob("*.py"))


def _own_code(scenario: Scenario) -> Iterator[Path]:
    """The package of each `module:attr`, or the Python files beside a lone module, but not the running script."""
    script = getattr(sys.modules["__main__"], "__file__", None)
    for module in (sys.modules[name] for name in scenario.own_modules):
        for folder in getattr(module, "__path__", ()):
            yield from Path(folder).rglob("*.py")
        if file := getattr(module, "__file__", None):
            yield Path(file)
            yield from (path for path in Path(file).parent.glob("*.py") if not (script and path.samefile(script)))
