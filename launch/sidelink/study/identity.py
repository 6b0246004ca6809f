"""What makes two runs the same, so that a study skips only what is really done."""

import hashlib
import importlib.metadata
import sys
from collections.abc import Iterator
from pathlib import Path

from sidelink.setup import set_up
from sidelink_server.record.folder import hashes
from sidelink_shared import scenario_file
from sidelink_shared.scenario import Scenario

_DIGITS = 12


def check_inputs(scenario: Scenario) -> str:
    """Load all that the scenario names, which raises InputError for a fault in it, and return a digest of it."""
    setup = set_up(scenario)
    paths = {device.uplink_trace for device in setup.devices if device.uplink_trace} | set(_own_code(scenario))
    contents = [hashlib.sha256(path.read_bytes()).hexdigest() for path in sorted(paths)]
    return digest(scenario, importlib.metadata.version("sidelink"), hashes(setup.job), contents)


def digest(scenario: Scenario, *more: object) -> str:
    return hashlib.sha256(repr((scenario_file.dumps(scenario), more)).encode()).hexdigest()[:_DIGITS]


def _own_code(scenario: Scenario) -> Iterator[Path]:
    """The package of each `module:attr`, or the Python files beside a lone module, but not the running script."""
    script = getattr(sys.modules["__main__"], "__file__", None)
    for reference in (scenario.model.kind, scenario.d2d.policy, scenario.edge.policy, scenario.strategy.name):
        if ":" not in reference:
            continue
        module = sys.modules[reference.partition(":")[0].partition(".")[0]]
        for folder in getattr(module, "__path__", ()):
            yield from Path(folder).rglob("*.py")
        if file := getattr(module, "__file__", None):
            yield Path(file)
            yield from (path for path in Path(file).parent.glob("*.py") if not (script and path.samefile(script)))
