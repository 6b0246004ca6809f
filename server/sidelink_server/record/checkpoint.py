"""One file from which a run can go on, and the mending of a folder that no longer matches it.

The saved state is any model with a `position`, which says how long each table was and what it held.
"""

import codecs
import io
import itertools
import json
import shutil
import zipfile
import zlib
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from pydantic import BaseModel, ValidationError

from sidelink_server.record import files
from sidelink_server.record import folder as run_folder
from sidelink_shared.errors import InputError

NAME = "checkpoint.npz"
_SUPERSEDED, _CAUSE = "superseded", "cause.txt"
_REMADE = (NAME, "rounds.csv", "devices.csv", "transfers.csv", "events.csv", "model.npz", "holdings")


class TableMarks(BaseModel):
    """The length of each table, and the CRC-32 of those bytes. Format 1 has lengths only."""

    table_bytes: dict[str, int] = {}
    table_crcs: dict[str, int] = {}


def write(folder: Path, state: BaseModel, arrays: dict[str, Any]) -> None:
    _write(folder, state.model_dump_json(), arrays)


def read[State: BaseModel](folder: Path, kind: type[State]) -> tuple[State, dict[str, Any]] | None:
    """Mend the folder first. None if the run has to start from the beginning."""
    if not (saved := mend(folder)):
        return None
    try:
        return kind.model_validate_json(saved[0]), saved[1]
    except ValidationError:
        raise InputError(f"{folder / NAME}: damaged; remove it to resume from the start") from None


def mend(folder: Path) -> tuple[bytes, dict[str, Any]] | None:
    """Cut the tables back to the checkpoint, and return its state and arrays. The caller holds the folder's lock.

    If they cannot be made what the checkpoint saw, all that a new start would replace is moved under `superseded/`.
    """
    if not (folder / NAME).exists():
        if _has_trained(folder):
            _set_aside(folder, f"{NAME} is missing")
        return None
    try:
        state, arrays = _load(folder)
        position = json.loads(state)["position"]
        marks, rounds_done = TableMarks.model_validate(position), position["totals"]["rounds_done"]
    except ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile, zlib.error:
        _set_aside(folder, f"{NAME} is damaged")
        return None
    for name in marks.table_bytes:
        if fault := _repair(folder / f"{name}.csv", marks, rounds_done):
            _set_aside(folder, f"{name}.csv {fault}")
            return None
    for name, size in marks.table_bytes.items():
        with (folder / f"{name}.csv").open("r+b") as file:
            file.truncate(size)
    return state, arrays


def move_marks(folder: Path, marks: TableMarks) -> None:
    """Keep the checkpoint true of tables that have been given new columns."""
    text, arrays = _load(folder)
    state = json.loads(text)
    state["position"] |= marks.model_dump(include=set(TableMarks.model_fields))
    _write(folder, json.dumps(state), arrays)


def why_restarted(folder: Path) -> str | None:
    """If an earlier attempt was set aside: why, and where it is."""
    causes = sorted(folder.glob(f"{_SUPERSEDED}/*/{_CAUSE}"))
    return causes[-1].read_text(encoding="utf-8").strip() if causes else None


def _write(folder: Path, state: str, arrays: dict[str, Any]) -> None:
    if durable := run_folder.worth_flushing(folder):
        run_folder.flush(folder)
    files.write_arrays(folder / NAME, arrays | {"state": np.frombuffer(state.encode(), np.uint8)}, durable)


def _load(folder: Path) -> tuple[bytes, dict[str, Any]]:
    with (folder / NAME).open("rb") as raw, np.load(raw, allow_pickle=False) as file:
        arrays = dict(file)
    return arrays.pop("state").tobytes(), arrays


def _repair(path: Path, marks: TableMarks, rounds_done: int) -> str | None:
    """Undo a change of line ends or a byte-order mark. Returns what else is wrong with the table."""
    if not path.is_file():
        return "is missing"
    size, crc = marks.table_bytes[path.stem], marks.table_crcs.get(path.stem)

    def matches(file: BinaryIO) -> bool:
        return _looks_whole(file, size, path.stem, rounds_done) if crc is None else files.checksum(file, size) == crc

    with path.open("rb") as file:
        if matches(file):
            return None
    plain = path.read_bytes().removeprefix(codecs.BOM_UTF8).replace(b"\r\n", b"\n").removesuffix(b"\n") + b"\n"
    if not matches(io.BytesIO(plain)):
        return "has been cut short or changed"
    files.write(path, lambda file: file.write(plain), durable=True)
    return None


def _looks_whole(file: BinaryIO, size: int, name: str, rounds_done: int) -> bool:
    """With no checksum: the bytes are plain rows, and the checkpoint's last round ends where they do."""
    kept, following = file.read(size), file.readline().partition(b",")[0]
    if len(kept) < size or not kept.startswith(b"round,") or not kept.endswith(b"\n") or b"\0" in kept or b"\r" in kept:
        return False
    last = kept[:-1].rpartition(b"\n")[2].partition(b",")[0]
    if name in ("rounds", "devices") and last != str(rounds_done).encode():
        return False
    return name == "events" or not following.isdigit() or int(following) > rounds_done


def _has_trained(folder: Path) -> bool:
    if not (folder / "rounds.csv").is_file():
        return False
    with (folder / "rounds.csv").open("rb") as file:
        return any(itertools.islice(file, 2, 3))  # past the header and round 0


def _set_aside(folder: Path, fault: str) -> None:
    places = (Path(_SUPERSEDED, f"{number:03}") for number in itertools.count(1))
    place = next(place for place in places if not (folder / place).exists())
    (folder / place).mkdir(parents=True)
    cause = f"the run starts again, as {fault}; its earlier files are in {place}\n"
    files.write_text(folder / place / _CAUSE, cause)
    shutil.copy(folder / "summary.json", folder / place)
    for name in _REMADE:
        if (folder / name).exists():
            (folder / name).rename(folder / place / name)
