"""The scenario's Flower strategy, driven one round at a time."""

import contextlib
import inspect
import random
import traceback
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, cast

import flwr.serverapp.strategy as flower_strategies
import numpy as np
from flwr.app import ArrayRecord, ConfigRecord, Message
from flwr.serverapp import Grid
from flwr.serverapp.strategy import Bulyan, Strategy

from sidelink_server.record.strategy_state import layers
from sidelink_server.rounds.node_polls import NodePolls
from sidelink_shared import seeds
from sidelink_shared.config import plugins
from sidelink_shared.config.scenario import Scenario
from sidelink_shared.errors import InputError, RunError, SidelinkError, explain
from sidelink_shared.learning.models.base import Vector
from sidelink_shared.transport.flower_records import to_numpy, weights_record

# Flower's defaults want two nodes, and would wait for them for ever.
_NODE_MINIMUMS = {"min_train_nodes": 1, "min_available_nodes": 1}
_WRAPPED = "strategy"  # the parameter, and the option, that gives a wrapper the strategy to wrap
_PATIENCE_S = 2.0  # for a strategy that waits for more nodes; none can join while it configures a round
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


def configure(strategy: Strategy, seed: int, round_: int, weights: Vector, nodes: list[int]) -> list[Message]:
    """The round's messages. Flower samples with the global generators, so they are seeded for the round."""
    for layer in layers(strategy):
        for key in _NODE_MINIMUMS:
            if (wanted := getattr(layer, key, 0)) > len(nodes):
                raise RunError(f"strategy.options.{key} is {wanted}, but only {len(nodes)} devices can train")
    round_seed = int(seeds.stream(seed, "strategy", round_).integers(2**32))
    random.seed(round_seed)
    np.random.seed(round_seed)  # noqa: NPY002
    arrays = weights_record(weights)
    with _blamed(strategy, round_):
        messages = list(strategy.configure_train(round_, arrays, ConfigRecord(), cast(Grid, _FixedNodes(nodes))))
        _check_messages(messages, weights, nodes, round_)
    for layer in layers(strategy):
        if isinstance(layer, Bulyan) and (least := 4 * layer.num_malicious_nodes + 3) > len(messages):
            raise RunError(f"strategy: Bulyan needs 4 num_malicious_nodes + 3 = {least} devices, not {len(messages)}")
    return messages


def aggregate(strategy: Strategy, round_: int, replies: Iterable[Message]) -> Vector | None:
    """None if the strategy chose to leave the weights as they are."""
    replies = list(replies)
    shape = tuple(replies[0].content.array_records["arrays"]["weights"].shape)
    with _blamed(strategy, round_):
        arrays, _ = strategy.aggregate_train(round_, replies)
        if not arrays:
            return None
        if (shapes := [tuple(array.shape) for array in arrays.values()]) != [shape]:
            raise ValueError(f"aggregate_train should give one array of shape {shape}, not {shapes}")
        return to_numpy(*arrays.values()).astype(np.float32, copy=False)


class _FixedNodes:
    """All of a Grid that strategies use when they configure a round."""

    def __init__(self, nodes: list[int]) -> None:
        self._nodes, self._polls = nodes, NodePolls(_PATIENCE_S)

    def get_node_ids(self) -> list[int]:
        if self._polls.in_vain():
            raise RunError(f"strategy: it waits for more nodes, but only {len(self._nodes)} devices can train")
        return list(self._nodes)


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
        strategy = factory(**{key: value for key, value in _NODE_MINIMUMS.items() if key in accepted} | dict(options))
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


def _check_messages(messages: list[Message], weights: Vector, nodes: list[int], round_: int) -> None:
    if not messages:
        raise InputError(f"strategy: it chose no device to train in round {round_}")
    chosen = {message.metadata.dst_node_id for message in messages if message.metadata.message_type == "train"}
    if len(chosen & set(nodes)) != len(messages):
        raise ValueError('configure_train should give at most one message, of type "train", to each of the nodes')
    for message in {id(message.content): message for message in messages}.values():
        array = message.content.array_records.get("arrays", ArrayRecord()).get("weights")
        if array is None or (tuple(array.shape), array.dtype) != (weights.shape, weights.dtype.name):
            raise ValueError(f'each message should hold float32 {weights.shape} as "weights" in the record "arrays"')
        message.content.setdefault("config", ConfigRecord())


@contextlib.contextmanager
def _blamed(strategy: Strategy, round_: int) -> Iterator[None]:
    try:
        yield
    except SidelinkError:
        raise
    except Exception as error:
        traceback.print_exc()
        raise RunError(f"strategy: {type(strategy).__name__} failed in round {round_}: {explain(error)}") from None
