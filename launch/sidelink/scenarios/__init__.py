"""Finding a scenario: a file, a built-in name, or tables built in Python."""

import copy
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from sidelink_shared.config import scenario_file
from sidelink_shared.config.scenario import Scenario
from sidelink_shared.errors import InputError

BUILT_IN = {path.stem: path for path in sorted(Path(__file__).parent.glob("*.toml"))}

ScenarioLike = Scenario | Mapping[str, Any] | str | Path


def load(source: ScenarioLike = "default", overrides: Mapping[str, Any] | None = None) -> Scenario:
    """A validated scenario from a TOML file, a built-in name, nested dicts or another scenario.

    `overrides` replaces single keys, as `--set` does: {"edge.policy": "exact", "devices.slow.clock_hz": 1e9}.
    """
    overrides = copy.deepcopy(dict(overrides or {}))
    if isinstance(source, Scenario):
        return scenario_file.change(source, overrides)
    if isinstance(source, Mapping):
        return scenario_file.build(copy.deepcopy(dict(source)), overrides, Path.cwd(), "scenario")
    if Path(source).is_file():
        return scenario_file.read(Path(source), overrides)
    if str(source) in BUILT_IN:
        return scenario_file.build(_built_in(str(source)), overrides, Path.cwd(), str(source))
    raise InputError(f"{source}: no such file, and not a built-in scenario ({', '.join(BUILT_IN)})")


def clock_overrides(clock: str | None, speed: float | None) -> dict[str, Any]:
    """`--clock` and `--speed`, where given, as the keys that they stand for."""
    return {key: value for key, value in {"runtime.clock": clock, "runtime.speed": speed}.items() if value is not None}


def _built_in(name: str) -> dict[str, Any]:
    return tomllib.loads(BUILT_IN[name].read_text(encoding="utf-8"))
