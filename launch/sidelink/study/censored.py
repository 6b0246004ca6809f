"""Medians and paired ratios of costs, when a run that missed the target gives only a lower bound on its own."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

_CONFIDENCE = 0.95


@dataclass(frozen=True)
class Bounds:
    """A figure lies between these. `high` is infinite for a miss, and `low` too if it could never have arrived."""

    low: float
    high: float

    @property
    def exact(self) -> float | None:
        return self.low if self.low == self.high < math.inf else None


@dataclass(frozen=True)
class Gain:
    """The first row's cost over this row's, seed by seed."""

    median: Bounds
    interval: Bounds  # holds the true median with a probability of `confidence` or more
    confidence: float
    pairs: int


def median(costs: Sequence[Bounds]) -> Bounds:
    """A miss ranks last. If the median falls on a miss, it is bounded by what the runs had spent when they ended."""
    high = statistics.median(cost.high for cost in costs)
    return Bounds(high if high < math.inf else statistics.median(cost.low for cost in costs), high)


def gain(pairs: Sequence[tuple[Bounds, Bounds]]) -> Gain:
    """The median of the ratios, with the sign test's interval, which assumes nothing about their distribution.

    The interval reaches from the k-th lowest of n ratios to the k-th highest, and its confidence is
    1 - 2 P(Binomial(n, 1/2) < k). k is the largest that gives 95%, or 1 with fewer than six pairs, where none does.
    A ratio with a miss in it enters each end at the value that widens the interval.
    """
    ratios = [_ratio(first, other) for first, other in pairs]
    lows, highs = sorted(ratio.low for ratio in ratios), sorted(ratio.high for ratio in ratios)
    rank, confidence = _interval_rank(len(ratios))
    middle = Bounds(statistics.median(lows), statistics.median(highs))
    return Gain(middle, Bounds(lows[rank - 1], highs[-rank]), confidence, len(ratios))


def _ratio(first: Bounds, other: Bounds) -> Bounds:
    if first.exact is not None and first == other:  # both may be zero
        return Bounds(1.0, 1.0)
    return Bounds(_quotient(first.low, other.high, 0.0), _quotient(first.high, other.low, math.inf))


def _quotient(top: float, bottom: float, undefined: float) -> float:
    if top == bottom and top in (0, math.inf):
        return undefined
    return top / bottom if bottom else math.inf


def _interval_rank(pairs: int) -> tuple[int, float]:
    rank, outside, outcomes = 1, 2, 2**pairs
    while 1 - (more := outside + 2 * math.comb(pairs, rank)) / outcomes >= _CONFIDENCE:
        rank, outside = rank + 1, more
    return rank, 1 - outside / outcomes
