"""What each device did and when, from devices.csv, in memory that does not grow with the rounds."""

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
from sidelink_server.record.rows import NOT_WAITING
from sidelink_shared.data.files import reading
from sidelink_shared.errors import InputError

MOST_BLOCKS = 60  # of rounds; a longer run has several rounds in each
# In the order that they happen. `held_up` is waiting for other devices' transfers. A device that was not invited is
# in no phase.
PHASES = ("transfer", "held_up", "download", "compute", "offload", "upload", "discarded", "waiting", "absent")

Rows = NDArray[Any]

_WORK = ("download", "compute", "offload", "upload")
_NUMBERS = ("transfer_s", *(f"{phase}_s" for phase in _WORK), "waiting_s", "offloaded_share", "energy_j", "start_s")
_COLUMNS = {"round": int, "device": object, "status": object, **dict.fromkeys(_NUMBERS, float)}
_UNUSED = ("missed", "rejected", "late", "left")
_ROWS_AT_ONCE = 50_000
_MOST_SPANS = 200_000
_MOST_SPARSE_ROUNDS = 300  # where few devices work at once, this many rounds can still be told apart


@dataclass(frozen=True)
class Spans:
    """What a timeline draws: each row of devices.csv, or each device's sums over each block of rounds."""

    device: NDArray[np.int64]
    start_s: Floats
    work_start_s: Floats  # of the download
    seconds: dict[str, Floats]  # in each of PHASES, and `on_edge`


@dataclass(frozen=True)
class Activity:
    names: list[str]
    rounds_per_block: int
    starts_s: Floats  # of the blocks. Round 0 is a block of its own
    end_s: float
    spans: Spans
    totals: dict[str, Floats]  # by device: PHASES; `on_edge`, compute weighted by the edge's share; `cpu_s`; `energy_j`
    asynchronous: bool
    sampled: bool  # whether some devices sat out some rounds

    @property
    def active(self) -> NDArray[np.int64]:
        """The devices that did anything."""
        busy = sum(self.totals[phase] for phase in ("transfer", *_WORK, "discarded"))
        return np.flatnonzero(busy)


def read_activity(run: Run, history: History) -> Activity | None:
    """None if the run has no rounds that took any time."""
    if not history.modelled_s.sum() > 0:
        return None
    per_block = max(1, math.ceil((len(history) - 1) / MOST_BLOCKS))
    block_of = -(-np.arange(len(history)) // per_block)
    blocks, began_s = block_of[-1] + 1, history.ended_s - history.modelled_s
    places = {device["name"]: place for place, device in enumerate(run.fleet["devices"])}
    sums: dict[str, Floats] = defaultdict(lambda: np.zeros(0))
    exact, invitations, asynchronous = list[Spans](), 0, False
    for rows, outcomes in _with_outcomes(_chunks(run.folder / "devices.csv", len(history))):
        devices = np.array([places.setdefault(name, len(places)) for name in rows["device"]], int)
        amounts = _amounts(rows, outcomes, history, run.summary["format"])
        for name, values in amounts.items():
            cells = np.bincount(devices * blocks + block_of[rows["round"]], values, len(places) * blocks).astype(float)
            sums[name] = cells + np.pad(sums[name], (0, len(cells) - len(sums[name])))
        invitations += int((rows["status"] != "idle").sum())
        asynchronous |= bool((rows["status"] == "working").any())
        if sum(len(part.device) for part in exact) <= _MOST_SPANS:
            start_s = began_s[rows["round"]]
            exact.append(
                Spans(devices, start_s, start_s + history.transfer_s[rows["round"]] + rows["start_s"], amounts)
            )
    if not (places and sums):
        return None
    table = {name: values.reshape(len(places), blocks) for name, values in sums.items()}
    totals = {name: values.sum(axis=1) for name, values in table.items()}
    share = invitations / len(places) / max(1, len(history) - 1)
    legible = per_block == 1 or (share < 0.5 and len(history) <= 1 + _MOST_SPARSE_ROUNDS)
    if legible and sum(len(part.device) for part in exact) <= _MOST_SPANS:
        per_block, starts_s, spans = 1, began_s, _joined(exact)
    else:
        starts_s = began_s[np.unique(block_of, return_index=True)[1]]
        spans = _summed(table, starts_s)
    return Activity(
        list(places), per_block, starts_s, float(history.ended_s[-1]), spans, totals, asynchronous, share < 1
    )


def _joined(parts: list[Spans]) -> Spans:
    columns = (
        np.concatenate([getattr(part, name) for part in parts]) for name in ("device", "start_s", "work_start_s")
    )
    device, start_s, work_start_s = columns
    seconds = {name: np.concatenate([part.seconds[name] for part in parts]) for name in parts[0].seconds}
    return Spans(device, start_s, work_start_s, seconds)


def _summed(table: dict[str, Floats], starts_s: Floats) -> Spans:
    devices, blocks = np.indices(table["transfer"].shape).reshape(2, -1)
    seconds = {name: values.ravel() for name, values in table.items()}
    return Spans(devices, starts_s[blocks], starts_s[blocks] + seconds["transfer"] + seconds["held_up"], seconds)


def _amounts(rows: Rows, outcomes: Rows, history: History, format_: int) -> dict[str, Floats]:
    """In format 1, a device that was not invited counted as waiting."""
    used, status = ~np.isin(outcomes, _UNUSED), rows["status"]
    away = np.isin(status, ("absent", "left"))
    kept_waiting = ~away if format_ == 1 else ~np.isin(status, NOT_WAITING)
    held_up_s = np.clip(history.transfer_s[rows["round"]] - rows["transfer_s"], 0, rows["waiting_s"])
    rest_s = np.maximum(0, rows["waiting_s"] - held_up_s - rows["start_s"])
    return {phase: rows[f"{phase}_s"] * used for phase in _WORK} | {
        "transfer": rows["transfer_s"],
        "held_up": held_up_s * (kept_waiting | away),
        "discarded": np.sum([rows[f"{phase}_s"] for phase in _WORK], axis=0) * ~used,
        "waiting": rest_s * kept_waiting,
        "absent": rest_s * away,
        "on_edge": rows["compute_s"] * rows["offloaded_share"] * used,
        "cpu_s": rows["compute_s"],
        "energy_j": rows["energy_j"],
    }


def _with_outcomes(chunks: Iterator[Rows]) -> Iterator[tuple[Rows, Rows]]:
    """Each row with the status that its invitation ended in. A `working` row is held back until that is known."""
    waiting: Rows | None = None
    for rows in chunks:
        rows = rows if waiting is None else np.concatenate([waiting, rows])
        outcomes, later = rows["status"].copy(), dict[str, str]()
        for place in range(len(rows) - 1, -1, -1) if (outcomes == "working").any() else ():
            device = rows["device"][place]
            if outcomes[place] == "working":
                outcomes[place] = later.get(device, "working")
            later[device] = outcomes[place]
        known = outcomes != "working"
        waiting = rows[~known]
        yield rows[known], outcomes[known]
    if waiting is not None and len(waiting):
        yield waiting, waiting["status"]


def _chunks(path: Path, rounds: int) -> Iterator[Rows]:
    with reading(path, "table"), path.open(encoding="utf-8-sig") as file:
        try:
            header = file.readline().strip().split(",")
            kinds = [pair for pair in _COLUMNS.items() if pair[0] in header or pair[0] != "start_s"]  # not in format 1
            columns = [header.index(name) for name, _ in kinds]
            while lines := list(itertools.islice(file, _ROWS_AT_ONCE)):
                found = np.loadtxt(lines, kinds, comments=None, delimiter=",", quotechar='"', usecols=columns, ndmin=1)
                rows = np.zeros(len(found), list(_COLUMNS.items()))
                rows[[name for name, _ in kinds]] = found
                yield rows[rows["round"] < rounds]
        except ValueError as error:
            raise InputError(f"{path}: not as the run wrote it: {error}") from None
