"""Methods side by side on one scenario: those that it names, built-in ones, or the five ways to offload or not."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from sidelink.scenarios import ScenarioLike, load
from sidelink.study import design, tuning
from sidelink.study.design import Variant
from sidelink.study.manifest import Cell, Manifest, Tuning
from sidelink.study.methods import MethodLike, applied, d2d_policy, edge_policy, fair_deadline_s, resolve
from sidelink.study.results import Study
from sidelink.study.runner import Runner, StudyWatcher
from sidelink_shared.config.methods import Method
from sidelink_shared.config.scenario import ClockName, Scenario
from sidelink_shared.errors import InputError

TUNE_SEEDS = 3

_RIVAL = "Drop stragglers"
_ARMS = {  # whether each uses D2D, and the edge
    "No offloading": (False, False),
    _RIVAL: (False, False),
    "D2D": (True, False),
    "Edge": (False, True),
    "D2D + edge": (True, True),
}


def compare(
    scenario: ScenarioLike = "default",
    *,
    methods: Iterable[MethodLike] | str | None = None,
    seeds: int = 1,
    tune_seeds: int = TUNE_SEEDS,
    target: float | None = None,
    hold: int | None = None,
    deadline_s: float | None = None,
    overrides: Mapping[str, Any] | None = None,
    clock: ClockName | None = None,
    speed: float | None = None,
    workers: int | None = None,
    cluster: str | None = None,
    out: str | Path | None = None,
    report: bool = True,
    watcher: StudyWatcher | None = None,
) -> Study:
    """Run each method under each seed, on the virtual clock unless told otherwise. Runs that are done are skipped.

    `methods` holds names such as "fedavgm+d2d", and dicts like the scenario's `[[methods]]`. By default they are the
    scenario's, or else no offloading, dropping stragglers, D2D, the edge and both. A method's grid is tuned on
    `tune_seeds` other seeds; 0 leaves it untuned.
    `target` is the accuracy to time: by default the scenario's, or else the one that the first row ends at. It must
    hold for `hold` scored rounds in a row. `deadline_s` is the round deadline of the rows that have one.
    The runs go to `workers` processes, by default one for each core, or to the Dask scheduler at the address `cluster`.
    """
    base = design.load_base(scenario, overrides, clock, speed, target, hold)
    if base.app:
        raise InputError("app: offloading needs Sidelink's model interface, so there is nothing to compare; use sweep")
    if tune_seeds < 0:
        raise InputError(f"tune_seeds: should be 0 or more, not {tune_seeds}")
    if deadline_s is not None:
        base = load(base, {"training.deadline_s": deadline_s})
    named = resolve(base.methods if methods is None else methods, base) if methods is not None or base.methods else []
    design.check_size(len(named) or len(_ARMS), seeds)
    variants, notes = ([_row(base, method, seeds) for method in named], []) if named else _five_rows(base, seeds)
    manifest = Manifest(
        kind="comparison",
        name=design.name_of(scenario),
        target=target or base.training.target_accuracy,
        hold=base.training.target_rounds,
        notes=notes,
        cells=[Cell(label=variant.label, settings=variant.settings, runs=[]) for variant in variants],
    )
    with Runner(manifest, base, out, watcher, workers, cluster) as runner:
        if tuned := [method for method in named if method.tune and tune_seeds]:
            design.check_size(sum(map(tuning.grid_size, tuned)), tune_seeds)
            grids = [tuning.candidates(base, method, tune_seeds, manifest.target) for method in tuned]
            runner.check(variant for variant, method in zip(variants, named, strict=True) if method not in tuned)
            chosen = tuning.tune(runner, tuned, grids)
            variants = [_row(base, method, seeds, chosen.get(method.name)) for method in named]
        return runner.finish(variants, report)


def _row(base: Scenario, method: Method, seeds: int, tuned: Tuning | None = None) -> Variant:
    settings = method.set | (tuned.chosen if tuned else {})
    scenarios = design.reseeded(applied(base, method.name, settings), range(seeds))
    return Variant(method.name, settings, scenarios, tuned)


def _five_rows(base: Scenario, seeds: int) -> tuple[Sequence[Variant], list[str]]:
    d2d, edge = d2d_policy(base), edge_policy(base)
    no_deadline = {"training.deadline_s": None, "training.partial_work": False}
    variants = []
    for label, (lends, offloads) in _ARMS.items():
        settings = {"d2d.policy": d2d if lends else "off", "edge.policy": edge if offloads else "off"}
        scenarios = design.reseeded(design.changed(base, label, settings | no_deadline), range(seeds))
        variants.append(Variant(label, settings, scenarios))
        if label == _RIVAL:
            deadlines_s = [base.training.deadline_s or fair_deadline_s(each)[0] for each in scenarios]
            scenarios = [load(s, {"training.deadline_s": d}) for s, d in zip(scenarios, deadlines_s, strict=True)]
            variants[-1] = replace(variants[-1], scenarios=scenarios)
    deadline = " to ".join(dict.fromkeys(f"{limit_s:.4g}" for limit_s in (min(deadlines_s), max(deadlines_s))))
    why = "" if base.training.deadline_s else ", which the faster two thirds of the devices can meet"
    return variants, [
        f"D2D is {d2d}, and the edge is {edge}. Stragglers are dropped at a deadline of {deadline} s{why}."
    ]
