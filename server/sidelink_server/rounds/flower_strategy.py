"""A Flower strategy as an aggregator, driven one round at a time."""

import contextlib
import logging
import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, cast

import numpy as np
from flwr.app import Array, ArrayRecord, ConfigRecord, Error, Message, MetricRecord, RecordDict
from flwr.serverapp import Grid
from flwr.serverapp.strategy import Bulyan

from sidelink_server.rounds import strategy_state
from sidelink_server.rounds.aggregation import Instruction
from sidelink_server.rounds.node_polls import NodePolls
from sidelink_server.rounds.strategy import NODE_MINIMUMS, build_strategy
from sidelink_shared import seeds
from sidelink_shared.config.scenario import Scenario
from sidelink_shared.errors import InputError, RunError, SidelinkError, explain
from sidelink_shared.learning.algorithms.base import Update
from sidelink_shared.learning.models.base import Vector
from sidelink_shared.transport import flower

_PATIENCE_S = 2.0  # for a strategy that waits for more nodes; none can join while it configures a round
_NO_REPLY = {
    "missed": (flower.MESSAGE_EXPIRED, "no reply came before the deadline"),
    "late": (flower.MESSAGE_EXPIRED, "the round closed before its reply came"),
    "rejected": (flower.APP_FAILED, "its reply was unfit to average"),
}
_GONE = (flower.NODE_UNAVAILABLE, "the device is offline, or was lost")


class FlowerStrategy:
    """Sidelink draws the cohort, unless the strategy has a `configure_train` of its own and the scenario names none."""

    def __init__(self, scenario: Scenario, statistics: int, nodes: Callable[[], Mapping[str, int]]) -> None:
        flower.ensure_identity()
        self._scenario, self._nodes, self._strategy = scenario, nodes, build_strategy(scenario)
        self._statistics = statistics
        self._layers = strategy_state.layers(self._strategy)
        self._ids: dict[str, int] = {}  # of every device that was ever offered, as a lost one is in `nodes` no more
        self._configured: tuple[int, Instruction] | None = None
        self._private = [layer for layer in self._layers if hasattr(layer, "noise_multiplier")]
        if statistics and self._private:
            raise InputError(
                "strategy.name: the model's running statistics are averaged without noise, which would defeat "
                "differential privacy; use GroupNorm or LayerNorm in place of batch normalisation"
            )
        selection = scenario.selection
        chosen_here = selection.devices or selection.extra or selection.concurrency or selection.policy != "random"
        samples = any(not type(layer).configure_train.__module__.startswith("flwr.") for layer in self._layers)
        self.cohort: int | None = scenario.device_count if samples and not chosen_here else None
        self.takes_all = not (self.cohort and scenario.cohort < scenario.device_count)
        for layer in self._layers if self.cohort is None else ():
            if (fraction := getattr(layer, "fraction_train", 1)) < 1:
                if not chosen_here and "fraction_train" not in scenario.strategy.options:
                    self.cohort = max(1, int(round(scenario.device_count * fraction, 6)))
                layer.fraction_train = 1.0  # type: ignore[attr-defined]

    def configure(self, round_: int, weights: Vector, offered: list[str]) -> dict[str, Instruction]:
        """Flower samples with the global generators, so they are seeded for the round."""
        nodes = self._nodes()
        self._ids |= {name: nodes[name] for name in offered if name in nodes}
        names = {self._ids[name]: name for name in offered if name in self._ids}
        self._check_minimums(len(names))
        round_seed = int(seeds.stream(self._scenario.seed, "strategy", round_).integers(2**32))
        random.seed(round_seed)
        np.random.seed(round_seed)  # noqa: NPY002
        with self._blamed(round_):
            grid = cast(Grid, _FixedNodes(list(names)))
            messages = list(self._strategy.configure_train(round_, _record(weights), ConfigRecord(), grid))
            _check_messages(messages, list(names), round_)
            contents = {id(message.content): message.content for message in messages}
            instructions = {key: _instruction(content, weights) for key, content in contents.items()}
        self.takes_all = self.takes_all and len(messages) == len(offered)
        self._configured = (round_, next(iter(instructions.values())))
        return {names[message.metadata.dst_node_id]: instructions[id(message.content)] for message in messages}

    def configure_all(self, round_: int, weights: Vector) -> Instruction:
        if not self._configured or self._configured[0] != round_:
            offered = list(self._nodes())[: self._scenario.cohort]
            first, *others = self.configure(round_, weights, offered).values()
            alike = (i.config == first.config and np.array_equal(i.weights, first.weights) for i in others)
            if 1 + len(others) < len(offered) or not all(alike):
                raise InputError(
                    "selection.concurrency: devices start at any moment, so the strategy cannot choose among them or "
                    "tell them different things; use selection.policy to choose"
                )
        assert self._configured
        return self._configured[1]

    def aggregate(self, round_: int, updates: Sequence[Update], failures: Mapping[str, str]) -> Vector | None:
        if any(len(updates) < getattr(layer, "num_sampled_clients", 0) for layer in self._private):
            return None  # as Flower does on a failure. Too few may also be online, and the noise would be too weak
        replies = [Message(_content(update), reply_to=self._request(update.device)) for update in updates]
        for name, status in failures.items():
            replies.append(Message(Error(*_NO_REPLY.get(status, _GONE)), reply_to=self._request(name)))
        shape = updates[0].weights.shape
        with self._blamed(round_):
            arrays, _ = self._strategy.aggregate_train(round_, replies)
            if not arrays:
                return None
            if (shapes := [tuple(array.shape) for array in arrays.values()]) != [shape]:
                raise ValueError(f"aggregate_train should give one array of shape {shape}, not {shapes}")
            return arrays.to_numpy_ndarrays()[0].astype(np.float32, copy=False)

    def state(self) -> dict[str, Any]:
        return strategy_state.save(self._strategy)

    def restore(self, state: dict[str, Any], size: int) -> None:
        if self._statistics:  # format 1 let strategies act on running statistics too
            state["arrays"] = {
                k: a[: -self._statistics] if a.shape == (size,) else a for k, a in state["arrays"].items()
            }
        strategy_state.restore(self._strategy, state)

    def _request(self, name: str) -> Message:
        return Message(RecordDict(), self._nodes().get(name) or self._ids.get(name, 0), "train")

    def _check_minimums(self, count: int) -> None:
        for layer in self._layers:
            for key in NODE_MINIMUMS:
                able = count if key == "min_train_nodes" else len(self._nodes())
                if (wanted := getattr(layer, key, 0)) > able:
                    raise RunError(f"strategy.options.{key} is {wanted}, but only {able} devices can train")
            if isinstance(layer, Bulyan) and (least := 4 * layer.num_malicious_nodes + 3) > count:
                raise RunError(f"strategy: Bulyan needs 4 num_malicious_nodes + 3 = {least} devices, not {count}")

    @contextlib.contextmanager
    def _blamed(self, round_: int) -> Iterator[None]:
        """Meanwhile `min_available_nodes` is 1: it was held against the fleet, and the strategy sees only a cohort."""
        minimums = [(layer, vars(layer)["min_available_nodes"]) for layer in self._layers if _waits(layer)]
        try:
            for layer, _ in minimums:
                vars(layer)["min_available_nodes"] = 1
            yield
        except SidelinkError:
            raise
        except Exception as error:
            logging.getLogger("sidelink").info("the strategy failed", exc_info=True)
            name = type(self._strategy).__name__
            raise RunError(f"strategy: {name} failed in round {round_}: {explain(error)}") from None
        finally:
            for layer, wanted in minimums:
                vars(layer)["min_available_nodes"] = wanted


def _waits(layer: object) -> bool:
    return vars(layer).get("min_available_nodes", 1) > 1


class _FixedNodes:
    """All of a Grid that strategies use when they configure a round."""

    def __init__(self, nodes: list[int]) -> None:
        self._nodes, self._polls = nodes, NodePolls(_PATIENCE_S)

    def get_node_ids(self) -> list[int]:
        if self._polls.in_vain():
            raise RunError(f"strategy: it waits for more nodes, but only {len(self._nodes)} devices can train")
        return list(self._nodes)


def _record(weights: Vector) -> ArrayRecord:
    return ArrayRecord({"weights": Array(weights)})


def _content(update: Update) -> RecordDict:
    metrics = MetricRecord({"num-examples": update.samples, "train_loss": update.loss})
    device = ConfigRecord({"name": update.device, "round_time_s": update.round_time_s, "staleness": update.staleness})
    return RecordDict({"arrays": _record(update.weights), "metrics": metrics, "device": device})


def _check_messages(messages: list[Message], nodes: list[int], round_: int) -> None:
    if not messages:
        raise InputError(f"strategy: it chose no device to train in round {round_}")
    chosen = {message.metadata.dst_node_id for message in messages if message.metadata.message_type == "train"}
    if len(chosen & set(nodes)) != len(messages):
        raise ValueError('configure_train should give at most one message, of type "train", to each of the nodes')


def _instruction(content: RecordDict, weights: Vector) -> Instruction:
    array = content.array_records.get("arrays", ArrayRecord()).get("weights")
    if array is None or (tuple(array.shape), array.dtype) != (weights.shape, weights.dtype.name):
        raise ValueError(f'each message should hold float32 {weights.shape} as "weights" in the record "arrays"')
    config = {key: value for record in content.config_records.values() for key, value in record.items()}
    return Instruction(array.numpy(), config)
