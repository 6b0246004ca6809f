"""A table's file as text, whether it is plain, gzipped or a workbook."""

import gzip
import io
import warnings
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO

lazy import pandas as pd

from sidelink_shared.errors import InputError

_LINE_CHARACTERS = 1 << 25
_BLOCK_CHARACTERS = 1 << 18
_WORKBOOK_BYTES = 1 << 30  # unpacked; a sheet is held in memory several times over


@dataclass(frozen=True)
class Text:
    path: Path
    sheet: str | None = None  # a workbook's sheet, as comma-separated text

    def open(self) -> IO[str]:
        if self.sheet is not None:
            return io.StringIO(self.sheet, newline=None)
        if self.path.suffix.lower() == ".gz":
            return gzip.open(self.path, "rt", encoding="utf-8-sig")
        return self.path.open(encoding="utf-8-sig")

    def count_lines(self, limit_bytes: int) -> int:
        """Far quicker than parsing them, so that too large a file is refused at once."""
        lines = size = unfinished = 0
        with self.open() as file:
            while block := file.read(_BLOCK_CHARACTERS):
                if "\0" in block:
                    line = lines + block.count("\n", 0, block.index("\0")) + 1
                    raise InputError(f"{self.path}, line {line}: holds NUL bytes; it is damaged, or not UTF-8 text")
                lines, size = lines + block.count("\n"), size + len(block)
                unfinished = len(block) - 1 - block.rfind("\n") if "\n" in block else unfinished + len(block)
                _check_bytes(self.path, size, limit_bytes)
                if unfinished >= _LINE_CHARACTERS:
                    raise InputError(f"{self.path}: a line is past the limit of {_LINE_CHARACTERS:,} characters")
        return lines + bool(unfinished)

    def head(self) -> list[str]:
        """The lines at the top, which settle how the file is read."""
        with self.open() as file:
            return file.readlines(_BLOCK_CHARACTERS)


def format_suffix(path: Path) -> str:
    """.csv for both data.csv and DATA.CSV.gz."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def texts(path: Path, limit_bytes: int) -> Iterator[Text]:
    """The file, or each sheet of a workbook."""
    _check_bytes(path, path.stat().st_size, limit_bytes)
    if not path.is_file():
        raise InputError(f"{path}: not a file")
    if path.suffix.lower() in (".xls", ".ods", ".numbers"):
        raise InputError(f"{path}: save it as .xlsx or .csv")
    if path.suffix.lower() != ".xlsx":
        yield Text(path)
        return
    with zipfile.ZipFile(path) as archive:
        _check_bytes(path, sum(member.file_size for member in archive.infolist()), min(limit_bytes, _WORKBOOK_BYTES))
    yield from (Text(path, sheet) for sheet in _sheets(path))


def _sheets(path: Path) -> list[str]:
    try:
        with warnings.catch_warnings(action="ignore"):  # openpyxl's, about styles
            sheets = pd.read_excel(path, sheet_name=None, header=None, dtype=object, na_filter=False, engine="openpyxl")
    except (KeyError, SyntaxError, TypeError) as error:  # a missing part, or damaged XML
        raise ValueError(error) from None
    return [sheet.to_csv(header=False, index=False, lineterminator="\n") for sheet in sheets.values()]


def _check_bytes(path: Path, size_bytes: int, limit_bytes: int) -> None:
    if size_bytes > limit_bytes:
        raise InputError(f"{path}: past the limit of {limit_bytes >> 20:,} MiB")
