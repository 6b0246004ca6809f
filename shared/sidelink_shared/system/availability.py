"""When a device is online."""

import bisect
import itertools
import math
from collections.abc import Iterable, Iterator
from pathlib import Path

from sidelink_shared import seeds
from sidelink_shared.config.fleet import DeviceSpec
from sidelink_shared.config.scenario import Spells
from sidelink_shared.data.intervals import read_intervals


class Availability:
    """A device starts offline, and changes state at each of a rising series of times. The first may be 0."""

    def __init__(self, seed: int, spec: DeviceSpec) -> None:
        given = spec.availability
        if isinstance(given, Spells):
            self._coming = _spells(given, seed, spec.index)
        else:
            intervals = read_intervals(given, spec.name) if isinstance(given, Path) else given
            self._coming = itertools.chain([0.0] if intervals is None else _merged(intervals), [math.inf])
        self._changes_s = [next(self._coming)]

    def spell(self, at_s: float) -> tuple[bool, float, float]:
        """Whether it is online at that time, since when, and until when."""
        while self._changes_s[-1] <= at_s:
            self._changes_s.append(next(self._coming))
        passed = bisect.bisect_right(self._changes_s, at_s)
        return passed % 2 == 1, self._changes_s[passed - 1] if passed else 0.0, self._changes_s[passed]


def _spells(means: Spells, seed: int, device: int) -> Iterator[float]:
    """Exponential spells, from a first state that is drawn as any later moment's would be."""
    rng = seeds.stream(seed, "availability", device)
    online = rng.random() < means.online_s / (means.online_s + means.offline_s)
    at_s = 0.0 if online else rng.exponential(means.offline_s)
    for mean_s in itertools.cycle((means.online_s, means.offline_s)):
        yield at_s
        at_s += rng.exponential(mean_s)


def _merged(intervals: Iterable[tuple[float, float]]) -> list[float]:
    changes_s: list[float] = []
    for start_s, end_s in sorted(intervals):
        if changes_s and start_s <= changes_s[-1]:
            changes_s[-1] = max(changes_s[-1], end_s)
        else:
            changes_s += [start_s, end_s]
    return changes_s
