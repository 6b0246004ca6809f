"""Tables as spreadsheets save them: any usual separator, title rows, empty rows, and decimal points or commas."""

import csv
import itertools
import math
import re
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from sidelink_shared.data.files import reading
from sidelink_shared.errors import InputError

Row = tuple[int, list[str]]  # the line number, and the cells up to the last that holds anything

TRUTH = {"true": True, "yes": True, "false": False, "no": False}
_SEPARATORS = "\t;|,"  # the comma last: it also turns up inside numbers
_HEAD_CHARACTERS = 1 << 18  # the top of the file, which settles the separator and the decimal mark
_LINE_CHARACTERS = 1 << 25
_TITLE_ROWS = 100
_SPELLINGS = {
    mark: re.compile(rf"[+-]?(\d*|[1-9]\d{{0,2}}([{other}'\u2019\s]\d{{3}})+)([{mark}]\d*)?([eE][+-]?\d+)?")
    for mark, other in (".,", ",.")
}


@dataclass(frozen=True)
class Table:
    path: Path
    above: list[Row]  # titles and the like
    first: Row
    rest: Iterator[Row]
    decimal_mark: str | None  # None if the file doesn't show which it uses

    def error(self, line: int, cause: str) -> InputError:
        return InputError(f"{self.path}, line {line}: {cause}")

    def number(self, cell: str, line: int, column: str) -> float:
        values = readings(cell)
        if not values:
            raise self.error(line, f"{column}: {cell[:40]!r} is not a number" if cell else f"{column}: no value")
        if len(set(values.values())) == 1:
            return next(iter(values.values()))
        if self.decimal_mark is None:
            low, high = sorted(values.values())
            raise self.error(line, f"{column}: {cell} could be {low:g} or {high:g}; write {low:.4f} or {high:.0f}")
        return values[self.decimal_mark]

    def records(self) -> Iterator[Row]:
        """The rows under a header, each as wide as the header. A repeat of the header is skipped."""
        _, header = self.first
        for line, cells in self.rest:
            if len(cells) > len(header):
                raise self.error(line, f"{len(cells)} cells, but the header has {len(header)}")
            if cells != header:
                yield line, cells + [""] * (len(header) - len(cells))


@contextmanager
def open_table(path: Path, limit_bytes: int, starts: Callable[[list[str]], bool], wanted: str) -> Iterator[Table]:
    """The table that begins at the first row that `starts` accepts. `wanted` describes that row in an error."""
    with reading(path, "table"), closing(_lines(path, limit_bytes)) as lines:
        head, characters = [], 0
        while characters < _HEAD_CHARACTERS and (text := next(lines, "")):
            head.append(text)
            characters += len(text)
        if not (start := _find_start(path, head, starts)):
            found = (
                f"it begins {''.join(head).strip().splitlines()[0][:80]!r}" if "".join(head).strip() else "it is empty"
            )
            raise InputError(f"{path}: found no {wanted}; {found}")
        skipped, separator = start
        rows = _rows(path, itertools.chain(head, lines), separator)
        *above, first = itertools.islice(rows, skipped + 1)
        sample = list(itertools.islice(rows, len(head)))
        yield Table(path, above, first, itertools.chain(sample, rows), _decimal_mark([first, *sample], separator))


def readings(cell: str) -> dict[str, float]:
    """A cell's value with a decimal point and with a decimal comma, where it has one. 25% is 0.25."""
    text = cell.replace("\N{MINUS SIGN}", "-").removesuffix("%").rstrip()
    values = {}
    for mark, spelling in _SPELLINGS.items():
        if re.match(r"[+-]?[.,]?\d", text) and spelling.fullmatch(text):
            value = float(re.sub(rf"[^\d{mark}eE+-]", "", text).replace(",", "."))
            values[mark] = value / 100 if cell.endswith("%") else value
    return {mark: value for mark, value in values.items() if math.isfinite(value)}


def fold(name: str) -> str:
    """A column's name without the differences of letter case and spacing that people don't mean."""
    return "_".join(name.casefold().split())


def _lines(path: Path, limit_bytes: int) -> Generator[str]:
    if path.stat().st_size > limit_bytes:
        raise InputError(f"{path}: past the limit of {limit_bytes >> 20:,} MiB")
    if not path.is_file():
        raise InputError(f"{path}: not a file")
    with path.open(encoding="utf-8-sig", newline="") as file:
        while line := file.readline(_LINE_CHARACTERS):
            if len(line) == _LINE_CHARACTERS:
                raise InputError(f"{path}: a line is past the limit of {_LINE_CHARACTERS:,} characters")
            yield line


def _find_start(path: Path, head: list[str], starts: Callable[[list[str]], bool]) -> tuple[int, str] | None:
    """How many rows to skip, and the separator: the one that finds the earliest start, with more than one cell."""
    found = []
    for rank, separator in enumerate(_SEPARATORS):
        try:
            for skipped, (line, cells) in enumerate(itertools.islice(_rows(path, head, separator), _TITLE_ROWS)):
                if starts(cells):
                    found.append((line, rank if len(cells) > 1 else 2 * len(_SEPARATORS) - rank, skipped, separator))
                    break
        except InputError:  # with the wrong separator, a wide row is one overlong cell
            continue
    return min(found)[2:] if found else None


def _rows(path: Path, lines: Iterable[str], separator: str) -> Iterator[Row]:
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    try:
        for row in reader:
            cells = list(map(str.strip, row))
            while cells and not cells[-1]:
                cells.pop()
            if cells:
                yield reader.line_num, cells
    except csv.Error as error:
        raise InputError(f"{path}, line {reader.line_num}: {error}; is a quote left open?") from None


def _decimal_mark(rows: list[Row], separator: str) -> str | None:
    """The mark of the numbers that can be read only one way, such as 0,5. Failing those, what the separator implies."""
    words = {word for _, cells in rows for cell in set(cells) for word in (cell, *cell.split()[:1])}
    marks = {mark for values in map(readings, words) if len(values) == 1 for mark in values}
    if not marks:
        return None if separator == ";" or any("," in word and readings(word) for word in words) else "."
    return marks.pop() if len(marks) == 1 else None
