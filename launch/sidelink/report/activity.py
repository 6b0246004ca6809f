"""What each device did and when, summed from devices.csv in memory that does not grow with the rounds."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sidelink.report.history import Floats, History
from sidelink.results import Run
from sidelink_shared.errors import InputError

MOST_BLOCKS = 60  # of rounds; a longer run has several rounds in each
# In the order that they happen. `held_up` is waiting for other devices' transfers.
PHASES = ("transfer", "held_up", "download", "compute", "offload", "upload", "discarded", "waiting", "absent")

_WORK = ("download", "compute", "offload", "upload")
_NUMBERS = ("transfer_s", *(f"{phase}_s" for phase in _WORK), "waiting_s", "offloaded_share", "energy_j")
_COLUMNS = np.dtype([("round", int), ("device", object), ("status", object), *((name, float) for name in _NUMBERS)])
_ROWS_AT_ONCE = 50_000


@dataclass(frozen=True)
class Activity:
    """Arrays are by device and by block of rounds. Round 0 is a block of its own."""

    names: list[str]
    rounds_per_block: int
    starts_s: Floats  # of the blocks
    end_s: float
    sums: dict[str, Floats]  # seconds in each of PHASES; `on_edge`, compute weighted by the edge's share; `energy_j`
    cpu_s: Floats  # by device alone, discarded work included

    def total(self, name: str) -> Floats:
        return self.sums[name].sum(axis=1)


def read_activity(run: Run, history: History) -> Activity | None:
    """None if the run has no rounds that took any time."""
    if not history.modelled_s.sum() > 0:
        return None
    per_block = max(1, math.ceil((len(history) - 1) / MOST_BLOCKS))
    block_of = -(-np.arange(len(history)) // per_block)
    blocks = block_of[-1] + 1
    places = {device["name"]: place for place, device in enumerate(run.fleet["devices"])}
    sums: dict[str, Floats] = defaultdict(lambda: np.zeros(0))
    for rows in _chunks(run.folder / "devices.csv"):
        rows = rows[rows["round"] < len(history)]
        devices = np.array([places.setdefault(name, len(places)) for name in rows["device"]], int)
        cells = devices * blocks + block_of[rows["round"]]
        for name, values in _amounts(rows, history).items():
            so_far, sums[name] = sums[name], np.bincount(cells, values, len(places) * blocks).astype(float)
            sums[name][: len(so_far)] += so_far
    if not (places and sums):
        return None
    table = {name: values.reshape(len(places), blocks) for name, values in sums.items()}
    lengths_s = np.bincount(block_of, history.modelled_s)
    cpu_s = table.pop("cpu_s").sum(axis=1)
    return Activity(list(places), per_block, lengths_s.cumsum() - lengths_s, float(lengths_s.sum()), table, cpu_s)


def _amounts(rows: NDArray[Any], history: History) -> dict[str, Floats]:
    used = (rows["status"] != "missed") & (rows["status"] != "rejected")
    absent = rows["status"] == "absent"
    held_up_s = np.clip(history.transfer_s[rows["round"]] - rows["transfer_s"], 0, rows["waiting_s"])
    rest_s = rows["waiting_s"] - held_up_s
    return {phase: rows[f"{phase}_s"] * used for phase in _WORK} | {
        "transfer": rows["transfer_s"],
        "held_up": held_up_s,
        "discarded": sum(rows[f"{phase}_s"] for phase in _WORK) * ~used,
        "waiting": rest_s * ~absent,
        "absent": rest_s * absent,
        "on_edge": rows["compute_s"] * rows["offloaded_share"] * used,
        "cpu_s": rows["compute_s"],
        "energy_j": rows["energy_j"],
    }


def _chunks(path: Path) -> Iterator[NDArray[Any]]:
    with path.open(encoding="utf-8-sig") as file:
        try:
            header = file.readline().strip().split(",")
            columns = [header.index(name) for name in _COLUMNS.names or ()]
            while lines := list(itertools.islice(file, _ROWS_AT_ONCE)):
                yield np.loadtxt(lines, _COLUMNS, delimiter=",", quotechar='"', usecols=columns, ndmin=1)
        except ValueError as error:
            raise InputError(f"{path}: not as the run wrote it: {error}") from None
