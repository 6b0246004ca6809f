"""The samples that a device owns and borrows, and the limits on where they may go."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from sidelink_shared.config.fleet import DeviceSpec
from sidelink_shared.data import lending
from sidelink_shared.data.privacy import private_mask
from sidelink_shared.data.samples import Indices, Samples
from sidelink_shared.transport.orders import Loan, Rows


class Refusal(Exception):
    """An order that the device will not, or cannot, carry out."""


@dataclass(frozen=True)
class Borrowed:
    samples: Samples
    edge_allowed: bool
    label_counts_allowed: bool


class Shard:
    def __init__(self, spec: DeviceSpec, own: Samples) -> None:
        self.spec, self.own = spec, own
        self.borrowed: dict[str, Borrowed] = {}
        self._private = private_mask(spec, own)
        self._lent: NDArray[np.bool_] | None = None

    @property
    def may_tell_label_counts(self) -> bool:
        """Its counts would give away a lender's too."""
        return self.spec.shares_label_counts and all(part.label_counts_allowed for part in self.borrowed.values())

    def choose(self, loan: Loan, taken: Rows, rng: np.random.Generator) -> Indices:
        """The positions in `own` to send for a loan. Only the device's own, non-private, unlent samples qualify."""
        if self.spec.lends_to is not None and loan.borrower not in self.spec.lends_to:
            raise Refusal(f"it does not lend to {loan.borrower}")
        if loan.by_label is not None and not self.spec.shares_label_counts:
            raise Refusal("it does not lend by label, which would reveal its label counts")
        free = ~self._private & ~np.isin(self.own.rows, taken)
        if loan.rows is not None:
            positions = _positions(self.own, loan.rows)
            if not free[positions].all():
                raise Refusal("the order names samples that are private or already lent")
            return positions
        if loan.by_label is not None and sum(loan.by_label) != loan.samples:
            raise Refusal("the order's label counts do not add up to its samples")
        try:
            positions = np.sort(lending.choose(self.own, free, loan.samples, loan.by_label, rng))
        except ValueError:
            raise Refusal(f"it has too few samples that may leave it for a loan of {loan.samples}") from None
        return positions[np.argsort(self.own.labels[positions], kind="stable")] if loan.by_label else positions

    def settle(self, lent: Rows, borrowed: dict[str, Rows], arrived: list[tuple[str, Borrowed]]) -> None:
        """Follow the ledger. Borrowed samples that it no longer lists are deleted."""
        offered: dict[str, list[Borrowed]] = {}
        for owner, part in [*self.borrowed.items(), *arrived]:
            offered.setdefault(owner, []).append(part)
        kept = {}
        for owner, rows in sorted(borrowed.items()):
            if owner not in offered:
                raise Refusal(f"it holds no samples from {owner}")
            samples = Samples.join([part.samples for part in offered[owner]])
            if not np.array_equal(samples.rows, rows):
                samples = samples[_positions(samples, rows)]
            kept[owner] = replace(offered[owner][-1], samples=samples)
        self.borrowed, self._lent = kept, np.isin(self.own.rows, lent) if lent else None

    def held(self, with_edge: bool) -> tuple[Samples, Indices]:
        """What the device trains on, and the positions in it of the samples that may reach the edge."""
        here = slice(None) if self._lent is None else ~self._lent
        samples = Samples.join([self.own[here], *(part.samples for part in self.borrowed.values())])
        if not (with_edge and self.spec.uses_edge):
            return samples, np.empty(0, np.int64)
        allowed = [np.full(len(part.samples), part.edge_allowed) for part in self.borrowed.values()]
        return samples, np.flatnonzero(np.concatenate([~self._private[here], *allowed]))


def _positions(samples: Samples, rows: Rows) -> Indices:
    order = np.argsort(samples.rows, kind="stable")
    found = np.searchsorted(samples.rows, rows, sorter=order)
    if len(set(rows)) != len(rows) or (found == len(order)).any() or (samples.rows[order[found]] != rows).any():
        raise Refusal("the order names samples that it does not hold")
    return order[found]
