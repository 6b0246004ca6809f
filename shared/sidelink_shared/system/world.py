"""A device's true speeds as the world changes, and what it can know of them from the past.

Every draw depends only on the seed, the device and the round or the time, so methods that are compared meet one world.
"""

import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

from sidelink_shared import seeds
from sidelink_shared.config.fleet import DeviceSpec
from sidelink_shared.config.scenario import Scenario
from sidelink_shared.system import channel
from sidelink_shared.system.channel import Link, SteadyLink
from sidelink_shared.system.trace import load_trace

_MEMORY = 3  # a device believes the median of its last few steps


class Speeds(NamedTuple):
    flops_per_s: float
    uplink_bps: float


@dataclass(slots=True)
class Conditions:
    """What one device meets in one round. The factors multiply its usual speeds, now and in the round before."""

    usual_flops_per_s: float
    uplink: Link
    cpu_factor: float = 1.0
    uplink_factor: float = 1.0
    past_factors: tuple[float, float] = (1.0, 1.0)
    jitter: Callable[[int], list[float]] | None = None  # for that many steps, the factor on each one's time

    @classmethod
    def steady(cls, flops_per_s: float, uplink_bps: float) -> Conditions:
        return cls(flops_per_s, SteadyLink(uplink_bps))

    def flops_per_s(self, steps: int) -> list[float]:
        """The true speed in each step."""
        speed = self.usual_flops_per_s * self.cpu_factor
        return [speed / factor for factor in self.jitter(steps)] if self.jitter else [speed] * steps

    def sending_s(self, bits: float, at_s: float) -> float:
        return self.uplink.sending_s(bits / self.uplink_factor, at_s)

    def believed(self, speeds: Sequence[float], step: int, at_s: float) -> Speeds:
        """From the steps before `step` only, whose true speeds `speeds` begins with."""
        past_cpu, past_uplink = self.past_factors
        seen = [*[self.usual_flops_per_s * past_cpu] * (_MEMORY - step), *speeds[max(0, step - _MEMORY) : step]]
        factor = self.uplink_factor if step > _MEMORY // 2 else past_uplink
        return Speeds(statistics.median_low(seen), self.uplink.recent_bps(at_s) * factor)


class DeviceWorld:
    """The scenario's world, as one device meets it."""

    def __init__(self, scenario: Scenario, spec: DeviceSpec) -> None:
        self._scenario, self.spec = scenario, spec
        self._modelled = scenario.runtime.clock != "host"
        changes = [change for change in scenario.world.changes if change.device in (spec.name, spec.group)]
        self._changes = sorted(changes, key=lambda change: change.round)
        self._uplinks: dict[int, Link] = {}

    @cached_property
    def downlink(self) -> Link:
        if self.spec.downlink_trace and self._modelled:
            return load_trace(self.spec.downlink_trace, "downlink")
        return SteadyLink(channel.downlink_bps(self._scenario.radio, self.spec))

    def uplink(self, invited: int) -> Link:
        """When that many devices divide the band."""
        scenario, spec = self._scenario, self.spec
        if spec.uplink_trace and self._modelled:
            return load_trace(spec.uplink_trace, "uplink")
        if invited not in self._uplinks:
            bps, band_hz = channel.uplink_bps(scenario.radio, spec, invited), scenario.radio.bandwidth_hz / invited
            self._uplinks[invited] = channel.radio_link(scenario, bps, band_hz, spec.index)
        return self._uplinks[invited]

    def absent(self, round_: int) -> bool:
        dropout = self._scenario.world.dropout
        return (
            bool(dropout) and seeds.stream(self._scenario.seed, "dropout", self.spec.index, round_).random() < dropout
        )

    def conditions(self, round_: int, invited: int, turn: int = 0) -> Conditions:
        """`turn` counts the device's earlier invitations in the same round, which asynchronous training can give."""
        conditions = Conditions(self.spec.flops_per_s, self.uplink(invited))
        if self._changes:
            conditions.cpu_factor, conditions.uplink_factor = self._factors(round_)
            conditions.past_factors = self._factors(round_ - 1)
        if self._scenario.world.cpu_jitter and round_ > 0:
            conditions.jitter = partial(self._jitter, round_, turn)
        return conditions

    def _factors(self, round_: int) -> tuple[float, float]:
        past = [change for change in self._changes if change.round <= round_]
        return (past[-1].cpu_factor, past[-1].uplink_factor) if past else (1.0, 1.0)

    def _jitter(self, round_: int, turn: int, steps: int) -> list[float]:
        """Lognormal, with a mean of 1."""
        sigma = self._scenario.world.cpu_jitter
        rng = seeds.for_turn(self._scenario.seed, "jitter", self.spec.index, round_, turn)
        return rng.lognormal(-(sigma**2) / 2, sigma, steps).tolist()
