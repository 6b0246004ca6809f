"""The scenario's Flower strategy, driven one round at a time."""

import inspect
import random
from collections.abc import Iterable
from typing import Any, cast

import flwr.serverapp.strategy as flower_strategies
import numpy as np
from flwr.app import Array, ArrayRecord, ConfigRecord, Message
from flwr.serverapp import Grid
from flwr.serverapp.strategy import Strategy

from sidelink_shared import plugins, seeds
from sidelink_shared.errors import InputError, RunError
from sidelink_shared.models.base import Vector
from sidelink_shared.scenario import Scenario

# Flower's defaults want two nodes, and would wait for them for ever.
_NODE_MINIMUMS = {"min_train_nodes": 1, "min_available_nodes": 1}


def build_strategy(scenario: Scenario) -> Strategy:
    name, options = scenario.strategy.name, scenario.strategy.options
    factory = plugins.load(name, "strategy.name", scenario.python_path) if ":" in name else _built_in(name)
    try:
        accepted = inspect.signature(factory).parameters
        strategy = factory(**{key: value for key, value in _NODE_MINIMUMS.items() if key in accepted} | options)
    except Exception as error:
        raise InputError(f"strategy.options: {name} does not accept them: {error}") from None
    if not isinstance(strategy, Strategy):
        raise InputError(f"strategy.name: {name} should give a flwr.serverapp.strategy.Strategy")
    return strategy


def configure(strategy: Strategy, seed: int, round_: int, weights: Vector, nodes: list[int]) -> list[Message]:
    """The round's messages. Flower samples with the global generators, so they are seeded for the round."""
    for key in _NODE_MINIMUMS:
        if (wanted := getattr(strategy, key, 0)) > len(nodes):
            raise RunError(f"strategy.options.{key} is {wanted}, but only {len(nodes)} devices can train")
    round_seed = int(seeds.stream(seed, "strategy", round_).integers(2**32))
    random.seed(round_seed)
    np.random.seed(round_seed)  # noqa: NPY002
    arrays = ArrayRecord({"weights": Array(weights)})
    messages = list(strategy.configure_train(round_, arrays, ConfigRecord(), cast(Grid, _FixedNodes(nodes))))
    if not messages:
        raise InputError(f"strategy: it chose no device to train in round {round_}")
    return messages


def aggregate(strategy: Strategy, round_: int, replies: Iterable[Message]) -> Vector | None:
    arrays, _ = strategy.aggregate_train(round_, replies)
    return next(iter(arrays.values())).numpy().astype(np.float32, copy=False) if arrays else None


class _FixedNodes:
    """All of a Grid that strategies use when they configure a round."""

    def __init__(self, nodes: list[int]) -> None:
        self._nodes = nodes

    def get_node_ids(self) -> list[int]:
        return list(self._nodes)


def _built_in(name: str) -> Any:
    """Those that average arrays. Tree strategies need their own clients, and wrappers need a strategy to wrap."""
    classes = {key: getattr(flower_strategies, key) for key in flower_strategies.__all__}
    usable = [key for key, kind in classes.items() if issubclass(kind, flower_strategies.FedAvg) and "Xgb" not in key]
    for key in usable:
        if key.lower() == name.lower():
            return classes[key]
    raise InputError(f"strategy.name: should be {', '.join(usable)} or your own module:attr, not {name!r}")
