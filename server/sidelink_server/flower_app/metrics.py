"""A round's accuracy and losses, found by name among the figures that a user's app reports."""

import math
import re
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from flwr.app import RecordDict

SERVER, TRAIN, EVALUATE = "server", "train", "evaluate"  # where a figure comes from; the last two are message types

_COUNTS = ("num-examples", "num_examples")
_WORDS = {"accuracy": {"accuracy", "acc"}, "loss": {"loss"}, "train_loss": {"loss"}}
_SOURCES = {"accuracy": (SERVER, EVALUATE), "loss": (SERVER, EVALUATE), "train_loss": (TRAIN,)}
_TRAINING_WORDS, _TESTING_WORDS = {"train", "training"}, {"eval", "val", "validation", "test"}


class Metrics:
    def __init__(self) -> None:
        self.chosen: dict[str, str] = {}  # the app's name for each of our figures. The first choice holds for the run
        self._values: dict[str, list[tuple[float, float]]] = defaultdict(list)  # with weights, by source.name

    def add_reply(self, source: str, content: RecordDict) -> int | None:
        """Returns the number of examples that the reply states. Older clients' metrics are in a ConfigRecord."""
        older = [record for name, record in content.config_records.items() if name.endswith("res.metrics")]
        records: list[Mapping[str, Any]] = [*content.metric_records.values(), *older]
        figures = {name: value for record in records for name, value in _numbers(record).items()}
        counts = [figures.pop(name) for name in _COUNTS if name in figures]
        examples = int(counts[0]) if counts and 0 <= counts[0] < math.inf else None
        if examples != 0:
            for name, value in figures.items():
                self._values[f"{source}.{name}"].append((value, examples or 1))
        return examples

    def add_server(self, figures: Mapping[str, Any]) -> None:
        for name, value in _numbers(figures).items():
            self._values[f"{SERVER}.{name}"] = [(value, 1)]

    def end_round(self) -> tuple[dict[str, float], dict[str, float]]:
        """The round's weighted means under the app's names, and those that are our figures under ours."""
        means = {
            name: math.fsum(value * weight for value, weight in pairs) / sum(weight for _, weight in pairs)
            if all(math.isfinite(value) for value, _ in pairs)
            else math.nan
            for name, pairs in sorted(self._values.items())
        }
        self._values.clear()
        for figure in _WORDS:
            if figure not in self.chosen and (name := _choose(figure, list(means))):
                self.chosen[figure] = name
        return means, {figure: means[name] for figure, name in self.chosen.items() if name in means}


def _numbers(record: Mapping[str, Any]) -> dict[str, float]:
    """An app's own evaluation may return NumPy's or PyTorch's scalars."""
    plain = {name: v.item() if getattr(v, "ndim", None) == 0 else v for name, v in record.items()}
    return {name: float(value) for name, value in plain.items() if type(value) in (int, float)}


def _choose(figure: str, names: list[str]) -> str | None:
    """The shortest name that holds the figure's word, from the best source that has one."""
    shunned = _TESTING_WORDS if figure == "train_loss" else _TRAINING_WORDS
    for source in _SOURCES[figure]:
        own = {name: name.removeprefix(f"{source}.") for name in names if name.startswith(f"{source}.")}
        words = {name: set(re.split("[^a-z0-9]+", rest.lower())) for name, rest in own.items()}
        if fits := [name for name in own if words[name] & _WORDS[figure] and not words[name] & shunned]:
            return min(fits, key=lambda name: (len(words[name]), len(name)))
    return None
