"""The times of a trace's rows: seconds or another unit, Unix times, times of day, or dates."""

import re
import warnings
from typing import Any

import numpy as np
lazy import pandas as pd

from sidelink_shared.data.cells import fold, lacks_number, readings
from sidelink_shared.data.table import Floats, Table, Words
from sidelink_shared.errors import InputError

_UNITS = {
    "ns": (1e-9, "ns|nanos(econds?)?"),
    "us": (1e-6, "us|μs|usecs?|micros(econds?)?"),
    "ms": (1e-3, "ms|msecs?|millis(econds?)?"),
    "s": (1.0, "s|secs?|seconds?"),
    "min": (60.0, "mins?|minutes?"),
    "h": (3600.0, "h|hrs?|hours?"),
    "d": (86_400.0, "d|days?"),
}
_TIME_WORD = re.compile(r"t|ts|(date|unix)?time(stamp)?|elapsed|date|epoch|unix|clock|offset|start")
_UNIX_TIMES_S = (6e8, 4e9)  # 1989 to 2096: under a factor of 1,000, so the size of such a time tells its unit
_USUAL_STEPS_S = (0.005, 1.5)  # bare numbers that step like this are seconds, as no log has such steps in another unit
_SPREADSHEET_DAYS = (36_000, 55_000)  # a spreadsheet's dates are days since 1900
_DAY_S = 86_400
DATED = re.compile(r"\d{1,4}([-/.])\w{1,3}\1\d|\d{1,2}:\d\d|\d{8}[T_ ]\d{6}")
_CLOCK = re.compile(r"(\d+):(\d\d)(?::(\d\d))?(?:[.,](\d+))?\s*(?:([ap])\.?m\.?)?", re.IGNORECASE)
_YEAR_FIRST = r"^(\d{4})[-/.](\d\d?)[-/.](\d\d?)[_T ]+(\d\d?)[:.-](\d\d)[:.-](\d\d)"


class UnknownTimeUnit(Exception):
    """The times could be in several units."""


def unit_s(unit: str) -> float:
    return _UNITS[unit][0]


def is_unit(cell: str) -> bool:
    return len(_words(cell)) == 1 and _named_unit(cell) is not None


def names_time(name: str) -> bool:
    return any(map(_TIME_WORD.fullmatch, _words(name))) or is_unit(name)


def time_columns(table: Table, others: list[int]) -> list[int]:
    """Those of the `others` that hold times, the likeliest first. An unknown first column does if it counts up."""
    found = [n for n in others if _is_dated(table, n) or names_time(table.names[n])]
    if not found and 0 in others and readings(table.cell(0, 0)):
        counts_up = all(map(readings, map(table.cell, (0, 0), (0, -1), strict=True))) and _in_order(table.numbers(0))
        return [0] if counts_up or not any(table.names) else []
    return found


def read_times_s(table: Table, candidates: list[int], unit: str | None) -> Floats:
    """From the first candidate that is in order, either way. A column of dates is joined to one of times of day."""
    clocks = [n for n in candidates if _CLOCK.fullmatch(table.cell(n, 0))]
    days = [n for n in candidates if _is_dated(table, n) and n not in clocks and len(table.cell(n, 0)) <= 11]
    if days and clocks:
        return _checked(table, clocks[0], _dates_s(table, days[0]) + _clock_s(table, clocks[0], unit or "min"))
    errors: list[Exception] = []
    for n in [n for n in candidates if n not in days] or days:
        try:
            return _checked(table, n, _column_s(table, n, unit))
        except (InputError, UnknownTimeUnit) as error:
            errors.append(error)
    raise errors[0]


def _words(name: str) -> list[str]:
    return re.findall(r"[^\W\d_]+", fold(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)))


def _named_unit(name: str) -> str | None:
    return next((unit for unit, (_, said) in _UNITS.items() for w in _words(name) if re.fullmatch(said, w)), None)


def _is_dated(table: Table, n: int) -> bool:
    cell = table.cell(n, 0)
    named_month = re.search(r"\b(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\b.*\d\d", cell, re.IGNORECASE)
    return bool(DATED.match(cell) or named_month) and not readings(cell) and not re.fullmatch(r"(\d+\.){3}\d+", cell)


def _in_order(times: Floats) -> bool:
    return bool((np.diff(times) >= 0).all() and times[-1] > times[0])


def _checked(table: Table, n: int, times_s: Floats) -> Floats:
    if np.isnan(times_s).any():
        row = int(np.isnan(times_s).argmax())
        cell = table.cell(n, row)
        raise table.error(row, f"{table.title(n)}: " + ("no time" if lacks_number(cell) else f"{cell!r} is not a time"))
    if not _in_order(times_s[::-1]) and (back := np.diff(times_s) < 0).any():
        raise table.error(int(back.argmax()) + 1, f"{table.title(n)}: the time goes back; sort the rows by time")
    if len(times_s) > 1 and times_s[0] == times_s[-1]:
        raise table.error(-1, f"{table.title(n)}: every row has the same time")
    return times_s - times_s.min()


def _column_s(table: Table, n: int, unit: str | None) -> Floats:
    if _CLOCK.fullmatch(table.cell(n, 0)):
        times_s = _clock_s(table, n, unit)
        return times_s if _in_order(times_s) else np.unwrap(times_s, period=_DAY_S)  # past midnight
    if _is_dated(table, n):
        return _dates_s(table, n)
    times = table.numbers(n)
    start = np.nan_to_num(times[0])
    if not (unit := unit or _named_unit(table.names[n])) and re.fullmatch(r"20\d{12}", f"{start:.0f}"):
        return _dates_s(table, n)  # 20240501080000
    return (times - start) * unit_s(unit or _evident_unit(table, n, times))


def _evident_unit(table: Table, n: int, times: Floats) -> str:
    for unit in ("s", "ms", "us", "ns"):
        if _UNIX_TIMES_S[0] < times[0] * unit_s(unit) < _UNIX_TIMES_S[1]:
            return unit
    _checked(table, n, times)
    steps = np.diff(np.unique(times))
    least = 0.5 if _SPREADSHEET_DAYS[0] < times[0] < _SPREADSHEET_DAYS[1] else _USUAL_STEPS_S[0]
    if len(steps) and not least <= np.median(steps) <= _USUAL_STEPS_S[1]:
        raise UnknownTimeUnit(f"{table.title(n)}: the times step by about {np.median(steps):g}, in no stated unit")
    return "s"


def _clock_s(table: Table, n: int, unit: str | None) -> Floats:
    """`unit` is that of the last part of a time like 12:30, which could be minutes or seconds."""
    words, times_s = table.words(n), []
    for text in words.texts:
        if not (match := _CLOCK.fullmatch(text)):
            times_s.append(np.nan)
            continue
        first, second, third, decimals, half = match.groups()
        if not (third or decimals or half or unit):
            raise UnknownTimeUnit(f"{table.title(n)}: {text} could end in minutes or in seconds")
        hours, minutes, seconds = (first, second, third or 0) if third or half or unit == "min" else (0, first, second)
        hours = int(hours) % 12 + 12 * (half.lower() == "p") if half else int(hours)
        times_s.append(3600 * hours + 60 * int(minutes) + float(f"{seconds}.{decimals or 0}"))
    return np.array(times_s)[words.codes]


def _dates_s(table: Table, n: int) -> Floats:
    """From the first row. 01/02/2024 is read both ways, and must give one answer."""
    words = table.words(n)
    texts = pd.Series(words.texts, dtype=object).str.replace(_YEAR_FIRST, r"\1-\2-\3 \4:\5:\6", regex=True)
    with warnings.catch_warnings(action="ignore"):
        if re.match(r"\d{4}-", first := texts.iloc[words.codes[0]]):
            formats = [("ISO8601", False), ("mixed", False)]
        elif re.match(r"\d{4}", first):
            formats = [(pd.tseries.api.guess_datetime_format(first) or "mixed", False)]
        else:
            formats = [(pd.tseries.api.guess_datetime_format(first, day) or "mixed", day) for day in (False, True)]
        parsed = []
        for spelling, day_first in formats:
            parsed.append(
                _since_first_s(
                    pd.to_datetime(texts, format=spelling, dayfirst=day_first, utc=True, errors="coerce"), words
                )
            )
            if spelling == "ISO8601" and not np.isnan(parsed[0]).any():
                break
    whole = [times_s for times_s in parsed if not np.isnan(times_s).any()]
    ordered = [times_s for times_s in whole if _in_order(times_s) or _in_order(times_s[::-1])] or whole[:1]
    if len(ordered) == 2 and (differ := ordered[0] != ordered[1]).any():
        row = int(differ.argmax())
        cause = f"{table.cell(n, row)} could have its day or its month first; write dates like 2024-05-31"
        raise table.error(row, f"{table.title(n)}: {cause}")
    return ordered[0] if ordered else min(parsed, key=lambda times_s: np.isnan(times_s).sum())


def _since_first_s(moments: Any, words: Words) -> Floats:
    return (moments - moments.iloc[words.codes[0]]).dt.total_seconds().to_numpy(float)[words.codes]
