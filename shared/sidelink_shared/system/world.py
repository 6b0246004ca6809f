"""A device's true speeds as the world changes, and what it can know of them from the past."""

import statistics

from sidelink_shared import seeds
from sidelink_shared.config.fleet import DeviceSpec
from sidelink_shared.config.scenario import Scenario
from sidelink_shared.offload.steps import Speeds
from sidelink_shared.system import channel
from sidelink_shared.system.trace import load_trace

MEMORY = 3  # a device believes the median of its last few steps, or of a trace's last few seconds
_FLOOR_BPS = 1.0  # what it believes of a silent link


class Conditions:
    """One device's round of `steps` steps. Step number `steps` is the upload that ends it."""

    def __init__(self, scenario: Scenario, spec: DeviceSpec, usual: Speeds, round_: int, steps: int) -> None:
        self._scenario, self._spec, self._usual, self._steps = scenario, spec, usual, steps
        self._trace = load_trace(spec.uplink_trace, "uplink") if spec.uplink_trace and self._emulated else None
        dropout = scenario.world.dropout
        self.absent = bool(dropout and seeds.stream(scenario.seed, "dropout", spec.index, round_).random() < dropout)
        past_flops, past_bps, self._past_factor = self._draw(round_ - 1)
        self._flops, self._bps, self._factor = self._draw(round_)
        self._history = (past_flops[:-1][-MEMORY:] + self._flops, past_bps[-MEMORY:] + self._bps)

    def flops_per_s(self, step: int) -> float:
        return self._flops[step]

    def sending_s(self, step: int, at_s: float, bits: float) -> float:
        return self._trace.sending_s(bits / self._factor, at_s) if self._trace else bits / self._bps[step]

    def believed(self, step: int, at_s: float) -> Speeds:
        """From the steps before this one only."""
        ahead = self._steps + 1 - step
        flops, bps = (statistics.median(values[-ahead - MEMORY : -ahead]) for values in self._history)
        if self._trace:
            bps = self._trace.recent_bps(at_s) * (self._factor if step else self._past_factor)
        return Speeds(flops, bps)

    def found(self, at_s: float) -> Speeds:
        """What the device can say of the round once it is over."""
        bps = self.believed(self._steps, at_s).uplink_bps if self._trace else statistics.median(self._bps)
        return Speeds(statistics.median(self._flops[:-1]), bps)

    @property
    def _emulated(self) -> bool:
        return self._scenario.runtime.clock != "host"

    def _draw(self, round_: int) -> tuple[list[float], list[float], float]:
        """Each step's FLOP/s and bit/s, and the factor on the uplink. They depend on the seed and the round alone."""
        scenario, spec, world, count = self._scenario, self._spec, self._scenario.world, self._steps + 1
        cpu_factor = uplink_factor = 1.0
        if round_ < 1 or not self._emulated:
            return [self._usual.flops_per_s] * count, [self._usual.uplink_bps] * count, uplink_factor
        for change in sorted(world.changes, key=lambda change: change.round):
            if change.round <= round_ and change.device in (spec.name, spec.group):
                cpu_factor, uplink_factor = change.cpu_factor, change.uplink_factor
        flops, bps = [self._usual.flops_per_s * cpu_factor] * count, [self._usual.uplink_bps * uplink_factor] * count
        if sigma := world.cpu_jitter:  # multiplies a step's time, by 1 on average
            rng = seeds.stream(scenario.seed, "jitter", spec.index, round_)
            flops = (flops[0] / rng.lognormal(-(sigma**2) / 2, sigma, count)).tolist()
        if world.fading == "rayleigh":
            fades = seeds.stream(scenario.seed, "fading", spec.index, round_).exponential(size=count)
            band_hz = scenario.radio.bandwidth_hz / scenario.device_count
            bps = (uplink_factor * channel.faded_bps(self._usual.uplink_bps, band_hz, fades)).tolist()
        return flops, bps, uplink_factor
