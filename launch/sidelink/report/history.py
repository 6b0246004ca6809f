"""A run's rounds, as arrays."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from sidelink.results import Run
from sidelink_shared.errors import InputError

Floats = NDArray[np.float64]

_MOST_POINTS = 500  # on a curve


@dataclass(frozen=True)
class History:
    """Columns of rounds.csv, from round 0 to the last that the summary counts. An empty cell is NaN."""

    modelled_s: Floats
    measured_s: Floats
    transfer_s: Floats
    accuracy: Floats
    loss: Floats
    train_loss: Floats  # of the weights that the round ended with; for a user's own app, as it reported it

    @classmethod
    def of(cls, run: Run) -> Self:
        rows = run.rounds[: run.summary["rounds_done"] + 1]
        try:
            columns = {name: np.array([row[name] for row in rows], float) for name in cls.__dataclass_fields__}
        except KeyError as error:
            raise InputError(f"{run.folder / 'rounds.csv'}: not as the run wrote it: no column {error}") from None
        if rows and not run.summary.get("compute_is_estimate"):  # devices report the loss of the weights sent to them
            columns["train_loss"] = np.append(columns["train_loss"][1:], np.nan)
        return cls(**columns)

    def __len__(self) -> int:
        return len(self.modelled_s)

    @property
    def ended_s(self) -> Floats:
        """The modelled time at which each round ended."""
        return self.modelled_s.cumsum()

    def time_to_s(self, accuracy: float) -> float | None:
        """The modelled time at the end of the first round that scored at least this."""
        reached = np.flatnonzero(self.accuracy >= accuracy)
        return float(self.ended_s[reached[0]]) if len(reached) else None


def points(values: Floats) -> NDArray[np.int64]:
    """Where to draw a curve: where it has values, thinned evenly, with both ends kept."""
    known = np.flatnonzero(np.isfinite(values))
    return known[evenly(len(known), _MOST_POINTS)]


def evenly(total: int, most: int) -> NDArray[np.int64]:
    """At most `most` of the first `total` positions, evenly spaced."""
    return np.linspace(0, total - 1, min(total, most)).round().astype(np.int64)
