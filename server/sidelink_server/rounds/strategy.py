"""Building the scenario's Flower strategy from its name and options."""

import inspect
from collections.abc import Mapping
from typing import Any

import flwr.serverapp.strategy as flower_strategies
from flwr.serverapp.strategy import Strategy

from sidelink_server.rounds.strategy_state import layers
from sidelink_shared.config import plugins
from sidelink_shared.config.scenario import Scenario
from sidelink_shared.errors import InputError

# Flower's defaults want two nodes, and would wait for them for ever.
NODE_MINIMUMS = {"min_train_nodes": 1, "min_available_nodes": 1}
_WRAPPED = "strategy"  # the parameter, and the option, that gives a wrapper the strategy to wrap
_NEED_OWN_CLIENTS = {
    flower_strategies.DifferentialPrivacyClientSideAdaptiveClipping: "clip their own updates",
    flower_strategies.DifferentialPrivacyClientSideFixedClipping: "clip their own updates",
    flower_strategies.FedXgbBagging: "grow trees",
    flower_strategies.FedXgbCyclic: "grow trees",
}


def build_strategy(scenario: Scenario) -> Strategy:
    strategy = _build(scenario, scenario.strategy.name, scenario.strategy.options)
    for layer in layers(strategy):
        _refuse_if_unfit(type(layer))
        if not 0 < (fraction := getattr(layer, "fraction_train", 1)) <= 1:
            raise InputError(f"strategy.options.fraction_train: should be above 0 and at most 1, not {fraction}")
    return strategy


def _build(scenario: Scenario, name: str, options: Mapping[str, Any]) -> Strategy:
    """A wrapper takes the options that it names. The rest go to the strategy inside it."""
    factory = plugins.load(name, "strategy.name", scenario.python_path) if ":" in name else _built_in(name)
    if not callable(factory):
        raise InputError(f"strategy.name: {name} should be a class or a function that makes a strategy")
    if isinstance(factory, type):
        _refuse_if_unfit(factory)
    try:
        accepted = inspect.signature(factory).parameters
        for key, value in options.items():
            if isinstance(value, str) and key in accepted and accepted[key].annotation in (int, float, "int", "float"):
                raise InputError(f"strategy.options.{key}: should be a number, not {value!r}")
        if _WRAPPED in accepted and accepted[_WRAPPED].default is inspect.Parameter.empty:
            rest = {key: value for key, value in options.items() if key not in accepted}
            wrapped = _build(scenario, str(options.get(_WRAPPED, "FedAvg")), rest)
            options = {key: value for key, value in options.items() if key in accepted} | {_WRAPPED: wrapped}
        strategy = factory(**{key: value for key, value in NODE_MINIMUMS.items() if key in accepted} | dict(options))
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"strategy.options: {name} does not accept them: {error}") from None
    if not isinstance(strategy, Strategy):
        raise InputError(
            f"strategy.name: {name} should give a flwr.serverapp.strategy.Strategy; "
            "one of the older kind runs only inside a Flower project, with --app"
        )
    return strategy


def _built_in(name: str) -> Any:
    classes = {key: getattr(flower_strategies, key) for key in flower_strategies.__all__}
    classes = {key: kind for key, kind in classes.items() if issubclass(kind, Strategy) and kind is not Strategy}
    for key, kind in classes.items():
        if key.lower() == name.lower():
            return kind
    usable = [key for key, kind in classes.items() if kind not in _NEED_OWN_CLIENTS]
    raise InputError(f"strategy.name: should be {', '.join(usable)} or your own module:attr, not {name!r}")


def _refuse_if_unfit(kind: type) -> None:
    for unfit, duty in _NEED_OWN_CLIENTS.items():
        if issubclass(kind, unfit):
            raise InputError(
                f"strategy.name: {unfit.__name__} needs clients that {duty}, which Sidelink's do not; "
                "run it inside a Flower project, with --app"
            )
