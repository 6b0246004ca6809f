"""study.json: which runs make up a comparison or a sweep."""

from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel, ValidationError

from sidelink_server.record import files
from sidelink_shared.errors import InputError

FORMAT = 1
NAME = "study.json"

Kind = Literal["comparison", "sweep", "runs"]


class Entry(BaseModel):
    folder: str  # relative to the study's; identical runs share one
    seed: int
    error: str | None = None  # why the last attempt failed


class Setting(BaseModel):
    """One point of a method's grid, with its runs on the tuning seeds."""

    settings: dict[str, Any]
    runs: list[Entry]


class Tuning(BaseModel):
    target: float | None
    hold: int
    grid: list[Setting]
    chosen: dict[str, Any]
    at_end: list[str]  # the numeric keys whose chosen value is the least or the greatest that was tried


class Cell(BaseModel):
    label: str
    settings: dict[str, Any]
    runs: list[Entry]
    tuning: Tuning | None = None


class _Versioned(BaseModel):
    format: int = FORMAT


class Manifest(_Versioned):
    kind: Kind
    name: str
    target: float | None  # None leaves it to the results
    hold: int = 1
    notes: list[str] = []
    cells: list[Cell]

    @classmethod
    def read(cls, folder: Path) -> Self:
        if not is_study(folder):
            raise InputError(f"{folder}: not the folder of a comparison or a sweep: it has no {NAME}")
        data = (path := folder / NAME).read_bytes()
        try:
            if (found := _Versioned.model_validate_json(data).format) > FORMAT:
                raise InputError(f"{path}: format {found} is newer than this Sidelink's {FORMAT}; upgrade Sidelink")
            return cls.model_validate_json(data)
        except ValidationError:
            raise InputError(f"{path}: not as a comparison or a sweep wrote it") from None

    def write(self, folder: Path) -> None:
        files.write_text(folder / NAME, self.model_dump_json(indent=2) + "\n")


def is_study(folder: Path) -> bool:
    return (folder / NAME).is_file()
