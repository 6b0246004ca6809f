"""A link whose rate follows a measured trace."""

import functools
import itertools
import statistics
from bisect import bisect_left, bisect_right

import numpy as np
from numpy.typing import NDArray

from sidelink_shared.config.data import TraceSource, trace_path
from sidelink_shared.data.file_cache import cached
from sidelink_shared.data.trace_logs import Direction
from sidelink_shared.data.traces import read_trace

_MEMORY_S = 3  # a device believes the median of its link's last few seconds
_FLOOR_BPS = 1.0  # what it believes of a silent link
_GLANCE_S = 0.25  # a rate that lasts less, such as one packet's, says little about the link


class Trace:
    """A link's rates from the start of the run, by default for a second each. It repeats when it ends."""

    def __init__(self, bps: NDArray[np.float64], durations_s: NDArray[np.float64] | None = None) -> None:
        durations_s = np.ones(len(bps)) if durations_s is None else durations_s
        # Memory views are as compact as arrays, and far quicker for one element at a time.
        self._bps = np.array(bps, np.float64).data
        self._starts_s = np.concatenate([[0], np.cumsum(durations_s)]).data
        self._bits = np.concatenate([[0], np.cumsum(bps * durations_s)]).data  # sent by each start
        self.period_s = float(self._starts_s[-1])
        self.mean_bps = self._bits[-1] / self.period_s
        first = int(np.flatnonzero(bps)[0])
        glimpsed = self._sent_bits(self._starts_s[first] + _GLANCE_S) / _GLANCE_S
        self.first_bps = float(bps[first] if durations_s[first] >= _GLANCE_S else glimpsed)
        self.nbytes = 3 * self._bits.nbytes

    def __reduce__(self) -> tuple[type[Trace], tuple[NDArray[np.float64], NDArray[np.float64]]]:
        return Trace, (np.asarray(self._bps), np.diff(np.asarray(self._starts_s)))

    def sending_s(self, bits: float, at_s: float) -> float:
        if bits <= 0:
            return 0.0
        at_s %= self.period_s
        laps, end = divmod(self._sent_bits(at_s) + bits, self._bits[-1])
        if end == 0:
            laps, end = laps - 1, self._bits[-1]
        last = bisect_left(self._bits, end) - 1
        return max(0.0, laps * self.period_s + self._starts_s[last] + (end - self._bits[last]) / self._bps[last] - at_s)

    def recent_bps(self, at_s: float) -> float:
        sent = [self._sent_bits(second) for second in range(max(0, int(at_s) - _MEMORY_S), int(at_s) + 1)]
        past = [after - before for before, after in itertools.pairwise(sent)]
        return max(_FLOOR_BPS, statistics.median(past)) if past else self.first_bps

    def _sent_bits(self, by_s: float) -> float:
        laps, by_s = divmod(by_s, self.period_s)
        row = bisect_right(self._starts_s, by_s) - 1
        return laps * self._bits[-1] + self._bits[row] + (by_s - self._starts_s[row]) * self._bps[row]


@functools.cache
def load_trace(source: TraceSource, direction: Direction) -> Trace:
    """A run keeps the trace that it began with. After `cache_clear`, a file is read again only if it has changed."""
    return cached([trace_path(source)], (source, direction), lambda: Trace(*read_trace(source, direction)), _size_bytes)


def _size_bytes(trace: Trace) -> int:
    return trace.nbytes
