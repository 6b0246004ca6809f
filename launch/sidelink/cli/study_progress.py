"""A study's progress on stderr: a line for each run, under a live bar on a terminal."""

from pathlib import Path
from typing import Self

from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn

from sidelink.cli.common import console
from sidelink.report import text
from sidelink.results import Row
from sidelink.study.runner import StudyWatcher

_PACE_MEMORY_S = 600  # the time left is judged from this much of the past


class StudyProgress(StudyWatcher):
    def __init__(self) -> None:
        self._console = console(stderr=True)
        self._bar = Progress(
            BarColumn(),
            TimeRemainingColumn(),
            TextColumn("{task.description}", markup=False),
            console=self._console,
            transient=True,
            refresh_per_second=2,
            speed_estimate_period=_PACE_MEMORY_S,
            disable=not self._console.is_terminal,
        )
        self._task = self._bar.add_task("starting", total=None)
        self._runs = self._done = self._rounds = 0
        self._current = ""

    def __enter__(self) -> Self:
        self._bar.start()
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if not self._bar.disable:
            self._bar.stop()
        if isinstance(error, KeyboardInterrupt) and self._runs:
            self._console.print(f"Interrupted after {self._done} of {self._runs} runs. Repeat the command to go on.")

    def checking(self, label: str) -> None:
        self._bar.update(self._task, description=f"checking {label}")

    def planned(self, folder: Path, runs: int, done: int) -> None:
        self._runs, self._done = runs, done
        self._bar.reset(self._task, total=runs, completed=done)
        skipped = f"; {done:,} already done" if done else ""
        self._console.print(f"{text.count(runs, 'run')} in {folder}{skipped}", soft_wrap=True)

    def waiting(self, reason: str) -> None:
        self._console.print(f"Waiting: {reason}", soft_wrap=True)

    def run_began(self, label: str, seed: int) -> None:
        self._current = f"[{self._done + 1}/{self._runs}] {label}, seed {seed}"
        self._bar.update(self._task, description=self._current)

    def began(self, folder: Path, rounds: int) -> None:
        self._rounds = rounds

    def round_ended(self, row: Row) -> None:
        self._bar.update(self._task, completed=self._done + row["round"] / (self._rounds + 1))

    def run_ended(self, error: str | None) -> None:
        self._done += 1
        self._bar.update(self._task, completed=self._done)
        self._console.print(f"{self._current}: {f'failed: {error}' if error else 'done'}", soft_wrap=True)
