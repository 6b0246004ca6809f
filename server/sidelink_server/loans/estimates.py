"""What the coordinator believes of a device's speeds, from the rounds that it has reported.

A belief is a slowness: the time that some work takes, over what the device's profile says. It changes only when the
readings differ from it by far more than their noise explains, so that a noisy but unchanging world is never replanned.
"""

import itertools
import math
import statistics

from pydantic import BaseModel, Field

from sidelink_shared.config.scenario import Scenario

_MEMORY = 30  # readings
_THRESHOLD = 4.5  # standard errors
_MOST_EVIDENCE = 3.0  # standard deviations from one reading, so that it takes three to change a belief
_LEAST_SHIFT = math.log(1.02)
_ENOUGH_FOR_SPREAD = 8
_MEDIAN_STEP = 0.954  # the median size of the difference of two standard normal draws
_HOST_NOISE, _LINK_NOISE = 0.1, 1.0  # the standard deviation of a reading's logarithm, assumed


class Gauge(BaseModel):
    slowness: float = 1.0
    logs: list[float] = []  # of the readings since the belief last changed, less their bias

    def read(self, slowness: float, noise: float, bias: float = 0.0) -> None:
        """`noise` is the least standard deviation of a reading's logarithm, and `bias` its mean if nothing changes."""
        believed = math.log(self.slowness)
        if not noise and abs(math.log(slowness) - believed) < _LEAST_SHIFT:
            return
        self.logs = logs = [*self.logs, math.log(slowness) - bias][-_MEMORY:]
        if len(logs) >= _ENOUGH_FOR_SPREAD:
            noise = max(noise, statistics.median(abs(a - b) for a, b in itertools.pairwise(logs)) / _MEDIAN_STEP)
        if count := _changed_readings([value - believed for value in reversed(logs)], noise):
            self.slowness, self.logs = math.exp(statistics.median(logs[-count:])), logs[-count:]


def _changed_readings(shifts: list[float], noise: float) -> int:
    """How many of the latest shifts, given newest first, show a change; 0 if the evidence is too weak."""
    if not noise:
        return 1
    sums = itertools.accumulate(max(-_MOST_EVIDENCE, min(_MOST_EVIDENCE, shift / noise)) for shift in shifts)
    score, count = max((abs(total) / math.sqrt(count), count) for count, total in enumerate(sums, 1))
    return count if score > _THRESHOLD and abs(statistics.median(shifts[:count])) >= _LEAST_SHIFT else 0


class Estimate(BaseModel):
    cpu: Gauge = Field(default_factory=Gauge)
    uplink: Gauge = Field(default_factory=Gauge)
    planned: tuple[float, float] = (1.0, 1.0)  # the two slownesses when a plan was last weighed


def cpu_noise(scenario: Scenario, steps: int) -> float:
    """Of the mean of that many lognormal step times, taken as lognormal itself (Fenton 1960)."""
    if scenario.runtime.clock == "host":
        return _HOST_NOISE
    return math.sqrt(math.log1p(math.expm1(scenario.world.cpu_jitter**2) / steps))


def uplink_noise(scenario: Scenario, traced: bool) -> float:
    return _LINK_NOISE if traced or scenario.world.fading != "none" else 0.0
