"""Samples as they are stored and sent, and the shape that they all share."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

Indices = NDArray[np.int64]

PIXEL_MAX = 255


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

    def __getitem__(self, which: slice | NDArray[Any]) -> "Samples":
        digests = None if self.digests is None else self.digests[which]
        return Samples(self.x[which], self.labels[which], self.rows[which], digests)

    @property
    def nbytes(self) -> int:
        return self.x.nbytes + self.labels.nbytes + self.rows.nbytes

    @classmethod
    def join(cls, parts: list[Self]) -> "Samples":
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
    label_column: str = "label"
    columns: tuple[str, ...] = ()  # a CSV's feature columns, in lower case
    # For standardised data, a stored feature is (value in the user's file - centre) / spread.
    centres: tuple[float, ...] = ()
    spreads: tuple[float, ...] = ()

    @property
    def labels(self) -> int:
        return len(self.label_names)
