"""Flower's strategies wait for their minimum of nodes for ever, counting them once a second. This notices."""

from sidelink_shared.system import clock

_GAP_S = 0.1  # counts that are closer than this are one poll
_POLLS = 4  # fewer may be a count before and after some long work


class NodePolls:
    def __init__(self, patience_s: float) -> None:
        self._patience_s = patience_s
        self._times: list[float] = []

    def in_vain(self) -> bool:
        """Note that the nodes were counted, and say whether that has gone on too long."""
        now, times = clock.now(), self._times
        if not times or now - times[-1] >= _GAP_S:
            times.append(now)
        return len(times) >= _POLLS and now - times[0] > self._patience_s
