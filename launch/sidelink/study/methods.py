"""The built-in methods of `compare`, each with its default grid, and how `a+b` combines them.

Each is plain FedAvg, with no D2D and no edge, plus the keys below. The scenario supplies everything else.
"""

import difflib
import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from pydantic import ValidationError

from sidelink.study import design
from sidelink_shared.config.methods import UNSET, Method
from sidelink_shared.config.scenario import Scenario
from sidelink_shared.errors import InputError
lazy from sidelink import planning

MethodLike = Method | Mapping[str, Any] | str
Part = tuple[dict[str, Any], dict[str, list[Any]]]  # a method's `set`, which holds its untuned values, and its `tune`

FAIR_SHARE = 2 / 3  # of the devices meet the default deadline

_MARGIN = 0.01
_RATE = "training.learning_rate"
_RATE_FACTORS = (1 / 3, 3)
_DEADLINE = "training.deadline_s"
_NO_OFFLOADING = {"d2d.policy": "off", "edge.policy": "off"}
_PLAIN: dict[str, Any] = {
    "strategy.name": "FedAvg",
    "strategy.options": {},
    "selection.policy": "random",
    "selection.extra": 0.0,
    "selection.concurrency": None,
    "training.algorithm": "sgd",
    _DEADLINE: None,
    "training.partial_work": False,
    "training.centralised": False,
    "compression.method": "off",
}


def d2d_policy(base: Scenario) -> str:
    return "balance" if base.d2d.policy == "off" else base.d2d.policy


def edge_policy(base: Scenario) -> str:
    return "learned" if base.edge.policy == "off" else base.edge.policy


def fair_deadline_s(scenario: Scenario, shares: Iterable[float] = (FAIR_SHARE,)) -> list[float]:
    """The round times that these shares of the devices with samples meet, plus 1% and one sigma of CPU jitter."""
    if scenario.runtime.clock == "host":
        raise InputError("deadline: the host clock has no modelled round times to choose one from; give --deadline")
    plan = planning.plan(scenario)
    times_s = sorted(seconds for name, seconds in plan.round_s.items() if plan.held[name])
    slack = (1 + _MARGIN) * math.exp(scenario.world.cpu_jitter)
    return [times_s[math.ceil(share * len(times_s)) - 1] * slack for share in shares]


def _tuned(key: str, untuned: Any, grid: Iterable[Any], fixed: Mapping[str, Any]) -> Part:
    return {**fixed, key: untuned}, {key: sorted({untuned, *grid})}


def _strategy(name: str, option: str, untuned: float, *others: float) -> Part:
    return _tuned(f"strategy.options.{option}", untuned, others, {"strategy.name": name})


def _cohort(base: Scenario) -> dict[str, int]:
    """A rule that chooses devices needs a choice: where the scenario trains everyone, half of them make a round."""
    return {"selection.devices": base.cohort if base.cohort < base.device_count else math.ceil(base.cohort / 2)}


def _fedbuff(base: Scenario) -> Part:
    (buffer,) = (cohort := _cohort(base)).values()
    low, middle, high = (min(base.device_count, math.ceil(times * buffer)) for times in (1.5, 3, 6))
    return _tuned("selection.concurrency", middle, (low, high), cohort)


BUILT_IN: dict[str, Callable[[Scenario], Part]] = {
    "fedavg": lambda base: ({}, {}),
    "fedavgm": lambda base: _strategy("FedAvgM", "server_momentum", 0.7, 0.5, 0.9),
    "fedadam": lambda base: _strategy("FedAdam", "eta", 0.03, 0.01, 0.1),
    "fedprox": lambda base: _strategy("FedProx", "proximal_mu", 0.01, 0.001, 0.1),
    "deadline": lambda base: ({"training.partial_work": False}, {}),
    "partial-work": lambda base: ({"training.partial_work": True}, {}),
    "over-selection": lambda base: _tuned("selection.extra", 0.3, (1.0, 2.0), _cohort(base)),
    "fedbuff": _fedbuff,
    "oort": lambda base: ({"selection.policy": "oort", **_cohort(base)}, {}),
    "fednova": lambda base: ({"training.algorithm": "fednova"}, {}),
    "scaffold": lambda base: ({"training.algorithm": "scaffold"}, {}),
    "quantise": lambda base: _tuned("compression.bits", 8, (2, 4), {"compression.method": "quantise"}),
    "top-k": lambda base: _tuned("compression.share", 0.05, (0.01, 0.25), {"compression.method": "top-k"}),
    "d2d": lambda base: ({"d2d.policy": d2d_policy(base)}, {}),
    "edge": lambda base: ({"edge.policy": edge_policy(base)}, {}),
    "centralised": lambda base: ({"training.centralised": True}, {}),
}
_DEADLINE_SHARES = {"deadline": (FAIR_SHARE, 0.4, 0.9), "partial-work": (0.5, 0.25, 0.8)}  # the untuned one first


def resolve(methods: Iterable[MethodLike] | str, base: Scenario) -> list[Method]:
    """A name is that of one of the scenario's `[[methods]]`, or else of built-in ones joined by `+`."""
    own = {method.name.casefold(): method for method in base.methods}
    listed = [name for name in methods.split(",") if name.strip()] if isinstance(methods, str) else methods
    found = [
        own.get(each.strip().casefold()) or _combined(each.strip(), base) if isinstance(each, str) else _validated(each)
        for each in listed
    ]
    names = [method.name for method in found]
    if not names:
        raise InputError(f"methods: name at least one, such as {', '.join(BUILT_IN)}")
    if twice := [name for name in names if names.count(name) > 1]:
        raise InputError(f"methods: two are named {twice[0]!r}; give each its own name")
    return found


def applied(base: Scenario, label: str, settings: Mapping[str, Any]) -> Scenario:
    """The scenario with a method's keys. A table is replaced before the keys inside it, in whatever order they come."""
    ordered = sorted(settings.items(), key=lambda pair: pair[0].count("."))
    return design.changed(base, label, {key: None if value == UNSET else value for key, value in ordered})


def _validated(method: Method | Mapping[str, Any]) -> Method:
    try:
        return Method.model_validate(method)
    except ValidationError as error:
        detail = error.errors()[0]
        place = ".".join(map(str, ("methods", *detail["loc"])))
        raise InputError(f"{place}: {detail['msg'].removeprefix('Value error, ')}") from None


def _combined(name: str, base: Scenario) -> Method:
    parts = [part.strip().lower() for part in name.split("+")]
    rate = base.training.learning_rate
    keys, tune = dict[str, Any](), {_RATE: sorted({rate, *(float(f"{rate * each:.2g}") for each in _RATE_FACTORS)})}
    for part in parts:
        fixed, grid = _built_in(part, base)
        if clash := [key for key in fixed if keys.get(key, fixed[key]) != fixed[key]]:
            raise InputError(f"methods: {name}: {part} sets {clash[0]}, and so does another of its parts")
        keys, tune = keys | fixed, tune | grid
    keys = _plain(base) | keys
    if shares := next((_DEADLINE_SHARES[part] for part in parts if part in _DEADLINE_SHARES), None):
        if base.training.deadline_s:
            keys[_DEADLINE] = base.training.deadline_s
        else:
            waiting = applied(base, name, keys | {"training.partial_work": False})
            deadlines_s = [float(f"{seconds:.4g}") for seconds in fair_deadline_s(waiting, shares)]
            keys[_DEADLINE], tune[_DEADLINE] = deadlines_s[0], sorted(set(deadlines_s))
    return _validated({"name": name, "set": keys, "tune": {key: each for key, each in tune.items() if len(each) > 1}})


def _built_in(part: str, base: Scenario) -> Part:
    if part not in BUILT_IN:
        known = [*(method.name for method in base.methods), *BUILT_IN]
        guesses = [guess for guess in difflib.get_close_matches(part, known, n=1) if guess.lower() != part]
        hint = f"did you mean {guesses[0]}?" if guesses else f"+ joins built-in ones only: {', '.join(BUILT_IN)}"
        raise InputError(f"methods: none is named {part!r}; {hint}")
    return BUILT_IN[part](base)


def _plain(base: Scenario) -> dict[str, Any]:
    """What turns the scenario into plain FedAvg. A cohort that the strategy's options gave is kept."""
    keys: dict[str, Any] = dict(_NO_OFFLOADING)
    for key, value in _PLAIN.items():
        section, field = key.split(".")
        if getattr(getattr(base, section), field) != value:
            keys[key] = value
    if base.cohort < base.device_count and not base.selection.devices:
        keys["selection.devices"] = base.cohort
    return keys
