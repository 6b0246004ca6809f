"""Bandwidth traces. A rate holds from its row's time to the next row's, and no unit or direction is guessed."""

import json
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from sidelink_shared.config import limits
from sidelink_shared.config.data import TraceFile, TraceSource
from sidelink_shared.data import trace_logs, trace_rates, trace_times
from sidelink_shared.data.cells import GAPS, lacks_number, readings
from sidelink_shared.data.files import reading
from sidelink_shared.data.table import Floats, Table, position, read_table
from sidelink_shared.data.table_layout import SPACES, Cells, Layout, Start, find_layout
from sidelink_shared.data.table_text import format_suffix, texts
from sidelink_shared.data.trace_logs import Direction, Rates
from sidelink_shared.data.trace_rates import AMOUNTS, HEADING, RATE
from sidelink_shared.errors import InputError

_MOST_BPS = 1e18  # as for a rate in the scenario
_MAHIMAHI = "mahimahi"
_MAHIMAHI_SUFFIXES: dict[str, Direction] = {".up": "uplink", ".down": "downlink"}


def read_trace(source: TraceSource, direction: Direction) -> Rates:
    """Some rates may be zero, but not all."""
    file = source if isinstance(source, TraceFile) else TraceFile(path=source)
    if file.unit and file.unit.lower() != _MAHIMAHI and not trace_rates.unit_size(file.unit):
        known = "Mbit/s, kbit/s or MByte/s, or be bytes, bits or mahimahi"
        raise InputError(f"{file.path}: {direction}_trace.unit: should be like {known}, not {file.unit!r}")
    with np.errstate(over="ignore"):  # refused below
        rates = _read(file, direction)
    lasting = rates.durations_s > 0
    if not ((rates.bps >= 0) & (rates.bps <= _MOST_BPS) & np.isfinite(rates.durations_s)).all():
        raise InputError(f"{file.path}: a rate or a time is out of range")
    if not rates.bps[lasting].any():
        raise InputError(f"{file.path}: every rate is zero, so nothing could ever be sent")
    return Rates(rates.bps[lasting], rates.durations_s[lasting])


def _read(file: TraceFile, direction: Direction) -> Rates:
    with reading(file.path, "trace"):
        text = next(texts(file.path, limits.TABLE_BYTES))
        text.count_lines(limits.TABLE_BYTES)
        if trace_logs.is_iperf(head := text.head()):
            return _one_way(file, direction, trace_logs.read_iperf(text))
    lines = [line.strip() for line in head[:100] if line.lstrip()[:1].isdecimal()]
    one_rate_a_line = lines and all((rate := RATE.fullmatch(line)) and readings(rate["number"]) for line in lines)
    layout = find_layout(file.path, limits.TABLE_BYTES, _locate, "row with a rate", spaces=not one_rate_a_line)
    table = _with_units_row(layout, read_table(layout))
    way = _MAHIMAHI_SUFFIXES.get(format_suffix(file.path))
    if (file.unit or "").lower() == _MAHIMAHI or (way and not file.unit and not layout.header):
        return _one_way(file, direction, {way or direction: trace_logs.mahimahi_rates(table)})
    return _table_rates(file, direction, layout, table)


def _with_units_row(layout: Layout, table: Table) -> Table:
    """Where a row of units stands under the names, it has been taken for the header."""
    units = [cell.strip("()[]") for cell in layout.header]
    only_units = all(lacks_number(unit) or HEADING.fullmatch(unit) or trace_times.is_unit(unit) for unit in units)
    if not (units and only_units and len(layout.above) == len(units) > 1):
        return table
    names = [name if lacks_number(unit) else f"{name} ({unit})" for name, unit in zip(layout.above, units, strict=True)]
    return replace(table, names=names)


def _advice(file: TraceFile, direction: Direction, **more: object) -> str:
    keys = file.model_dump(mode="json", exclude_none=True) | more
    pairs = (f"{key} = {json.dumps(keys[key], ensure_ascii=False)}" for key in TraceFile.model_fields if key in keys)
    return f"{direction}_trace = {{ {', '.join(pairs)} }}"


def _one_way(file: TraceFile, direction: Direction, found: Mapping[Direction, Rates]) -> Rates:
    """A tool's log counts as having a column for each direction that it measured."""
    for way, rates in found.items():
        if way == (file.column or direction):
            return rates
    way = next(iter(found))
    raise InputError(f"{file.path}: measures the {way}; to use that, write {_advice(file, direction, column=way)}")


def _is_value(cell: str) -> bool:
    return bool(readings(cell) or ((rate := RATE.fullmatch(cell)) and rate["number"]))


def _begins_with_value(cells: Cells) -> bool:
    first, *rest = filter(None, cells)
    return _is_value(first) or bool(trace_times.DATED.match(first) and any(map(_is_value, rest)))


def _is_damaged_row(cells: Cells, below: Cells) -> bool:
    """Whether a row above the first sound one belongs with it: it has a date, a value or a unit in the same place."""
    if trace_times.DATED.match(cells[0]) and trace_times.DATED.match(below[0]):
        return True
    same_unit = RATE.fullmatch(cells[-1]) and RATE.fullmatch(below[-1]) and len(cells) > 1
    return len(cells) == len(below) and bool(any(map(_is_value, cells)) or same_unit)


def _locate(rows: list[Cells]) -> Start | None:
    """The rows of values, and the row above them if that names their columns."""
    valued = [any(map(_is_value, cells)) for cells in rows]
    if not any(valued):
        return None
    first = next((n for n, cells in enumerate(rows) if _begins_with_value(cells)), valued.index(True))
    while first and _is_damaged_row(rows[first - 1], rows[first]):
        first -= 1
    if first and not valued[first - 1]:
        above = rows[first - 1]
        if len(above) >= len(rows[first]) or any(HEADING.search(c) or trace_times.names_time(c) for c in above):
            return Start(first - 1, True)
    return Start(first, False)


def _table_rates(file: TraceFile, direction: Direction, layout: Layout, table: Table) -> Rates:
    if layout.separator == SPACES and len(layout.header) > len(layout.first):
        raise layout.error("the header has more words than the rows have cells; write each name without spaces")
    n = _rate_column(file, direction, layout, table)
    try:
        rates_bps = trace_rates.read_rates_bps(table, n, file.unit)
    except trace_rates.UnknownRateUnit as error:
        advice = _advice(file, direction, column=table.names[n] or n, unit="Mbit/s")
        packets = ', or "mahimahi" for packet times' if len(table.columns) == 1 and not layout.header else ""
        raise InputError(f"{error}; write {advice} with the right unit{packets}") from None
    if (wrong := (rates_bps < 0) | (rates_bps > _MOST_BPS)).any():
        row = int(wrong.argmax())
        raise table.error(row, f"the rate {table.cell(n, row)} is {'negative' if rates_bps[row] < 0 else 'too large'}")
    if np.isnan(rates_bps).all():
        raise InputError(f"{file.path}: {table.title(n)} holds no rates")
    timed = [table.filled(m, (*GAPS, "-")) for m, name in enumerate(table.names) if trace_times.names_time(name)]
    kept = ~np.isnan(rates_bps) | np.all(timed, axis=0)  # a row with neither a rate nor a time says nothing
    times_s, rates_bps = _times_s(file, direction, table.only(kept), n), rates_bps[kept]
    if len(times_s) > 1 and times_s[0] > times_s[-1]:
        times_s, rates_bps = times_s[::-1], rates_bps[::-1]
    return _carried(times_s, rates_bps) if file.unit in AMOUNTS else _held(times_s, rates_bps)


def _named(file: TraceFile, table: Table, column: str | int) -> int:
    if (n := position(table.names, column)) is None:
        known = ", ".join(filter(None, table.names)) or f"columns 0 to {len(table.names) - 1}"
        raise InputError(f"{file.path}: has no column {column!r}; it has {known[:200]}")
    return n


def _rate_column(file: TraceFile, direction: Direction, layout: Layout, table: Table) -> int:
    if file.column is not None:
        return _named(file, table, file.column)
    every = [n for n in range(len(table.columns)) if table.filled(n).any() and not trace_rates.holds_units(table, n)]
    times = trace_times.time_columns(table, every) if len(every) > 1 else []
    found = trace_rates.rate_columns(table) or [n for n in every if n not in times] or every
    ways = {n: trace_rates.direction_of(table.names[n]) for n in found}
    found = [n for n in found if ways[n] == direction] or found
    if len(found) > 1:
        cause = f"several columns could hold the {direction}'s rates ({', '.join(map(table.title, found))[:200]})"
    elif ways[found[0]] not in (direction, None):
        cause = f"{table.title(found[0])} is not the {direction}"
    elif not layout.header and layout.separator == "," and found[0] and _could_be_decimals(table, found[0]):
        cause = "more than one number, which could be a time and a rate, or a rate with a decimal comma"
    else:
        return found[0]
    unit = {} if file.unit or HEADING.search(" ".join(layout.header + layout.first)) else {"unit": "Mbit/s"}
    advice = _advice(file, direction, column=table.names[found[0]] or found[0], **unit)
    raise layout.error(f"{cause}; say which column to use, as in {advice}")


def _could_be_decimals(table: Table, n: int) -> bool:
    """0,57,Mbps. A first number that grows with every row is a time."""
    before, after = ([table.cell(m, row) for row in range(min(len(table), 100))] for m in (n - 1, n))
    if not all(map(str.isdecimal, before)) or any("." in cell for cell in after):
        return False
    return len(before) < 3 or not (np.diff(list(map(float, before))) > 0).all()


def _times_s(file: TraceFile, direction: Direction, table: Table, rates: int) -> Floats:
    """With no column of times, the rows are one `time_unit` apart: a second, unless it is given."""
    others = [n for n in range(len(table.columns)) if n != rates and table.filled(n).any()]
    others = [n for n in others if not HEADING.search(table.names[n]) and not trace_rates.holds_units(table, n)]
    if file.time_column is None:
        found = trace_times.time_columns(table, others)
    else:
        found = [] if file.time_column == "off" else [_named(file, table, file.time_column)]
    if not found:
        return np.arange(len(table), dtype=np.float64) * trace_times.unit_s(file.time_unit or "s")
    try:
        return trace_times.read_times_s(table, found, file.time_unit)
    except trace_times.UnknownTimeUnit as error:
        advice = _advice(file, direction, time_unit="s")
        raise InputError(f'{file.path}: {error}; write {advice}, or ms, min, h or d; or time_column = "off"') from None


def _held(times_s: Floats, rates_bps: Floats) -> Rates:
    """Rows at one time give their mean, and the last rate holds through a gap. The last row lasts a usual step."""
    steps_s = np.diff(np.unique(times_s))
    end_s = times_s[-1] + (np.median(steps_s) if len(steps_s) else 1.0)
    known = ~np.isnan(rates_bps)
    starts_s, places, counts = np.unique(times_s[known], return_inverse=True, return_counts=True)
    return Rates(np.bincount(places, rates_bps[known]) / counts, np.diff(starts_s, append=end_s))


def _carried(times_s: Floats, bits: Floats) -> Rates:
    """Each row gives what was carried since the row before, so the first only starts the clock."""
    ends_s, places = np.unique(times_s, return_inverse=True)
    return Rates(np.bincount(places, np.nan_to_num(bits))[1:] / np.diff(ends_s), np.diff(ends_s))
