"""Files that are never half-written, whatever stops the process or fills the disk."""

import csv
import io
import json
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np


def write(path: Path, fill: Callable[[BinaryIO], object]) -> None:
    draft = path.with_name(f".{path.name}.draft")
    try:
        with draft.open("wb") as file:
            fill(file)
        draft.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        draft.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    write(path, lambda file: file.write(text.encode()))


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(value, indent=2, allow_nan=False) + "\n")


def write_arrays(path: Path, arrays: Mapping[str, Any]) -> None:
    write(path, lambda file: np.savez(file, allow_pickle=False, **arrays))


class Table:
    """A CSV file that grows by whole rows."""

    def __init__(self, path: Path, columns: Sequence[str], keep_bytes: int) -> None:
        """Keep that much of an existing file, or with 0 start a new one."""
        self._path, self._columns = path, columns
        if not keep_bytes:
            write_text(path, ",".join(columns) + "\n")
        self._file = path.open("ab", buffering=0)
        self.size = self._file.truncate(keep_bytes or None)

    def append(self, rows: Iterable[Mapping[str, Any]]) -> None:
        text = io.StringIO()
        csv.writer(text, lineterminator="\n").writerows([row.get(key) for key in self._columns] for row in rows)
        data = text.getvalue().encode()
        try:
            written = 0
            while written < len(data):
                written += os.write(self._file.fileno(), data[written:])
        except OSError as error:
            self._file.truncate(self.size)
            raise OSError(error.errno, error.strerror, str(self._path)) from None
        self.size += len(data)
