"""Samples from a CSV with a header: one column of labels, and a number in each of the others."""

import contextlib
import itertools
import math
import re
from collections import Counter
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from sidelink_shared.config import limits
from sidelink_shared.data.digests import number_codes, of_columns
from sidelink_shared.data.files import check_size
from sidelink_shared.data.raw import Raw, check_label_count, from_arrays, label_name
from sidelink_shared.data.table import TRUTH, Row, Table, fold, open_table, readings
from sidelink_shared.errors import InputError

SUFFIXES = (".csv", ".tsv", ".txt")
_ROW_NUMBERS = re.compile(r"id|index|unnamed:_\d+")  # in a sorted file, these would give the label away
_NO_LABEL = ("", "nan", "#n/a")
_BLOCK_CELLS = 1 << 18


def read_csv(path: Path, label_column: str, is_feature: Callable[[str], bool], ignored: Iterable[str] = ()) -> Raw:
    """`is_feature` chooses among the other columns, by their folded names. The `ignored` ones must be there."""
    label = fold(label_column)
    wanted = f"header with a column named {label_column!r} (data.label_column)"
    with open_table(path, limits.DATA_BYTES, lambda cells: label in map(fold, cells), wanted) as table:
        header = [fold(name) for name in table.first[1]]
        if absent := [name for name in ignored if fold(name) not in header]:
            raise table.error(table.first[0], f"data.ignore_columns: no column is named {absent[0]!r}")
        kept = _feature_positions(table, header, label, is_feature)
        lines = _count_lines(path) - table.first[0]
        check_size(path, lines, lines * len(kept), lines * len(kept) * np.dtype(np.float64).itemsize)
        blocks, labels = [np.empty((0, len(kept)))], list[str]()
        spellings: dict[str, str] = {}
        records = table.records()
        while rows := list(itertools.islice(records, max(1, _BLOCK_CELLS // len(header)))):
            labels += _labels(table, rows, header.index(label), spellings)
            blocks.append(_features(table, rows, kept))
        raw = from_arrays(str(path), np.concatenate(blocks), np.array(labels, str))
    names = tuple(header[n] for n in kept)
    digests = of_columns(zip(names, number_codes(raw.x).T, strict=True), len(raw))
    return Raw(raw.origin, raw.x, raw.labels, raw.label_names, names, digests)


def all_but(ignored: Iterable[str]) -> Callable[[str], bool]:
    """Chooses every column but row numbers and those of data.ignore_columns."""
    names = set(map(fold, ignored))
    return lambda name: name not in names and not _ROW_NUMBERS.fullmatch(name)


def _count_lines(path: Path) -> int:
    """Far quicker than parsing them, so that too large a file is refused at once."""
    with path.open(encoding="utf-8") as file:
        return sum(text.count("\n") for text in iter(lambda: file.read(_BLOCK_CELLS), ""))


def _feature_positions(table: Table, header: list[str], label: str, is_feature: Callable[[str], bool]) -> list[int]:
    """Unnamed columns on the left are a margin or a data frame's index."""
    margin = next(n for n, name in enumerate(header) if name)
    kept = [n for n, name in enumerate(header) if n >= margin and name != label and is_feature(name)]
    counts = Counter(header)
    for n in (header.index(label), *kept):
        if not header[n] or counts[header[n]] > 1:
            cause = f"two columns are named {header[n]!r}" if header[n] else f"column {n + 1} has no name"
            raise table.error(table.first[0], cause)
    if not kept:
        raise table.error(table.first[0], "no column of features beside the labels")
    return kept


def _labels(table: Table, rows: list[Row], position: int, spellings: dict[str, str]) -> list[str]:
    """`spellings` remembers the label that each cell met so far stands for."""
    column = table.first[1][position]
    for line, cells in rows:
        if (cell := cells[position]) not in spellings:
            if cell.lower() in _NO_LABEL:
                raise table.error(line, f"{column}: no label")
            spellings[cell] = label_name(table.number(cell, line, column) if readings(cell) else cell)
    check_label_count(f"{table.path}: {column}", len(set(spellings.values())))
    return [spellings[cells[position]] for _, cells in rows]


def _features(table: Table, rows: list[Row], kept: list[int]) -> NDArray[np.float64]:
    cells = [row[n] for _, row in rows for n in kept]
    if table.decimal_mark == ".":
        with contextlib.suppress(ValueError):  # the slow way below reads more spellings, and names a bad cell
            values = np.fromiter(map(float, cells), np.float64, len(cells))
            if math.isfinite(np.abs(values).max()):
                return values.reshape(len(rows), len(kept))
    known: dict[str, float] = {}
    for (line, row), n in itertools.product(rows, kept):
        if row[n] not in known:
            known[row[n]] = _feature(table, line, row[n], table.first[1][n])
    return np.array([known[cell] for cell in cells]).reshape(len(rows), len(kept))


def _feature(table: Table, line: int, cell: str, column: str) -> float:
    if cell.lower() in TRUTH:
        return float(TRUTH[cell.lower()])
    try:
        return table.number(cell, line, column)
    except InputError as error:
        raise InputError(f"{error}. Correct it, or add the column to data.ignore_columns") from None
