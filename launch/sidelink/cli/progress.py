"""A run's progress on stderr: a live bar on a terminal, and a few plain lines elsewhere."""

import shlex
import sys
from pathlib import Path
from types import TracebackType
from typing import Any, Self

lazy from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from sidelink.cli.common import console
from sidelink.following import Watcher
from sidelink.results import Row

_PLAIN_LINES = 10
_EVENTS_SHOWN = 20


class RunProgress(Watcher):
    def __init__(self, resume_command: str = "sidelink resume") -> None:
        self._resume_command, self._bar = resume_command, _new_bar() if sys.stderr.isatty() else None
        self._rounds = self._events = 0
        self._folder: Path | None = None

    def __enter__(self) -> Self:
        if self._bar:
            self._bar.start()
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        if self._bar:
            self._bar.stop()
        if isinstance(error, KeyboardInterrupt) and self._folder:
            self._say(f"Interrupted. To finish: {self._resume_command} {shlex.quote(str(self._folder))}")

    def began(self, folder: Path, rounds: int) -> None:
        self._folder, self._rounds = folder, rounds
        self._update(total=rounds, description="starting processes and planning")

    def round_ended(self, row: Row) -> None:
        news = f"{row['modelled_s']:.3g} s modelled, {row['measured_s']:.3g} s measured"
        if row["accuracy"] is not None:
            news = f"accuracy {row['accuracy']:.4f}, {news}"
        self._update(completed=row["round"], description=news)
        if not self._bar and row["round"] % max(1, self._rounds // _PLAIN_LINES) == 0:
            self._say(f"round {row['round']}/{self._rounds}: {news}")

    def event(self, row: Row) -> None:
        self._events += 1
        if self._events <= _EVENTS_SHOWN:
            self._say(": ".join(filter(None, (f"round {row['round']}", row["device"], row["detail"]))))
        elif self._events == _EVENTS_SHOWN + 1:
            self._say("Further events are in events.csv.")

    def _say(self, text: str) -> None:
        if self._bar:
            self._bar.console.print(text, soft_wrap=True)
        else:
            print(text, file=sys.stderr)

    def _update(self, **fields: Any) -> None:
        if self._bar:
            self._bar.update(self._bar.task_ids[0], **fields)


def _new_bar() -> Progress:
    text = TextColumn("{task.description}", markup=False)
    columns = (TextColumn("round"), MofNCompleteColumn(), BarColumn(), TimeElapsedColumn(), text)
    bar = Progress(*columns, console=console(stderr=True), transient=True, refresh_per_second=4, redirect_stdout=False)
    bar.add_task("starting", total=None)
    return bar
