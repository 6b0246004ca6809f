"""No offloading, dropping stragglers, D2D, the edge and both, on one scenario."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from sidelink import planning
from sidelink.scenarios import ScenarioLike, load
from sidelink.study.results import Study
from sidelink.study.runner import Design, StudyWatcher, Variant, check_size, conduct, load_base, reseeded
from sidelink_shared.config.scenario import ClockName, Scenario
from sidelink_shared.errors import InputError

_RIVAL = "Drop stragglers"
_ARMS = {  # whether each uses D2D, and the edge
    "No offloading": (False, False),
    _RIVAL: (False, False),
    "D2D": (True, False),
    "Edge": (False, True),
    "D2D + edge": (True, True),
}
_KEPT = 2 / 3  # of the devices meet the default deadline
_MARGIN = 0.01


def compare(
    scenario: ScenarioLike = "default",
    *,
    seeds: int = 1,
    target: float | None = None,
    deadline_s: float | None = None,
    overrides: Mapping[str, Any] | None = None,
    clock: ClockName | None = None,
    speed: float | None = None,
    out: str | Path | None = None,
    report: bool = True,
    watcher: StudyWatcher | None = None,
) -> Study:
    """Run the five arms under each seed, on the virtual clock unless told otherwise. Runs that are done are skipped.

    `target` is the accuracy to time, by default the one that no offloading ends at. `deadline_s` is the round deadline
    of the arm that drops stragglers, by default the scenario's own, or else `fair_deadline_s`.
    """
    check_size(len(_ARMS), seeds)
    base = load_base(scenario, overrides, clock, speed)
    if base.app:
        raise InputError("app: offloading needs Sidelink's model interface, so there is nothing to compare; use sweep")
    if deadline_s is not None:
        base = load(base, {"training.deadline_s": deadline_s})
    d2d = "balance" if base.d2d.policy == "off" else base.d2d.policy
    edge = "learned" if base.edge.policy == "off" else base.edge.policy
    variants = []
    for label, (lends, offloads) in _ARMS.items():
        settings = {"d2d.policy": d2d if lends else "off", "edge.policy": edge if offloads else "off"}
        scenarios = reseeded(load(base, {**settings, "training.deadline_s": None}), seeds)
        if label == _RIVAL:
            deadlines_s = [base.training.deadline_s or fair_deadline_s(each) for each in scenarios]
            scenarios = [load(s, {"training.deadline_s": d}) for s, d in zip(scenarios, deadlines_s, strict=True)]
        variants.append(Variant(label, settings, scenarios))
    deadline = " to ".join(dict.fromkeys(f"{limit_s:.4g}" for limit_s in (min(deadlines_s), max(deadlines_s))))
    why = "" if base.training.deadline_s else ", which the faster two thirds of the devices can meet"
    notes = [f"D2D is {d2d}, and the edge is {edge}. Stragglers are dropped at a deadline of {deadline} s{why}."]
    return conduct(Design("comparison", scenario, base, variants, target, notes), out, report, watcher)


def fair_deadline_s(scenario: Scenario) -> float:
    """The round time that two thirds of the devices with samples meet, plus 1% and one sigma of their CPU jitter."""
    if scenario.runtime.clock == "host":
        raise InputError("deadline: the host clock has no modelled round times to choose one from; give --deadline")
    plan = planning.plan(scenario)
    times_s = sorted(seconds for name, seconds in plan.round_s.items() if plan.held[name])
    return times_s[math.ceil(_KEPT * len(times_s)) - 1] * (1 + _MARGIN) * math.exp(scenario.world.cpu_jitter)
