"""The columns of a trace that hold rates, and their units."""

import re
from functools import lru_cache

import numpy as np

from sidelink_shared.data.cells import fold, lacks_number
from sidelink_shared.data.table import Floats, Table, Words
from sidelink_shared.data.trace_logs import Direction

_AMOUNT = r"(?:(?P<prefix>[kmg])(?P<binary>i)?)?(?P<kind>bits?|bytes?|b)"
_UNIT = rf"{_AMOUNT}(?:ps|[ _]?(?:/|per|_)[ _]?s(?:ec(?:ond)?)?)"
AMOUNTS = {"bits": 1.0, "bytes": 8.0}  # for a log of what was carried since its last row
RATE = re.compile(rf"(?P<number>[-+]?[.,]?\d[-+\d.,e'\s]*?)?\s*(?P<unit>{_UNIT})", re.IGNORECASE)
HEADING = re.compile(rf"(?<![a-z]){_UNIT}(?![a-z])", re.IGNORECASE)
_RATE_WORD = r"(bit)?rate|throughput|thr?pt|tput|goodput|bandwidth|bw|capacity"
_WAYS: dict[Direction, str] = {"uplink": "up(link|load|stream)?|ul|tx", "downlink": "down(link|load|stream)?|dl|rx"}


class UnknownRateUnit(Exception):
    """The file doesn't say what its rates are in."""


def direction_of(name: str) -> Direction | None:
    for way, said in _WAYS.items():
        if re.search(rf"(?<![a-z])({said})({_RATE_WORD}|speed|[kmg]?bps)?(?![a-z])", _spaced(name)):
            return way
    return None


def rate_columns(table: Table) -> list[int]:
    """Those with a unit or a direction; failing that, those named like a rate."""
    every = [n for n in range(len(table.columns)) if not holds_units(table, n)]
    rates = [n for n in every if re.search(_RATE_WORD, fold(table.names[n]))]
    alone = re.compile(rf"({'|'.join(_WAYS.values())})(_?speed)?")
    return [
        n
        for n in every
        if HEADING.search(_spaced(table.names[n]))
        or _matches(table, n, numbered=True)
        or _unit_column(table, n) is not None
        or alone.fullmatch(fold(table.names[n]))
        or (n in rates and direction_of(table.names[n]))
    ] or rates


def holds_units(table: Table, n: int) -> bool:
    return _matches(table, n, numbered=False)


def read_rates_bps(table: Table, n: int, given_unit: str | None) -> Floats:
    """NaN for a gap. A row's own unit comes first, then the one given, then the header's."""
    units = Words([""], np.zeros(len(table), np.int64))
    if (beside := _unit_column(table, n)) is not None:
        units = table.words(beside)
    elif _matches(table, n, numbered=True):
        words = table.words(n)
        found = [(text, RATE.fullmatch(text)) for text in words.texts]
        units = Words([rate["unit"] if rate else "" for _, rate in found], words.codes)
        numbers = Words([(rate["number"] or "").strip() if rate else text for text, rate in found], words.codes)
        table = Table(table.path, table.names, [numbers] * (n + 1), table.lines, table.decimal_mark)
    values, otherwise = table.numbers(n), given_unit or _header_unit(table.names[n])
    sizes = [unit_size(text) or (unit_size(otherwise) if _may_default(text) else None) for text in units.texts]
    rates_bps = np.array(sizes, float)[units.codes]
    if (unknown := np.isnan(rates_bps) & ~np.isnan(values)).any():
        row = int(unknown.argmax())
        unit = units.texts[units.codes[row]] or otherwise
        cause = f"{unit} could be bits or bytes" if RATE.fullmatch(unit) else f"{table.title(n)} has no known unit"
        raise UnknownRateUnit(table.error(row, cause))
    return rates_bps * values


@lru_cache
def unit_size(unit: str) -> float | None:
    """In bits, or bits a second. b is a bit and B a byte. None for MBPS, whose capitals hide which is meant."""
    parts = HEADING.fullmatch(unit)
    if not parts or (parts["kind"] == "B" and unit.isupper()):
        return AMOUNTS.get(unit)
    bits = 8 if parts["kind"] == "B" or parts["kind"].lower().startswith("byte") else 1
    return bits * (1024.0 if parts["binary"] else 1000.0) ** " kmg".index((parts["prefix"] or " ").lower())


def _may_default(own_unit: str) -> bool:
    return lacks_number(own_unit) or bool(RATE.fullmatch(own_unit))


def _spaced(name: str) -> str:
    return fold(re.sub(r"(?<=[a-z]{2})(?=[A-Z])", " ", name))


def _header_unit(name: str) -> str:
    if not (found := HEADING.search(re.sub(r"(?<=[a-z]{2})(?=[KMG])", " ", name))):
        return ""
    return found[0].replace("BPS", "bps") if name.isupper() and name != found[0] else found[0]  # as in UPLINK_KBPS


def _matches(table: Table, n: int, numbered: bool) -> bool:
    """Whether the column has cells like `1.5 Mbps`, or like `Mbps`."""
    column = table.columns[n]
    rates = map(RATE.fullmatch, column.texts[:100] if isinstance(column, Words) else ())
    return any(rate and bool(rate["number"]) == numbered for rate in rates)


def _unit_column(table: Table, n: int) -> int | None:
    """Units stand to the right of their numbers, unless they are the first column."""
    beside = (n + 1, 0) if n == 1 else (n + 1,)
    return next((m for m in beside if m < len(table.columns) and holds_units(table, m)), None)
