"""The runs that a study has left to make, and what is told of them while they go."""

from collections.abc import Generator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from sidelink.following import Follower, Watcher
from sidelink_shared.config.scenario import Scenario


class StudyWatcher(Watcher):
    """Subclass this to hear about a study while it goes, and about each of its runs.

    Runs go side by side, but are told one at a time: all that lies between `run_began` and `run_ended` is one run's.
    """

    def checking(self, label: str) -> None:
        """A cell's data and code are about to be loaded and checked."""

    def planned(self, folder: Path, runs: int, done: int) -> None:
        """Every cell is valid. This many runs follow, of which `done` will be skipped. Tuning has a call of its own."""

    def waiting(self, reason: str) -> None:
        """No run can start for now."""

    def run_began(self, label: str, seed: int) -> None:
        """The next run has started or resumed."""

    def run_ended(self, error: str | None) -> None:
        """It is complete, or it failed and the study goes on."""


@dataclass(eq=False)
class Task:
    label: str
    scenario: Scenario
    folder: Path
    ended: bool = False
    error: str | None = None


class Executor(Protocol):
    def run(self, tasks: Sequence[Task]) -> Generator[list[Task]]:
        """Carry them out. Several times a second, yield those that have started or ended since the last time."""


class Narrator:
    """Tells a watcher of one run as it goes, and then catches up on the next from its folder."""

    def __init__(self, tasks: Sequence[Task], watcher: StudyWatcher) -> None:
        self._watcher = watcher
        self._followers = {task: Follower(task.folder, watcher) for task in tasks}
        self._queue: dict[Task, None] = {}  # started, and not yet told to the end
        self._current: Task | None = None
        self._has_folder = False

    def tell(self, news: Sequence[Task]) -> None:
        self._queue |= dict.fromkeys(news)
        while self._queue:
            task = self._current or self._turn_to(max(self._queue, key=lambda each: each.ended))
            if not self._has_folder and (task.folder / "summary.json").exists():
                self._has_folder = True
                self._watcher.began(task.folder, 0 if task.scenario.app else task.scenario.training.rounds)
            if self._has_folder:
                self._followers[task].catch_up()
            if not task.ended:
                return
            del self._queue[task]
            self._current = None
            self._watcher.run_ended(task.error)

    def _turn_to(self, task: Task) -> Task:
        self._current, self._has_folder = task, False
        self._watcher.run_began(task.label, task.scenario.seed)
        return task
