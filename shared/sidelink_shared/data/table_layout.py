"""Where in its file a table begins, and how its cells and numbers are written. The top of the file settles that."""

import contextlib
import csv
import itertools
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from statistics import mode
from typing import NamedTuple

from sidelink_shared.data.cells import decimal_mark, readings
from sidelink_shared.data.files import reading
from sidelink_shared.data.table_text import Text, texts
from sidelink_shared.errors import InputError

SPACES = " "
_SEPARATORS = "\t;|,"  # the comma last: it also turns up inside numbers
_TITLE_ROWS = 100

Cells = list[str]  # a row's, up to the last that holds anything


class Start(NamedTuple):
    row: int
    is_header: bool


Locate = Callable[[list[Cells]], Start | None]  # finds a table among a file's first rows that aren't empty


@dataclass(frozen=True)
class Layout:
    text: Text
    separator: str
    header: Cells  # empty if there is none
    above: Cells  # the row above the table's first, if any
    skipped_lines: int  # titles and the header
    lines: int  # below those
    width: int  # of the widest row at the top, with its empty cells
    usual_cells: int  # how many a row has, without empty ones on the right
    first: Cells  # the first row below the header
    decimal_mark: str | None  # None if the file doesn't show which it uses

    def error(self, cause: str) -> InputError:
        """For a fault in the header."""
        return InputError(f"{self.text.path}, line {self.skipped_lines + (not self.header)}: {cause}")


class _Row(NamedTuple):
    lines: range
    cells: Cells
    width: int


def find_layout(path: Path, limit_bytes: int, locate: Locate, wanted: str, spaces: bool = True) -> Layout:
    """In a workbook, that of the first sheet with such a table. `wanted` describes its first row in an error."""
    begins = ""
    with reading(path, "table"):
        for text in texts(path, limit_bytes):
            lines, head = text.count_lines(limit_bytes), text.head()
            if found := _best_start(head, locate, "," if text.sheet else _SEPARATORS + SPACES * spaces):
                return _layout(text, head, lines, *found)
            begins = begins or next(filter(None, map(str.strip, head)), "")
    raise InputError(f"{path}: found no {wanted}; " + (f"it begins {begins[:80]!r}" if begins else "it is empty"))


def header_where(is_header: Callable[[Cells], bool]) -> Locate:
    return lambda rows: next((Start(n, True) for n, cells in enumerate(rows) if is_header(cells)), None)


def first_full_row(is_header: bool) -> Locate:
    """For a table with no column that is known by name. Titles are narrower than most rows, and begin with a word."""

    def locate(rows: list[Cells]) -> Start | None:
        if not rows or (width := mode(map(len, rows[::-1]))) < 2:
            return None
        return Start(next(n for n, cells in enumerate(rows) if len(cells) >= width or readings(cells[0])), is_header)

    return locate


def _best_start(head: list[str], locate: Locate, separators: str) -> tuple[str, Start] | None:
    """The separator that finds the earliest start with several columns. Spaces count only if no other finds one."""
    found: list[tuple[tuple[int, int, int], str, Start]] = []
    for rank, separator in enumerate(separators):
        rows = list(itertools.islice(_rows(head, separator), _TITLE_ROWS))
        if start := locate([row.cells for row in rows]):
            top = rows[start.row : start.row + 1 + start.is_header]
            if min(row.width for row in top) > 1:
                found.append(((separator == SPACES, top[0].lines.start, rank), separator, start))
            elif separator != SPACES:
                found.append(((2, top[0].lines.start, -rank), separator, start))
    return min(found)[1:] if found else None


def _layout(text: Text, head: list[str], lines: int, separator: str, start: Start) -> Layout:
    rows = list(_rows(head, separator))
    above, rows = rows[start.row - 1].cells if start.row else [], rows[start.row :]
    body = rows[start.is_header :]
    skipped = rows[0].lines.stop if start.is_header else rows[0].lines.start
    mark = "." if text.sheet else decimal_mark((cell for row in body for cell in row.cells), separator)
    width = max([row.width for row in rows] + [line.count(separator) + 1 for line in head[skipped : skipped + 1]])
    header = rows[0].cells if start.is_header else []
    usual = mode(sorted((row.width for row in rows), reverse=True))
    usual = max(len(row.cells) for row in rows if row.width == usual)
    return Layout(
        text, separator, header, above, skipped, lines - skipped, width, usual, body[0].cells if body else [], mark
    )


def _rows(head: list[str], separator: str) -> Iterator[_Row]:
    lines = (" ".join(line.removeprefix("#").split()) for line in head) if separator == SPACES else head
    reader, done = csv.reader(lines, delimiter=separator, skipinitialspace=True), 0
    with contextlib.suppress(csv.Error):  # with the wrong separator, a wide row is one overlong cell
        for record in reader:
            cells = [cell.strip() for cell in record]
            while cells and not cells[-1]:
                cells.pop()
            if separator == SPACES:  # "Rate (Mbit/s)" is one name
                cells = re.split(r"\0(?![(\[])", "\0".join(cells)) if cells else []
            if cells:
                yield _Row(range(done, reader.line_num), [cell.replace("\0", " ") for cell in cells], len(record))
            done = reader.line_num
