"""A run's rounds, as arrays."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from sidelink.results import Run
from sidelink_shared.errors import InputError

Floats = NDArray[np.float64]

_MOST_POINTS = 500  # on a curve
_OPTIONAL = ("bytes", "wasted_j", "wasted_s", "samples_sent")  # runs of format 1 lack them


@dataclass(frozen=True)
class History:
    """Columns of rounds.csv, from round 0 to the last that the summary counts. An empty cell is NaN."""

    modelled_s: Floats
    measured_s: Floats
    transfer_s: Floats
    accuracy: Floats
    loss: Floats
    train_loss: Floats  # of the weights that the round ended with; for a user's own app, as it reported it
    energy_j: Floats
    bytes: Floats
    wasted_j: Floats
    wasted_s: Floats
    samples_sent: Floats

    @classmethod
    def of(cls, run: Run) -> Self:
        path, rounds = run.folder / "rounds.csv", run.summary["rounds_done"]
        rows = [dict.fromkeys(_OPTIONAL) | row for row in run.rounds[: rounds + 1]]
        try:
            columns = {name: np.array([row[name] for row in rows], float) for name in cls.__dataclass_fields__}
        except KeyError as error:
            raise InputError(f"{path}: not as the run wrote it: no column {error}") from None
        if run.summary["status"] == "complete" and len(rows) <= rounds:
            raise InputError(f"{path}: not as the run wrote it: {len(rows):,} of its {rounds + 1:,} rows are left")
        if rows and not run.summary.get("compute_is_estimate"):  # devices report the loss of the weights sent to them
            columns["train_loss"] = np.append(columns["train_loss"][1:], np.nan)
        return cls(**columns)

    def __len__(self) -> int:
        return len(self.modelled_s)

    @property
    def ended_s(self) -> Floats:
        """The modelled time at which each round ended."""
        return self.modelled_s.cumsum()

    def round_reaching(self, accuracy: float, hold: int) -> int | None:
        """The round that ends the first stretch of `hold` scored rounds in a row at this accuracy or above.

        Round 0 scores the untrained weights, and does not count.
        """
        scored = 1 + np.flatnonzero(np.isfinite(self.accuracy[1:]))
        hits = np.append(0, (self.accuracy[scored] >= accuracy).cumsum())
        firsts = np.flatnonzero(hits[hold:] - hits[:-hold] == hold)
        return int(scored[firsts[0] + hold - 1]) if len(firsts) else None

    def final_accuracy(self, hold: int) -> float | None:
        """The least of the last `hold` scores."""
        scores = self.accuracy[np.isfinite(self.accuracy)]
        return float(scores[-hold:].min()) if len(scores) else None


def points(values: Floats) -> NDArray[np.int64]:
    """Where to draw a curve: where it has values, thinned evenly, with both ends kept."""
    known = np.flatnonzero(np.isfinite(values))
    return known[evenly(len(known), _MOST_POINTS)]


def evenly(total: int, most: int) -> NDArray[np.int64]:
    """At most `most` of the first `total` positions, evenly spaced."""
    return np.linspace(0, total - 1, min(total, most)).round().astype(np.int64)
