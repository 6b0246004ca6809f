"""One file from which a run can go on."""

import zipfile
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from pydantic import BaseModel

from sidelink_server.record import files
from sidelink_shared.errors import InputError

NAME = "checkpoint.npz"

State = TypeVar("State", bound=BaseModel)


def write(folder: Path, state: BaseModel, arrays: dict[str, Any]) -> None:
    files.write_arrays(folder / NAME, arrays | {"state": np.frombuffer(state.model_dump_json().encode(), np.uint8)})


def read(folder: Path, kind: type[State]) -> tuple[State, dict[str, Any]] | None:
    path = folder / NAME
    if not path.exists():
        return None
    try:
        with np.load(path, allow_pickle=False) as file:
            arrays = dict(file)
        return kind.model_validate_json(arrays.pop("state").tobytes()), arrays
    except (ValueError, KeyError, EOFError, zipfile.BadZipFile):
        raise InputError(f"{path}: damaged; remove it to resume from the start") from None
