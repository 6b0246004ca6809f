"""What the launcher tells the supervisor, and what it hears back."""

from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel


@dataclass(frozen=True)
class Workspace:
    """A private temporary folder, from which each process reads its own input. It goes when the run ends."""

    path: Path

    @property
    def job(self) -> Path:
        return self.path / "job.json"

    @property
    def test(self) -> Path:
        return self.path / "test.npz"

    def shard(self, device: int) -> Path:
        return self.path / f"shard-{device}.npz"


class LaunchSpec(BaseModel):
    workspace: Workspace
    folder: Path
    secret: str
    processes: int
    commanded_at: float
    python_path: list[str]


class Failure(BaseModel):
    message: str
    bad_input: bool = False
