"""Who trains on each lent sample. The owner keeps its copy, so ending a loan costs nothing and loses nothing."""

from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

from sidelink_server.planning.plan import Move
from sidelink_shared.transport.orders import Rows

_UNLABELLED = -1


@dataclass
class Entry:
    """The samples that one device has lent to one other."""

    owner: str
    borrower: str
    rows: Rows = field(default_factory=list)
    labels: list[int] = field(default_factory=list)  # of each row, where the loan was made by label


class Ledger:
    def __init__(self, labels: int, entries: Iterable[Entry] = ()) -> None:
        self._labels = labels
        self.entries = {(entry.owner, entry.borrower): entry for entry in entries}

    def moves(self) -> tuple[Move, ...]:
        return tuple(Move(*pair, len(entry.rows), self._by_label(entry)) for pair, entry in self.entries.items())

    def lent(self) -> dict[str, Rows]:
        by_owner: dict[str, Rows] = {}
        for entry in self.entries.values():
            by_owner.setdefault(entry.owner, []).extend(entry.rows)
        return by_owner

    def borrowed(self) -> dict[str, dict[str, Rows]]:
        by_borrower: dict[str, dict[str, Rows]] = {}
        for entry in self.entries.values():
            by_borrower.setdefault(entry.borrower, {})[entry.owner] = entry.rows
        return by_borrower

    def end_loans_of(self, devices: Collection[str]) -> None:
        """Owners take back what they lent these devices, and what these devices lent leaves with them."""
        self.entries = {p: e for p, e in self.entries.items() if e.owner not in devices and e.borrower not in devices}

    def cut_to(self, moves: Iterable[Move]) -> list[Move]:
        """Keep as much of each loan as the moves want, end the rest, and return what is still to be sent."""
        old, self.entries, missing = self.entries, {}, []
        for move in moves:
            entry = old.get((move.sender, move.receiver)) or Entry(move.sender, move.receiver)
            wanted = Counter(dict(enumerate(move.by_label)) if move.by_label else {_UNLABELLED: move.samples})
            kept = Entry(move.sender, move.receiver)
            for row, label in zip(entry.rows, entry.labels, strict=True):
                if wanted[kind := label if move.by_label else _UNLABELLED] > 0:
                    wanted[kind] -= 1
                    kept.rows.append(row)
                    kept.labels.append(label)
            if kept.rows:
                self.entries[move.sender, move.receiver] = kept
            if wanted.total():
                by_label = move.by_label and tuple(wanted[label] for label in range(self._labels))
                missing.append(Move(move.sender, move.receiver, wanted.total(), by_label))
        return missing

    def enter(self, move: Move, rows: Rows) -> None:
        """Record a delivery that the borrower has confirmed to its owner."""
        old = self.entries.get((move.sender, move.receiver)) or Entry(move.sender, move.receiver)
        counts = enumerate(move.by_label) if move.by_label else [(_UNLABELLED, len(rows))]
        labels = [label for label, count in counts for _ in range(count)]
        self.entries[move.sender, move.receiver] = Entry(old.owner, old.borrower, old.rows + rows, old.labels + labels)

    def _by_label(self, entry: Entry) -> tuple[int, ...] | None:
        counts = Counter(entry.labels)
        return None if counts[_UNLABELLED] else tuple(counts[label] for label in range(self._labels))
