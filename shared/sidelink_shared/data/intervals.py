"""When devices are online: a table with the columns start_s and end_s, and optionally device."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from sidelink_shared.config import limits
from sidelink_shared.config.fleet import DeviceSpec
from sidelink_shared.data.cells import tidy
from sidelink_shared.data.file_cache import cached
from sidelink_shared.data.notes import listed
from sidelink_shared.data.table import read_table
from sidelink_shared.data.table_layout import find_layout, header_where
from sidelink_shared.errors import InputError

Intervals = tuple[tuple[float, float], ...]

_KEYS = ("start_s", "end_s", "device")
_INTERVAL_BYTES = 120


def read_intervals(path: Path, device: str) -> Intervals:
    """Seconds from the start of the run, in order and without overlaps.

    A row is for the device or the group that it names, and for every device if it names none.
    """
    named = _by_name(path)
    names = _names_of(device) & named.keys()
    if not names:
        raise InputError(f"{path}: no row is for {device} or its group; the first is for {next(iter(named))!r}")
    merged: list[tuple[float, float]] = []
    for start_s, end_s in sorted(interval for name in names for interval in named[name]):
        if merged and start_s <= merged[-1][1]:
            merged[-1] = merged[-1][0], max(merged[-1][1], end_s)
        elif end_s > start_s:
            merged.append((start_s, end_s))
    return tuple(merged)


def stray_rows(devices: Sequence[DeviceSpec]) -> list[str]:
    """A note for each table with names that are not in the fleet: a typo, or a larger fleet's table."""
    paths = sorted({device.availability for device in devices if isinstance(device.availability, Path)})
    known = {name for device in devices for name in _names_of(device.name)} if paths else set()
    strays = {path: [name for name in _by_name(path) if name not in known] for path in paths}
    return [
        f"Left out the rows of {path.name} that name no device or group: {listed(names)}."
        for path, names in strays.items()
        if names
    ]


def _names_of(device: str) -> set[str]:
    return {"", tidy(device), tidy(device).rpartition("-")[0]}


def _by_name(path: Path) -> dict[str, list[tuple[float, float]]]:
    return cached([path], "intervals", lambda: _read(path), lambda read: _INTERVAL_BYTES * sum(map(len, read.values())))


def _key(name: str) -> str:
    return re.sub(r"[\W_]+", "_", name.casefold()).strip("_")


def _read(path: Path) -> dict[str, list[tuple[float, float]]]:
    locate = header_where(lambda cells: {"start_s", "end_s"} <= set(map(_key, cells)))
    layout = find_layout(path, limits.TABLE_BYTES, locate, "header with the columns start_s and end_s")
    keys = [_key(name) for name in layout.header]
    if repeated := [key for key in _KEYS if keys.count(key) > 1]:
        raise layout.error(f"two columns are named {repeated[0]}")
    if "device" not in keys and (like := [k for k in keys if re.search("device|client|user|phone|name|^id$", k)]):
        raise layout.error(f"{like[0]}: name the column device if it says whose a row is, and notes if not")
    table = read_table(layout, as_text=[n for n, key in enumerate(keys) if key == "device"])
    if not len(table):
        raise InputError(f"{path}: no intervals under the header")
    starts_s, ends_s = (table.numbers(keys.index(key)) for key in _KEYS[:2])
    for wrong, cause in (
        (np.isnan(starts_s + ends_s), "give both start_s and end_s"),
        (starts_s < 0, "start_s is negative"),
        (ends_s < starts_s, "end_s is before start_s"),
        (np.full(len(table), starts_s.min() > 1e9), "start_s looks like a Unix time; count from the start of the run"),
    ):
        if wrong.any():
            raise table.error(int(wrong.argmax()), cause)
    names = [""] * len(table)
    if "device" in keys:
        words = table.words(keys.index("device"))
        names = np.array([tidy(text) for text in words.texts], object)[words.codes].tolist()
    named: dict[str, list[tuple[float, float]]] = {}
    for name, start_s, end_s in zip(names, starts_s.tolist(), ends_s.tolist(), strict=True):
        named.setdefault(name, []).append((start_s, end_s))
    return named
