"""What the launcher tells the supervisor, and what it hears back."""

from pathlib import Path

from pydantic import BaseModel

from sidelink.local.parcel import Stored
from sidelink_shared.config.job import Job, ProjectJob


class LaunchSpec(BaseModel):
    job: Job | ProjectJob
    test: Stored  # like the shards, empty for a project
    shards: list[Stored]  # by device
    folder: Path
    secret: str
    processes: int
    commanded_at: float
    python_path: list[str]


class Failure(BaseModel):
    message: str
    bad_input: bool = False
