"""Following a run as it goes, by reading what it adds to its folder."""

import csv
from pathlib import Path

from sidelink.results import Row, parse_row


class Watcher:
    """Subclass this to hear about a run while it goes."""

    def began(self, folder: Path, rounds: int) -> None:
        """The run has its folder, and will hold this many rounds after round 0."""

    def round_ended(self, row: Row) -> None:
        """A new row of rounds.csv."""

    def event(self, row: Row) -> None:
        """A new row of events.csv."""


class Tail:
    """The rows that a CSV file gains. If a resumed run cuts it back, reading goes on from its new end."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._seen = path.stat().st_size if path.exists() else 0

    def new_rows(self) -> list[Row]:
        if not self._path.exists():
            return []
        with self._path.open("rb") as file:
            header = file.readline()
            file.seek(max(len(header), min(self._seen, self._path.stat().st_size)) - 1)
            file.readline()  # to the start of a row
            start, data = file.tell(), file.read()
        whole = data[: data.rfind(b"\n") + 1]
        self._seen = start + len(whole)
        return [parse_row(row) for row in csv.DictReader((header + whole).decode().splitlines())]


class Follower:
    def __init__(self, folder: Path, watcher: Watcher) -> None:
        self._tails = ((Tail(folder / "events.csv"), watcher.event), (Tail(folder / "rounds.csv"), watcher.round_ended))

    def catch_up(self) -> None:
        for tail, tell in self._tails:
            for row in tail.new_rows():
                tell(row)
