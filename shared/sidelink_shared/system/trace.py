"""A link whose rate follows a measured trace."""

import functools
import statistics
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from sidelink_shared.config.data import TraceSource, trace_path
from sidelink_shared.data.traces import read_trace

_MEMORY_S = 3  # a device believes the median of its link's last few seconds
_FLOOR_BPS = 1.0  # what it believes of a silent link


class Trace:
    """A link's rate, second by second from the start of the run. It repeats when it ends."""

    def __init__(self, bps: NDArray[np.float64]) -> None:
        self._bps = bps
        self._bits = np.concatenate([[0], np.cumsum(bps)])
        self.mean_bps = float(bps.mean())
        self.first_bps = float(bps[np.flatnonzero(bps)[0]])

    def sending_s(self, bits: float, at_s: float) -> float:
        second, part = divmod(at_s % len(self._bps), 1)
        start = self._bits[int(second)] + part * self._bps[int(second)]
        laps, end = divmod(start + bits, self._bits[-1])
        if end == 0:
            laps, end = laps - 1, self._bits[-1]
        last = int(np.searchsorted(self._bits, end)) - 1
        return float(laps * len(self._bps) + last + (end - self._bits[last]) / self._bps[last] - second - part)

    def recent_bps(self, at_s: float) -> float:
        past = self._bps.take(range(max(0, int(at_s) - _MEMORY_S), int(at_s)), mode="wrap")
        return max(_FLOOR_BPS, statistics.median(past.tolist())) if past.size else self.first_bps


@functools.cache
def load_trace(source: TraceSource, direction: Literal["uplink", "downlink"]) -> Trace:
    return Trace(read_trace(trace_path(source)))
