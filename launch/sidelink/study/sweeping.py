"""A grid of runs over any of the scenario's keys."""

import math
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from sidelink.app_setup import app_overrides
from sidelink.report import text
from sidelink.scenarios import ScenarioLike
from sidelink.study import design, identity
from sidelink.study.design import Variant
from sidelink.study.manifest import Cell, Manifest
from sidelink.study.results import Study
from sidelink.study.runner import Runner, StudyWatcher
from sidelink_shared.config.methods import plain
from sidelink_shared.config.scenario import ClockName, Scenario
from sidelink_shared.config.scenario_file import parse_value
from sidelink_shared.errors import InputError


def sweep(
    scenario: ScenarioLike = "default",
    vary: Mapping[str, Iterable[Any]] | None = None,
    *,
    seeds: int = 1,
    target: float | None = None,
    hold: int | None = None,
    overrides: Mapping[str, Any] | None = None,
    app: str | Path | None = None,
    clock: ClockName | None = None,
    speed: float | None = None,
    workers: int | None = None,
    cluster: str | None = None,
    out: str | Path | None = None,
    report: bool = True,
    watcher: StudyWatcher | None = None,
) -> Study:
    """Run every combination of `vary`, such as {"d2d.policy": ["off", "mix"]}, under each seed.

    Runs that are done are skipped, and one that fails stops no other: see `Study.unfinished`. `app` is the folder of
    a Flower project, as in `run`. The other options are those of `compare`.
    """
    grid = {key: _values(key, values) for key, values in (vary or {}).items()}
    design.check_size(math.prod(map(len, grid.values())), seeds)
    base = design.load_base(scenario, {**app_overrides(app), **(overrides or {})}, clock, speed, target, hold)
    variants = _variants(base, grid, seeds)
    first = variants[0].scenarios[0].training
    manifest = Manifest(
        kind="sweep",
        name=design.name_of(scenario),
        target=target or first.target_accuracy,
        hold=hold or first.target_rounds,
        cells=[Cell(label=variant.label, settings=variant.settings, runs=[]) for variant in variants],
    )
    with Runner(manifest, base, out, watcher, workers, cluster) as runner:
        return runner.finish(variants, report)


def _variants(base: Scenario, grid: Mapping[str, list[Any]], seeds: int) -> list[Variant]:
    variants, seen = [], dict[str, str]()
    for settings in design.combinations(grid):
        label = text.settings(settings) or "as written"
        scenario = design.changed(base, label, settings)
        if (same := identity.digest(scenario)) in seen:
            raise InputError(f"vary: {seen[same]} and {label} are the same scenario")
        seen[same] = label
        variants.append(Variant(label, settings, design.reseeded(scenario, range(seeds))))
    return variants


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
    if key == "seed":
        raise InputError("vary: seed: use --seeds, which gives the spread over them")
    if isinstance(values, str) or not isinstance(values, Iterable) or not (listed := list(values)):
        raise InputError(f"vary: {key}: should be a list of one or more values")
    return plain(listed)
