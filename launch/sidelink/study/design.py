"""The scenarios that a study runs."""

import itertools
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sidelink.scenarios import ScenarioLike, clock_overrides, load
from sidelink.study.manifest import Tuning
from sidelink.study.results import check_target
from sidelink_shared.config.scenario import ClockName, Scenario
from sidelink_shared.errors import InputError

MOST_RUNS = 10_000
_SEEDS = 2**63


@dataclass(frozen=True)
class Variant:
    """A cell to run: a scenario for each seed."""

    label: str
    settings: dict[str, Any]
    scenarios: list[Scenario]
    tuning: Tuning | None = None


def load_base(
    source: ScenarioLike,
    overrides: Mapping[str, Any] | None,
    clock: ClockName | None,
    speed: float | None,
    target: float | None,
    hold: int | None,
) -> Scenario:
    """The clock is virtual unless the call asks for another, or for a speed.

    If the scenario stops at a target, it stops at the study's.
    """
    check_target(target, hold)
    asked = {**(overrides or {}), **clock_overrides(clock, speed)}
    asked |= {"training.target_rounds": hold} if hold else {}
    base = load(source, {"runtime.clock": "emulated" if "runtime.speed" in asked else "virtual"} | asked)
    return load(base, {"training.target_accuracy": target}) if target and base.training.target_accuracy else base


def name_of(source: ScenarioLike) -> str:
    return Path(source).stem if isinstance(source, str | Path) else "scenario"


def check_size(cells: int, seeds: int) -> None:
    if seeds < 1:
        raise InputError(f"seeds: should be at least 1, not {seeds}")
    if cells * seeds > MOST_RUNS:
        raise InputError(f"{cells:,} cells of {seeds:,} seeds are past the limit of {MOST_RUNS:,} runs in a study")


def combinations(grid: Mapping[str, list[Any]]) -> list[dict[str, Any]]:
    return [dict(zip(grid, values, strict=True)) for values in itertools.product(*grid.values())]


def changed(base: Scenario, label: str, settings: Mapping[str, Any]) -> Scenario:
    """On the virtual clock, the transport is memory unless it is set."""
    try:
        scenario = load(base, {**settings, "methods": None})
    except InputError as error:
        raise InputError(f"{label}: {str(error).removeprefix('scenario: ')}") from None
    if scenario.runtime.clock != "virtual" or scenario.runtime.transport or scenario.app:
        return scenario
    return scenario.model_copy(update={"runtime": scenario.runtime.model_copy(update={"transport": "memory"})})


def reseeded(scenario: Scenario, steps: Iterable[int]) -> list[Scenario]:
    return [scenario.model_copy(update={"seed": (scenario.seed + step) % _SEEDS}) for step in steps]
