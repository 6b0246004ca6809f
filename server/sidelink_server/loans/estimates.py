"""What the coordinator believes of each device's speeds, from the rounds that it has reported."""

import math
import statistics

from pydantic import BaseModel

from sidelink_shared.system.profile import Profile
from sidelink_shared.transport.orders import Report

_MEMORY = 5  # rounds
_JUMP = math.log(1.25)
_JUMP_SPREADS = 3


class Gauge(BaseModel):
    """The median of recent readings, which starts afresh when one breaks clearly with a settled past."""

    readings: list[float]

    @property
    def value(self) -> float:
        return statistics.median_low(self.readings)

    def read(self, value: float) -> None:
        low, high = min(self.readings), max(self.readings)
        jump = value != high and abs(math.log(value / self.value)) > max(_JUMP, _JUMP_SPREADS * math.log(high / low))
        self.readings = [value] if jump and len(self.readings) == _MEMORY else [*self.readings, value][-_MEMORY:]


class Estimate(BaseModel):
    cpu: Gauge
    uplink: Gauge

    @classmethod
    def of(cls, profile: Profile) -> "Estimate":
        return cls(cpu=Gauge(readings=[profile.flops_per_s]), uplink=Gauge(readings=[profile.uplink_bps]))

    def read(self, report: Report) -> None:
        if report.flops_per_s and report.uplink_bps:
            self.cpu.read(report.flops_per_s)
            self.uplink.read(report.uplink_bps)
