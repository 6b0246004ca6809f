"""Bandwidth traces: one row a second, each with a rate whose unit the row or the header states."""

import itertools
import re
from functools import lru_cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from sidelink_shared.config import limits
from sidelink_shared.data.table import Table, fold, open_table, readings
from sidelink_shared.errors import InputError

_UNIT = r"(?:(?P<prefix>[kmg])(?P<binary>i)?)?(?P<kind>bits?|bytes?|b)(?:ps|[ _]?(?:/|per|_)[ _]?s(?:ec(?:ond)?)?)"
_RATE = re.compile(rf"(?P<number>[-+]?[.,]?\d[-+\d.,e'\s]*?)?\s*(?P<unit>{_UNIT})", re.IGNORECASE)
_HEADING = re.compile(rf"(?<![a-z]){_UNIT}(?![a-z])", re.IGNORECASE)
_UPLINK = re.compile(r"(?<![a-z])(up|ul(?![a-z])|tx)")
_TIME = re.compile(r"(t|time|timestamp|elapsed|s|sec|seconds?|ms)(_?[(\[]?(s|sec|seconds|ms)[)\]]?)?")
_MOST_BPS = 1e18  # as for a rate in the scenario
_STEP_TOLERANCE_S = 0.5
_HOW = "write rows like 1.5,Mbit/s, or put a header like uplink_mbps above the numbers"


def read_trace(path: Path) -> NDArray[np.float64]:
    """Bits per second, for each second. Some seconds may be zero, but not all."""
    with open_table(path, limits.TABLE_BYTES, _holds_number, "row with a rate") as table:
        header = table.above[-1][1] if table.above else []
        rows = [table.first, *table.rest]
        if _RATE.fullmatch(rows[0][1][-1]) and len(header) == len(rows[0][1]) > 1 and _RATE.fullmatch(header[-1]):
            header, rows = [], [table.above[-1], *rows]  # no header, but a first row with a damaged number
        rates_bps = np.array([_rate_bps(table, header, line, cells) for line, cells in rows if cells != header])
        _check_seconds(table, header, rows)
    if not rates_bps.any():
        raise InputError(f"{path}: every rate is zero, so nothing could ever be sent")
    return rates_bps


def _holds_number(cells: list[str]) -> bool:
    rates = filter(None, map(_RATE.fullmatch, cells))
    return any(map(readings, cells)) or any(rate["number"] for rate in rates)


def _rate_bps(table: Table, header: list[str], line: int, cells: list[str]) -> float:
    number, unit, others = _own_unit(cells) or _header_unit(table, header, line, cells)
    if len(cells) > len(header) and any(map(readings, others)):
        raise table.error(line, f"more than one number, and no header that names each column; {_HOW}")
    if (unit_bps := _unit_bps(unit)) is None:
        raise table.error(line, f"{unit} could be bits or bytes; write it like Mbit/s or MByte/s")
    rate_bps = table.number(number, line, "the rate") * unit_bps
    if not 0 <= rate_bps <= _MOST_BPS:
        raise table.error(line, f"the rate {number} is {'negative' if rate_bps < 0 else 'too large'}")
    return rate_bps


def _own_unit(cells: list[str]) -> tuple[str, str, list[str]] | None:
    """The number, its unit and the other cells of a row like `1.5 Mbps` or `1.5,Mbps`."""
    found = [(n, rate) for n, cell in enumerate(cells) if (rate := _RATE.fullmatch(cell))]
    if len(found) != 1:
        return None
    n, rate = found[0]
    others = cells[:n] + cells[n + 1 :]
    number = rate["number"] or (others.pop(max(n - 1, 0)) if others else "")
    return number, rate["unit"], others


def _header_unit(table: Table, header: list[str], line: int, cells: list[str]) -> tuple[str, str, list[str]]:
    found = [(n, match[0]) for n, name in enumerate(header) if (match := _HEADING.search(name))]
    found = [(n, unit) for n, unit in found if _UPLINK.search(fold(header[n]))] or found
    if not found:
        raise table.error(line, f"{' '.join(cells)[:40]!r} is not one rate with a known unit; {_HOW}")
    if len(found) > 1:
        raise table.error(table.above[-1][0], "several columns hold rates; name one like uplink_mbps")
    n, unit = found[0]
    if header[n].isupper() and header[n] != unit:  # UPLINK_KBPS is uplink_kbps
        unit = unit.replace("BPS", "bps")
    return cells[n] if n < len(cells) else "", unit, cells[:n] + cells[n + 1 :]


@lru_cache
def _unit_bps(unit: str) -> float | None:
    """b is a bit and B a byte. None for MBPS, whose capitals hide which is meant."""
    parts = _HEADING.search(unit)
    assert parts
    if parts["kind"] == "B" and unit.isupper():
        return None
    bits = 8 if parts["kind"] == "B" or parts["kind"].lower().startswith("byte") else 1
    return bits * (1024.0 if parts["binary"] else 1000.0) ** " kmg".index((parts["prefix"] or " ").lower())


def _check_seconds(table: Table, header: list[str], rows: list[tuple[int, list[str]]]) -> None:
    """A column of times, if there is one, must agree that the rows are a second apart."""
    for n, name in enumerate(header):
        if _TIME.fullmatch(fold(name)):
            tick_s = 1e-3 if "ms" in fold(name) else 1.0
            timed = [(line, cells[n]) for line, cells in rows if n < len(cells) and readings(cells[n])]
            times = [(line, tick_s * table.number(cell, line, name)) for line, cell in timed]
            for (_, before_s), (line, now_s) in itertools.pairwise(times):
                if abs(now_s - before_s - 1) >= _STEP_TOLERANCE_S:
                    raise table.error(line, f"{name}: {now_s - before_s:g} s after the last row; give one row a second")
