"""A grid of runs over any of the scenario's keys."""

import itertools
import math
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from pydantic_core import to_jsonable_python

from sidelink.app_setup import app_overrides
from sidelink.report import text
from sidelink.scenarios import ScenarioLike, load
from sidelink.study import identity
from sidelink.study.results import Study
from sidelink.study.runner import Design, StudyWatcher, Variant, check_size, conduct, load_base, reseeded
from sidelink_shared.config.scenario import ClockName
from sidelink_shared.config.scenario_file import parse_value
from sidelink_shared.errors import InputError


def sweep(
    scenario: ScenarioLike = "default",
    vary: Mapping[str, Iterable[Any]] | None = None,
    *,
    seeds: int = 1,
    target: float | None = None,
    overrides: Mapping[str, Any] | None = None,
    app: str | Path | None = None,
    clock: ClockName | None = None,
    speed: float | None = None,
    out: str | Path | None = None,
    report: bool = True,
    watcher: StudyWatcher | None = None,
) -> Study:
    """Run every combination of `vary`, such as {"d2d.policy": ["off", "mix"]}, under each seed.

    The clock is virtual unless told otherwise. Runs that are done are skipped, and one that fails stops no other: see
    `Study.unfinished`. `target` is the accuracy to time, by default the one that the first cell ends at.
    `app` is the folder of a Flower project, as in `run`.
    """
    grid = {key: _values(key, values) for key, values in (vary or {}).items()}
    check_size(math.prod(map(len, grid.values())), seeds)
    base = load_base(scenario, {**app_overrides(app), **(overrides or {})}, clock, speed)
    variants, seen = [], dict[str, str]()
    for values in itertools.product(*grid.values()):
        settings = dict(zip(grid, values, strict=True))
        label = text.settings(settings) or "as written"
        try:
            scenarios = reseeded(load(base, settings), seeds)
        except InputError as error:
            raise InputError(f"{label}: {str(error).removeprefix('scenario: ')}") from None
        if (same := identity.digest(scenarios[0])) in seen:
            raise InputError(f"vary: {seen[same]} and {label} are the same scenario")
        seen[same] = label
        variants.append(Variant(label, settings, scenarios))
    return conduct(Design("sweep", scenario, base, variants, target), out, report, watcher)


def parse_vary(options: Iterable[str]) -> dict[str, list[Any]]:
    """From `KEY=A,B` strings. Values that hold commas, such as lists, must all be valid TOML."""
    grid: dict[str, list[Any]] = {}
    for option in options:
        key, _, listed = (part.strip() for part in option.partition("="))
        if not key or not listed:
            raise InputError(f"--vary {option}: should be section.key=A,B")
        if key in grid:
            raise InputError(f"--vary {key}: given twice; list its values once, with commas between them")
        values = parse_value(f"[{listed}]")
        bare = [parse_value(part) for part in map(str.strip, listed.split(",")) if part]
        grid[key] = values if isinstance(values, list) else bare
    return grid


def _values(key: str, values: Iterable[Any]) -> list[Any]:
    """As plain Python values, though they came as NumPy's or as paths."""
    if key == "seed":
        raise InputError("vary: seed: use --seeds, which gives the spread over them")
    if isinstance(values, str) or not isinstance(values, Iterable) or not (listed := list(values)):
        raise InputError(f"vary: {key}: should be a list of one or more values")
    return to_jsonable_python(listed, fallback=lambda value: value.tolist() if hasattr(value, "tolist") else str(value))
