"""A fleet from a spreadsheet: each row is one [[devices]] group."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from sidelink_shared.config import limits
from sidelink_shared.config.scenario import Group
from sidelink_shared.data.table import TRUTH, Table, open_table
from sidelink_shared.errors import InputError

_POSITION = ("x_m", "y_m")
COLUMNS = (*(key for key in Group.model_fields if key != "positions_m"), *_POSITION)
_TEXT = ("name", "data", "uplink_trace")
_REMARKS = ("note", "notes", "comment", "comments", "remark", "remarks", "unnamed_0")
_NOBODY = ("nobody", "none")
_FLAGS = {**TRUTH, "1": True, "0": False, "y": True, "n": False}


def read_groups(path: Path) -> Iterator[tuple[int, dict[str, Any]]]:
    """Each row's line and its keys, not yet validated. An empty cell leaves its key at the default."""
    with open_table(path, limits.TABLE_BYTES, _is_header, "header with a column named clock_hz") as table:
        keys = [_key(name) for name in table.first[1]]
        if repeated := [key for key in COLUMNS if keys.count(key) > 1]:
            raise table.error(table.first[0], f"two columns are named {repeated[0]}")
        rows = 0
        for rows, (line, cells) in enumerate(table.records(), 1):
            if rows > limits.DEVICES:
                raise table.error(line, f"past the limit of {limits.DEVICES:,} devices")
            given = {key: cell for key, cell in zip(keys, cells, strict=True) if cell and key and key not in _REMARKS}
            yield line, _placed(table, line, {key: _value(table, line, key, cell) for key, cell in given.items()})
    if not rows:
        raise InputError(f"{path}: no devices under the header")


def _key(name: str) -> str:
    """Clock (Hz) is clock_hz."""
    return re.sub(r"[\W_]+", "_", name.casefold()).strip("_")


def _is_header(cells: list[str]) -> bool:
    known = set(map(_key, cells)) & set(COLUMNS)
    return "clock_hz" in known or len(known) > 1


def _value(table: Table, line: int, key: str, cell: str) -> Any:
    if key in _TEXT or key not in COLUMNS:
        return cell
    if key == "lends_to":
        return [] if cell.lower() in _NOBODY else [name.strip() for name in re.split(r"[,;|]", cell) if name.strip()]
    if key not in _POSITION and Group.model_fields[key].annotation is bool:
        return _FLAGS.get(cell.lower(), cell)
    number = table.number(cell, line, key)
    return int(number) if number.is_integer() and key in ("count", "samples") else number


def _placed(table: Table, line: int, group: dict[str, Any]) -> dict[str, Any]:
    """All the devices of a row stand at its position."""
    position = [group.pop(key) for key in _POSITION if key in group]
    if len(position) == 1:
        raise table.error(line, "give both x_m and y_m, or neither")
    count = group.get("count", 1)
    if position and isinstance(count, int) and count <= limits.DEVICES:
        group["positions_m"] = [position] * count
    return group
