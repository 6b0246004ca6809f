"""Following a run as it goes, by reading what it adds to its folder."""

import csv
import itertools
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
    """The rows that a CSV file gains. A resumed run may cut it back, or write it again with more columns."""

    def __init__(self, path: Path) -> None:
        self._path = path
        old = path.read_bytes() if path.exists() else b""
        self._header, self._seen_bytes = old[: old.find(b"\n") + 1], old.rfind(b"\n") + 1
        self._seen_rows = max(0, old.count(b"\n") - 1)

    def new_rows(self) -> list[Row]:
        try:
            file = self._path.open("rb")
        except FileNotFoundError:
            return []
        with file:
            header = file.readline()
            if header and header == self._header and file.seek(self._seen_bytes - 1) and file.read(1) == b"\n":
                start = self._seen_bytes
            else:
                file.seek(len(header))
                self._seen_rows = sum(1 for _ in itertools.islice(file, self._seen_rows))
                start = file.tell()
            data = file.read()
        if not header.endswith(b"\n"):
            return []
        whole = data[: data.rfind(b"\n") + 1]
        self._header, self._seen_bytes = header, start + len(whole)
        self._seen_rows += whole.count(b"\n")
        return [parse_row(row) for row in csv.DictReader((header + whole).decode().splitlines())] if whole else []


class Follower:
    def __init__(self, folder: Path, watcher: Watcher) -> None:
        self._tails = ((Tail(folder / "events.csv"), watcher.event), (Tail(folder / "rounds.csv"), watcher.round_ended))

    def catch_up(self) -> None:
        for tail, tell in self._tails:
            for row in tail.new_rows():
                tell(row)
