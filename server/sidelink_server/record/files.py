"""Files that are never half-written, whatever stops the process or fills the disk."""

import csv
import functools
import io
import json
import os
import zipfile
import zlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pydantic_core

_CHUNK_BYTES = 1 << 22


def write(path: Path, fill: Callable[[BinaryIO], object], durable: bool = False) -> None:
    """After a power cut, a `durable` file is the old one or the new one."""
    draft = path.with_name(f".{path.name}.draft")
    try:
        with draft.open("wb") as file:
            fill(file)
        if durable:
            _sync(draft)
        draft.replace(path)
        if durable:
            _sync(path.parent)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        draft.unlink(missing_ok=True)


def write_text(path: Path, text: str, durable: bool = False) -> None:
    write(path, lambda file: file.write(text.encode()), durable)


def write_json(path: Path, value: Any, durable: bool = False) -> None:
    write_text(path, json.dumps(value, indent=2, allow_nan=False) + "\n", durable)


def write_arrays(path: Path, arrays: Mapping[str, Any], durable: bool = False) -> None:
    """An .npz. A fleet has thousands of small arrays, on each of which `np.savez` would spend several times longer."""

    def fill(file: BinaryIO) -> None:
        with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
            for name, array in zip(arrays, map(np.asarray, arrays.values()), strict=True):
                archive.writestr(
                    zipfile.ZipInfo(f"{name}.npy"), _npy_header(array.dtype, array.shape) + array.tobytes()
                )
        file.write(content.getbuffer())

    write(path, fill, durable)


@functools.lru_cache(4096)
def _npy_header(dtype: np.dtype[Any], shape: tuple[int, ...]) -> bytes:
    if dtype.hasobject:
        raise ValueError("an array of Python objects cannot be saved without a pickle")
    description = {"descr": np.lib.format.dtype_to_descr(dtype), "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(header := io.BytesIO(), description)
    return header.getvalue()


def flush(paths: Iterable[Path]) -> None:
    """Put what has changed on the disk. The calls overlap, so that the file system can commit them together."""
    with ThreadPoolExecutor(16) as pool:
        list(pool.map(lambda path: _sync_once(path, _version(path.stat())), paths))


def _version(stat: os.stat_result) -> tuple[int, ...]:
    return stat.st_ino, stat.st_size, stat.st_mtime_ns


@functools.lru_cache(1 << 14)
def _sync_once(path: Path, version: tuple[int, ...]) -> None:
    _sync(path)


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if not path.is_dir():  # some file systems cannot flush a folder
            raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        os.close(descriptor)


def checksum(file: BinaryIO, size: int) -> int | None:
    """The CRC-32 of the next `size` bytes, or None if there are fewer."""
    crc = 0
    while size and (chunk := file.read(min(size, _CHUNK_BYTES))):
        crc, size = zlib.crc32(chunk, crc), size - len(chunk)
    return None if size else crc


class Table:
    """A CSV file that grows by whole rows."""

    def __init__(self, path: Path, columns: Sequence[str], keep: bool = False) -> None:
        """Start a new file, or `keep` the rows of one. Columns that it lacks are added, with empty cells."""
        self._path, self._columns = path, list(columns)
        if keep:
            self._widen()
        else:
            write_text(path, ",".join(columns) + "\n")
        self.size = path.stat().st_size
        with path.open("rb") as file:
            self.crc = checksum(file, self.size) or 0
        self._descriptor = os.open(path, os.O_WRONLY | os.O_APPEND)

    def __del__(self) -> None:
        if hasattr(self, "_descriptor"):
            os.close(self._descriptor)

    def append(self, rows: Iterable[Mapping[str, Any]]) -> None:
        if not (cells := [list(map(row.get, self._columns)) for row in rows]):
            return
        data = _encode(cells)
        try:
            written = 0
            while written < len(data):
                written += os.write(self._descriptor, data[written:])
        except OSError as error:
            os.ftruncate(self._descriptor, self.size)
            raise OSError(error.errno, error.strerror, str(self._path)) from None
        self.size, self.crc = self.size + len(data), zlib.crc32(data, self.crc)

    def _widen(self) -> None:
        with self._path.open(encoding="utf-8", newline="") as old:
            rows = csv.DictReader(old)
            self._columns += [name for name in rows.fieldnames or () if name not in self._columns]

            def fill(file: BinaryIO) -> None:
                file.write(_encode([self._columns]))
                file.writelines(_encode([list(map(row.get, self._columns))]) for row in rows)

            if rows.fieldnames != self._columns:
                write(self._path, fill, durable=True)


def _encode(rows: list[list[Any]]) -> bytes:
    """Pydantic writes numbers several times faster than `csv`. Its JSON is CSV but for brackets, quotes and nulls, as
    long as no cell holds a comma or needs escaping."""
    data = pydantic_core.to_json(rows, fallback=str)
    if b"\\" not in data and data.count(b",") == len(rows) * len(rows[0]) - 1:
        lines = data[1:-2].replace(b"],[", b"\n").replace(b"[", b"\n", 1)
        return lines.replace(b",null", b",").replace(b"\nnull", b"\n").replace(b'"', b"")[1:] + b"\n"
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(rows)
    return text.getvalue().encode()
