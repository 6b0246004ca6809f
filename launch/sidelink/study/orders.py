"""What a study and its worker processes say to each other, and how either clears a run's place."""

import itertools
from pathlib import Path

from pydantic import BaseModel

from sidelink_server.record.folder import locked
from sidelink_shared.config.scenario import Scenario


class Order(BaseModel):
    scenario: Scenario
    folder: Path  # is resumed if it exists
    python_path: list[str]


class Outcome(BaseModel):
    error: str | None


def set_aside(folder: Path) -> None:
    """Move a run that can't go on to the study's set-aside/, where nothing of it is lost."""
    (shelf := folder.parent.with_name("set-aside")).mkdir(exist_ok=True)
    places = (shelf / f"{folder.name}-{number}" for number in itertools.count(1))
    with locked(folder):
        folder.rename(next(place for place in places if not place.exists()))
