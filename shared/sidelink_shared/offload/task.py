"""A task and the cost of a placement (Meng eq. 2-5)."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

COMPONENTS = 9

Floats = NDArray[np.float64]
Placement = NDArray[np.bool_]  # (..., COMPONENTS); True puts a component on the edge


@dataclass(frozen=True)
class Task:
    """One task, or many along leading axes. The first three fields have a last axis of COMPONENTS."""

    local_s: Floats  # each component's time on the device
    send_s: Floats  # its upload
    edge_s: Floats  # its time on the edge
    fixed_s: Floats | float  # the first and last components, which stay on the device
    call_send_s: Floats | float  # sending the weights, paid once if anything is offloaded
    call_wait_s: Floats | float  # latency and the reply, likewise
    cpu_power_w: Floats | float
    tx_power_w: Floats | float
    energy_weight: Floats | float  # Meng's mu, in seconds per joule

    def delay_and_energy(self, placement: Placement) -> tuple[Floats, Floats]:
        """Seconds and joules. A placement's leading axes broadcast against the task's."""
        called = placement.any(axis=-1)
        local = np.vecdot(self.local_s, ~placement)
        send = np.vecdot(self.send_s, placement) + called * self.call_send_s
        remote = send + np.vecdot(self.edge_s, placement) + called * self.call_wait_s
        energy = self.cpu_power_w * (self.fixed_s + local) + self.tx_power_w * send
        return self.fixed_s + np.maximum(local, remote), energy

    def cost(self, placement: Placement) -> Floats:
        delay, energy = self.delay_and_energy(placement)
        return delay + self.energy_weight * energy


Policy = Callable[[Task, np.random.Generator], Placement]
