"""A fleet from a spreadsheet: each row is one [[devices]] group."""

import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from sidelink_shared.config import limits
from sidelink_shared.config.data import TraceFile
from sidelink_shared.config.scenario import Group, Spells
from sidelink_shared.data.cells import TRUTH, is_total, tidy
from sidelink_shared.data.table import Table, read_table
from sidelink_shared.data.table_layout import Layout, find_layout, header_where
from sidelink_shared.errors import InputError

_POSITION = ("x_m", "y_m")
_TRACES = ("uplink_trace", "downlink_trace")
_TRACE_KEYS = {f"{trace}_{key}": (trace, key) for trace in _TRACES for key in TraceFile.model_fields if key != "path"}
COLUMNS = (*(key for key in Group.model_fields if key != "positions_m"), *_POSITION, *Spells.model_fields, *_TRACE_KEYS)
_TEXT = ("name", "data", "availability", *_TRACES, *_TRACE_KEYS)
_REMARKS = ("note", "notes", "comment", "comments", "remark", "remarks")
_MOST_LINES = 1 << 20  # a spreadsheet may save this many empty rows
_NOBODY = ("nobody", "none")
_FLAGS = {**TRUTH, "1": True, "0": False, "y": True, "n": False}


def read_groups(path: Path) -> Iterator[tuple[int, dict[str, Any]]]:
    """Each row's line and its keys, not yet validated. An empty cell leaves its key at the default."""
    layout = find_layout(path, limits.TABLE_BYTES, header_where(_is_header), "header with a column named clock_hz")
    keys = [_key(name) for name in layout.header]
    if repeated := [key for key in COLUMNS if keys.count(key) > 1]:
        raise layout.error(f"two columns are named {repeated[0]}")
    if layout.lines > _MOST_LINES:
        raise InputError(f"{path}: {layout.lines:,} lines are far past the limit of {limits.DEVICES:,} devices")
    table = _without_totals(read_table(layout, as_text=range(layout.width)), keys)
    if len(table) > limits.DEVICES:
        raise table.error(limits.DEVICES, f"past the limit of {limits.DEVICES:,} devices")
    if not len(table):
        raise InputError(f"{path}: no devices under the header")
    _check_unnamed(layout, table, keys)
    columns = {key: _values(table, n, key) for n, key in enumerate(keys) if key and key not in _REMARKS}
    _check_sums(table, columns)
    for row, line in enumerate(table.lines.tolist()):
        group = {key: values[row] for key, values in columns.items() if values[row] is not None}
        yield line, _nested(table, row, group)


def _key(name: str) -> str:
    """Clock (Hz) is clock_hz. pandas and R write "Unnamed: 0" and "...1" for a column with no name."""
    key = re.sub(r"[\W_]+", "_", name.casefold()).strip("_")
    return "" if re.fullmatch(r"unnamed_[\d_]+|\d+", key) else key


def _is_header(cells: list[str]) -> bool:
    known = set(map(_key, cells)) & set(COLUMNS)
    return "clock_hz" in known or len(known) > 1


def _without_totals(table: Table, keys: list[str]) -> Table:
    totals = np.zeros(len(table), bool)
    for words in (table.words(n) for n, key in enumerate(keys) if key in ("name", "") or n == 0):
        totals |= words.among({text for text in words.texts if is_total(text)})
    return table.only(~totals)


def _check_unnamed(layout: Layout, table: Table, keys: list[str]) -> None:
    """Only a margin of row numbers may go without a name."""
    margin = next(n for n, key in enumerate(keys) if key)
    for n in (n for n, key in enumerate(keys) if not key):
        cells = [text for text in table.words(n).texts if text]
        numbering = n < margin and len(cells) == len(table) and all(map(str.isdecimal, cells))
        if cells and not (numbering and min(map(int, cells)) <= limits.DEVICES):
            raise layout.error(f"the column that holds {cells[0][:40]!r} has no name; give it a key's, or notes")


def _check_sums(table: Table, columns: dict[str, list[Any]]) -> None:
    """A last row of sums or means, under a name that isn't known to mean totals, could also be a device."""
    *clocks_hz, last_hz = (clock_hz or 0 for clock_hz in columns.get("clock_hz", [0]))
    *names, name = columns.get("name", [None])
    if len(clocks_hz) < 2 or not names or not all(names):
        return
    summed = math.isclose(last_hz, sum(clocks_hz)) and (name or "all").lower() in ("all", "overall", "fleet")
    averaged = math.isclose(last_hz * len(clocks_hz), sum(clocks_hz), rel_tol=1e-3)
    if summed or (averaged and (name or "").lower().rstrip(":") in ("mean", "average", "avg")):
        raise table.error(-1, "this row looks like totals of those above; delete it, or give the device another name")


def _values(table: Table, n: int, key: str) -> list[Any]:
    """None for an empty cell."""
    words = table.words(n)
    values: list[Any] = list(words.texts)
    if key == "name":
        values = [_name(text) for text in words.texts]
    elif key == "lends_to":
        values = [_names(text) for text in words.texts]
    elif key in Group.model_fields and Group.model_fields[key].annotation is bool:
        values = [_FLAGS.get(text.lower(), text) for text in words.texts]
    elif key in COLUMNS and key not in _TEXT:
        values = table.values(n, words).tolist()
        for code, (text, value) in enumerate(zip(words.texts, values, strict=True)):
            if text and math.isnan(value):  # NA is no default: a private_fraction would become 0
                raise table.error(words.first_row(code), f"{key}: {text[:40]!r} is not a number")
        values = [int(value) if key in ("count", "samples") and value.is_integer() else value for value in values]
    return [values[code] if words.texts[code] else None for code in words.codes.tolist()]


def _name(cell: str) -> str:
    """Model numbers such as SM-G991B/DS hold a slash, which a device's name can't."""
    return tidy(cell).replace("/", "-")


def _names(cell: str) -> list[str]:
    """A separator in brackets is part of a name."""
    names = map(_name, re.split(r"[,;|](?![^(]*\))", cell))
    return [] if cell.lower() in _NOBODY else [name for name in names if name]


def _nested(table: Table, row: int, group: dict[str, Any]) -> dict[str, Any]:
    """The keys that take several columns. All the devices of a row stand at its position."""
    position = [group.pop(key) for key in _POSITION if key in group]
    if len(position) == 1:
        raise table.error(row, "give both x_m and y_m, or neither")
    count = group.get("count", 1)
    if position and isinstance(count, int) and count <= limits.DEVICES:
        group["positions_m"] = [position] * count
    spells = {key: group.pop(key) for key in Spells.model_fields if key in group}
    if spells and group.setdefault("availability", spells) is not spells:
        raise table.error(row, "give either availability, or online_s and offline_s")
    for trace in _TRACES:
        details = {key: group.pop(name) for name, (of, key) in _TRACE_KEYS.items() if of == trace and name in group}
        if details and trace in group:
            group[trace] = {"path": group[trace], **details}
    return group
