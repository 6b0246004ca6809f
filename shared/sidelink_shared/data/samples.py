"""Samples as they are stored and sent, and the shape that they all share."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

Indices = NDArray[np.int64]

PIXEL_MAX = 255
# A squared loss is stable at learning rates below 2 / |x|^2, so rows up to 10 long can't diverge at the default 0.01.
LONGEST_ROW = 10.0


@dataclass(frozen=True)
class Samples:
    """Features in their stored type (uint8 or float32), labels from 0, and each sample's row in its data set."""

    x: NDArray[Any]
    labels: Indices
    rows: Indices
    # Of the samples as their file gave them, where x no longer shows that. They decide privacy, and are never sent.
    digests: NDArray[np.uint32] | None = None

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, which: slice | NDArray[Any]) -> Samples:
        digests = None if self.digests is None else self.digests[which]
        return Samples(self.x[which], self.labels[which], self.rows[which], digests)

    @property
    def nbytes(self) -> int:
        return self.x.nbytes + self.labels.nbytes + self.rows.nbytes

    @classmethod
    def join(cls, parts: list[Self]) -> Samples:
        """For training: the parts may have several owners, so their digests are not kept."""
        if len(parts) == 1:
            return parts[0]
        return cls(*(np.concatenate([getattr(part, field) for part in parts]) for field in ("x", "labels", "rows")))


@dataclass(frozen=True)
class Shape:
    """What every sample of a data set looks like."""

    features: tuple[int, ...]
    dtype: str  # "uint8" for pixels, which models divide by 255; otherwise "float32"
    label_names: tuple[str, ...]  # as the user's file spells them, by label number
    label_column: str | int = "label"
    columns: tuple[str, ...] = ()  # a table's feature columns, in lower case
    # For standardised data, a stored feature is (value in the user's file - centre) / spread.
    centres: tuple[float, ...] = ()
    spreads: tuple[float, ...] = ()
    longest_row: float | None = LONGEST_ROW  # to which a longer standardised row is shortened
    header: bool = True
    # Each column of text has a 0/1 feature for each of its categories. Those follow the columns of numbers.
    categories: tuple[tuple[str, tuple[str, ...]], ...] = ()
    fills: tuple[float, ...] = ()  # for each column, what stands in for a missing number

    @property
    def labels(self) -> int:
        return len(self.label_names)
