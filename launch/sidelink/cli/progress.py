"""A run's progress on stderr: a live bar on a terminal, and a few plain lines elsewhere."""

import shlex
from pathlib import Path
from types import TracebackType
from typing import Self

from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from sidelink.cli.common import console
from sidelink.following import Watcher
from sidelink.results import Row

_PLAIN_LINES = 10
_EVENTS_SHOWN = 20


class RunProgress(Watcher):
    def __init__(self, resume_command: str = "sidelink resume") -> None:
        self._console, self._resume_command = console(stderr=True), resume_command
        text = TextColumn("{task.description}", markup=False)
        columns = (TextColumn("round"), MofNCompleteColumn(), BarColumn(), TimeElapsedColumn(), text)
        self._bar = Progress(
            *columns, console=self._console, transient=True, refresh_per_second=4, redirect_stdout=False
        )
        self._task = self._bar.add_task("starting", total=None)
        self._rounds = self._events = 0
        self._folder: Path | None = None

    def __enter__(self) -> Self:
        if self._console.is_terminal:
            self._bar.start()
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        if self._console.is_terminal:
            self._bar.stop()
        if isinstance(error, KeyboardInterrupt) and self._folder:
            self._say(f"Interrupted. To finish: {self._resume_command} {shlex.quote(str(self._folder))}")

    def began(self, folder: Path, rounds: int) -> None:
        self._folder, self._rounds = folder, rounds
        self._bar.update(self._task, total=rounds, description="starting processes and planning")

    def round_ended(self, row: Row) -> None:
        news = f"{row['modelled_s']:.3g} s modelled, {row['measured_s']:.3g} s measured"
        if row["accuracy"] is not None:
            news = f"accuracy {row['accuracy']:.4f}, {news}"
        self._bar.update(self._task, completed=row["round"], description=news)
        if not self._console.is_terminal and row["round"] % max(1, self._rounds // _PLAIN_LINES) == 0:
            self._say(f"round {row['round']}/{self._rounds}: {news}")

    def event(self, row: Row) -> None:
        self._events += 1
        if self._events <= _EVENTS_SHOWN:
            self._say(": ".join(filter(None, (f"round {row['round']}", row["device"], row["detail"]))))
        elif self._events == _EVENTS_SHOWN + 1:
            self._say("Further events are in events.csv.")

    def _say(self, text: str) -> None:
        self._console.print(text, soft_wrap=True)
