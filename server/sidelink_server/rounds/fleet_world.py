"""The scenario's world for the whole fleet, as the server needs it: each device's links, and who is online."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from sidelink_shared.config.fleet import DeviceSpec
from sidelink_shared.config.scenario import Scenario
from sidelink_shared.system.availability import Availability
from sidelink_shared.system.world import DeviceWorld


class FleetWorld:
    """Arrays go by the devices' indexes. Time may only move forward."""

    def __init__(self, scenario: Scenario, specs: Sequence[DeviceSpec]) -> None:
        self._scenario, self.specs = scenario, specs
        self._worlds: dict[int, DeviceWorld] = {}
        self._spells = {s.index: Availability(scenario.seed, s) for s in specs if s.availability is not None}
        self._online = np.ones(len(specs), bool)
        self.since_s, self.until_s = np.zeros(len(specs)), np.full(len(specs), math.inf)  # of each present spell
        self.until_s[list(self._spells)] = -math.inf

    @property
    def always_online(self) -> bool:
        return not self._spells

    def device(self, index: int) -> DeviceWorld:
        if index not in self._worlds:
            self._worlds[index] = DeviceWorld(self._scenario, self.specs[index])
        return self._worlds[index]

    def online(self, at_s: float) -> NDArray[np.bool_]:
        for index in np.flatnonzero(self.until_s <= at_s).tolist() if self._spells else ():
            self._online[index], self.since_s[index], self.until_s[index] = self._spells[index].spell(at_s)
        return self._online
