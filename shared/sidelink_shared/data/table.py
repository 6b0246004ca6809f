"""A table's columns, parsed by pandas, with the line of each row for errors."""

import contextlib
import math
import re
import warnings
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
lazy import pandas as pd

from sidelink_shared.data.cells import fold, lacks_number, readings
from sidelink_shared.data.files import check_size, reading
from sidelink_shared.data.samples import Indices
from sidelink_shared.data.table_layout import SPACES, Layout
from sidelink_shared.errors import InputError

Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]

_NUMERIC = re.compile(r"[-+\u2212\d.,'\u2019\seE]+%?")  # rules most words out quickly
_OPEN_QUOTE = "a quote is left open, and swallows the rows below it"


@dataclass(frozen=True)
class Words:
    """A column that is not plain numbers. Work on it is done once for each different cell."""

    texts: list[str]
    codes: Indices  # each row's place in texts

    def __getitem__(self, rows: Mask) -> Words:
        codes = self.codes[rows]
        used = np.bincount(codes, minlength=len(self.texts)) > 0
        return Words([self.texts[n] for n in np.flatnonzero(used).tolist()], (used.cumsum() - 1)[codes])

    def among(self, cells: Collection[str]) -> Mask:
        return np.array([text in cells for text in self.texts], bool)[self.codes]

    def first_row(self, code: int) -> int:
        return int((self.codes == code).argmax())


@dataclass(frozen=True)
class Table:
    path: Path
    names: list[str]  # "" for a column that has none
    columns: list[Floats | Words]  # NaN is a gap
    lines: Indices  # each row's, from 1
    decimal_mark: str | None

    def __len__(self) -> int:
        return len(self.lines)

    def error(self, row: int, cause: str) -> InputError:
        return InputError(f"{self.path}, line {self.lines[row]}: {cause}")

    def title(self, n: int) -> str:
        return self.names[n] or f"column {n}"

    def only(self, rows: Mask) -> Table:
        return self if rows.all() else replace(self, columns=[c[rows] for c in self.columns], lines=self.lines[rows])

    def filled(self, n: int, gaps: Collection[str] = ("",)) -> Mask:
        column = self.columns[n]
        return ~column.among(gaps) if isinstance(column, Words) else ~np.isnan(column)

    def words(self, n: int) -> Words:
        if isinstance(column := self.columns[n], Words):
            return column
        values, codes = np.unique(column, return_inverse=True)
        return Words(["" if math.isnan(v) else repr(v).removesuffix(".0") for v in values.tolist()], codes)

    def cell(self, n: int, row: int) -> str:
        column = self.columns[n]
        return column.texts[column.codes[row]] if isinstance(column, Words) else f"{column[row]:g}"

    def numbers(self, n: int) -> Floats:
        """A column of numbers, with NaN for its gaps. Any other cell is an error."""
        if not isinstance(column := self.columns[n], Words):
            return column
        values = self.values(n, column)
        for code in np.flatnonzero(np.isnan(values)).tolist():
            if not lacks_number(text := column.texts[code]):
                raise self.error(column.first_row(code), f"{self.title(n)}: {text[:40]!r} is not a number")
        return values[column.codes]

    def values(self, n: int, words: Words) -> Floats:
        """The number that each of the different texts of column n stands for, or NaN."""
        values = np.full(len(words.texts), np.nan)
        for code, text in enumerate(words.texts):
            try:
                values[code] = number(text, self.decimal_mark)
            except ValueError as error:
                raise self.error(words.first_row(code), f"{self.title(n)}: {error}") from None
        return values


def number(cell: str, decimal_mark: str | None) -> float:
    """NaN if the cell is no number. Raises ValueError if it could be either of two."""
    if not _NUMERIC.fullmatch(cell):
        return math.nan
    if decimal_mark == ".":
        with contextlib.suppress(ValueError):
            return value if math.isfinite(value := float(cell)) else math.nan
    values = readings(cell)
    if len(set(values.values())) < 2:
        return next(iter(values.values()), math.nan)
    if decimal_mark is None:
        low, high = sorted(values.values())
        raise ValueError(f"{cell} could be {low:g} or {high:g}; write {low:.4f} or {high:.0f}")
    return values[decimal_mark]


def position(names: Sequence[str], column: str | int) -> int | None:
    """Of the first column with this name, or at this position, where -1 is the last."""
    if isinstance(column, str) and fold(column) in (folded := [fold(name) for name in names]):
        return folded.index(fold(column))
    if re.fullmatch(r"-?\d{1,9}", str(column)) and -len(names) <= int(column) < len(names):
        return int(column) % len(names)
    return None


def read_table(layout: Layout, as_text: Collection[int] = (), gaps: Sequence[str] = ("",)) -> Table:
    """Empty rows, repeats of the header and empty columns on the right are dropped.

    Columns `as_text` keep their spelling. In the others, a cell among the `gaps` may come back as an empty one.
    """
    cells = layout.lines * layout.width
    check_size(layout.text.path, 0, cells, cells * np.dtype(np.float64).itemsize)
    with reading(layout.text.path, "table"):
        columns = _columns(layout, as_text, gaps)
    lines = _lines(layout, columns)[:-1]
    columns = [_stripped(column) if isinstance(column, Words) else column for column in columns]
    names = layout.header + [""] * (len(columns) - len(layout.header))
    table = Table(layout.text.path, names, columns, lines, layout.decimal_mark)
    used, width = np.zeros(len(table), bool), len(layout.header)
    for n in range(len(columns)):
        if (filled := table.filled(n)).any():
            used, width = used | filled, max(width, n + 1)
            if layout.header and n >= len(layout.header):
                cause = f"{n + 1} cells, but the header has {len(layout.header)}; name the column, or quote the cell"
                raise table.error(int(filled.argmax()), cause)
    table = replace(table, names=names[:width], columns=columns[:width])
    return table.only(used & ~_repeats_header(table) if layout.header else used)


def _columns(layout: Layout, as_text: Collection[int], gaps: Sequence[str], rows: int | None = None) -> list[Any]:
    def is_plain(values: NDArray[Any]) -> bool:
        return values.dtype.kind in "iuf" and not np.isinf(values).any()

    as_text = set(as_text if layout.decimal_mark else range(layout.width))
    columns: list[Any] = _parse(layout, as_text, gaps, rows)
    respelt = {n for n, c in enumerate(columns) if not is_plain(c) and pd.api.types.infer_dtype(c) != "string"}
    if respelt - as_text:  # pandas took some of their cells for numbers or truth values
        columns = _parse(layout, as_text | respelt, gaps, rows)
    for n, column in enumerate(columns):
        if is_plain(column):
            columns[n] = column.astype(np.float64, copy=False)
        else:
            codes, texts = pd.factorize(column, use_na_sentinel=False)
            columns[n] = Words([text if isinstance(text, str) else "" for text in texts], codes)
    return columns


def _parse(layout: Layout, as_text: Collection[int], gaps: Sequence[str], rows: int | None) -> list[NDArray[Any]]:
    """With a spare column on the right: pandas cuts an overlong row short in silence if it begins a block."""
    try:
        with layout.text.open() as file, warnings.catch_warnings(action="ignore"):
            for _ in range(layout.skipped_lines):
                file.readline()
            frame = pd.read_csv(
                file,
                sep=r"\s+" if layout.separator == SPACES else layout.separator,
                header=None,
                names=range(layout.width + 1),
                index_col=False,
                nrows=rows,
                dtype=dict.fromkeys(as_text, object),
                keep_default_na=False,
                na_values={n: [] if n in as_text else gaps for n in range(layout.width + 1)},
                decimal=layout.decimal_mark or ".",
                skip_blank_lines=False,
                skipinitialspace=True,
            )
    except pd.errors.ParserError as error:
        raise _located(layout, str(error)) from None
    return [column.to_numpy() for _, column in frame.items()]


def _located(layout: Layout, message: str) -> Exception:
    """pandas counts rows, which are not lines if a cell holds several."""
    if quote := re.search(r"EOF inside string starting at row (\d+)", message):
        row, cause = int(quote[1]), _OPEN_QUOTE
    elif wide := re.search(r"in line (\d+), saw (\d+)", message):
        row, cause = int(wide[1]) - 1, f"{wide[2]} cells, but the first row has {len(layout.header or layout.first)}"
    else:
        return ValueError(message.strip())
    line = _lines(layout, _columns(layout, (), ("",), row))[-1] if row else layout.skipped_lines + 1
    return InputError(f"{layout.text.path}, line {line}: {cause}")


def _lines(layout: Layout, columns: list[Any]) -> Indices:
    """The line on which each row begins, and the one after the last row.

    Two stray quotes make one cell of the rows between them, which shows in its separators.
    """
    rows, swallowing = len(columns[0].codes if isinstance(columns[0], Words) else columns[0]), []
    heights = np.ones(rows, np.int64)
    for words in (column for column in columns if isinstance(column, Words) and rows != layout.lines):
        breaks = np.array([text.count("\n") for text in words.texts], np.int64)
        heights += breaks[words.codes]
        swallowing += [words.first_row(int(n)) for n in np.flatnonzero(breaks) if _holds_rows(layout, words.texts[n])]
    lines = np.cumsum(np.concatenate([[layout.skipped_lines + 1], heights]))
    if swallowing:
        raise InputError(f"{layout.text.path}, line {lines[min(swallowing)]}: {_OPEN_QUOTE}")
    return lines


def _holds_rows(layout: Layout, cell: str) -> bool:
    counts = [line.count(layout.separator) for line in cell.split("\n")]
    a_row = len(layout.header or layout.first) - 1
    return layout.text.sheet is None and (a_row in counts[1:-1] or sum(counts) == a_row * (len(counts) - 1))


def _stripped(words: Words) -> Words:
    texts = [text.replace("\ufeff", "").replace("\u200b", "").strip() for text in words.texts]
    if texts == words.texts:
        return words
    codes: dict[str, int] = {}
    merged = np.array([codes.setdefault(text, len(codes)) for text in texts], np.int64)
    return Words(list(codes), merged[words.codes])


def _repeats_header(table: Table) -> Mask:
    repeats = np.ones(len(table), bool)
    for name, column in zip(table.names, table.columns, strict=True):
        if name:
            repeats &= column.among((name,)) if isinstance(column, Words) else column == number(name, ".")
        if not repeats.any():
            break
    return repeats
