"""A task and the cost of a placement (Meng eq. 2-5)."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

COMPONENTS = 9

Floats = NDArray[np.float64]
Placement = NDArray[np.bool_]  # (..., COMPONENTS); True puts a component on the edge

# Placement n offloads component j if bit j of n is set, so 0 is all-local.
BITS = 1 << np.arange(COMPONENTS)
PLACEMENTS: Placement = np.arange(2**COMPONENTS)[:, None] & BITS > 0
PLACEMENTS.setflags(write=False)
_OFFLOADED, _KEPT, _CALLED = PLACEMENTS.T.astype(float), (~PLACEMENTS).T.astype(float), PLACEMENTS.any(axis=-1)
_PER_COMPONENT = ("local_s", "send_s", "edge_s")


class Outcomes(NamedTuple):
    """What each of the 512 placements comes to, along the last axis."""

    delay_s: Floats
    energy_j: Floats
    cost: Floats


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
    in_turn: bool = False  # the edge starts when the device is done, as in a whole round, and not beside it

    def delay_and_energy(self, placement: Placement) -> tuple[Floats, Floats]:
        """Seconds and joules. A placement's leading axes broadcast against the task's."""
        local = np.vecdot(self.local_s, ~placement)
        send, edge = np.vecdot(self.send_s, placement), np.vecdot(self.edge_s, placement)
        return self._from_sums(local, send, edge, placement.any(axis=-1))

    def cost(self, placement: Placement) -> Floats:
        delay, energy = self.delay_and_energy(placement)
        return delay + self.energy_weight * energy

    def cheapest(self, candidates: Placement) -> Placement:
        """The best of each task's candidates, given as (..., candidates, COMPONENTS). The first wins a tie."""
        best = self.cost(np.moveaxis(candidates, -2, 0)).argmin(axis=0)
        return np.take_along_axis(candidates, best[..., None, None], axis=-2)[..., 0, :]

    def tabulate(self) -> Outcomes:
        """The outcome of every row of PLACEMENTS."""
        column = self.columns()
        sums = self.local_s @ _KEPT, self.send_s @ _OFFLOADED, self.edge_s @ _OFFLOADED
        delay, energy = column._from_sums(*sums, _CALLED)
        return Outcomes(delay, energy, delay + column.energy_weight * energy)

    def columns(self) -> Task:
        """The same task with a last axis of 1 on each per-task field, to broadcast against components or placements."""
        return self._map(lambda name, value: value if name in _PER_COMPONENT else np.asarray(value)[..., None])

    def select(self, rows: Any) -> Task:
        """Some of many tasks, by any NumPy index of the leading axes."""
        shape = self.local_s.shape[:-1]
        return self._map(lambda name, value: (value if name in _PER_COMPONENT else np.broadcast_to(value, shape))[rows])

    def reordered(self, order: NDArray[np.intp]) -> Task:
        """The same task, with component `order[..., j]` in position j."""
        return self._map(lambda name, value: np.take_along_axis(value, order, -1) if name in _PER_COMPONENT else value)

    def _map(self, change: Callable[[str, Any], Any]) -> Task:
        return Task(**{name: change(name, getattr(self, name)) for name in _NUMBERS}, in_turn=self.in_turn)

    def _from_sums(self, local: Floats, send: Floats, edge: Floats, called: Any) -> tuple[Floats, Floats]:
        send = send + called * self.call_send_s
        energy = self.cpu_power_w * (self.fixed_s + local) + self.tx_power_w * send
        beside, after = (0.0, edge) if self.in_turn else (edge, 0.0)
        return self.fixed_s + np.maximum(local, send + beside + called * self.call_wait_s) + after, energy


_NUMBERS = [field.name for field in fields(Task) if field.name != "in_turn"]


def concatenate(tasks: Sequence[Task]) -> Task:
    """Single tasks, or lists of them along one axis, as one list."""
    lists = [task.select(None if task.local_s.ndim == 1 else slice(None)) for task in tasks]
    joined = {name: np.concatenate([getattr(task, name) for task in lists]) for name in _NUMBERS}
    return Task(**joined, in_turn=tasks[0].in_turn)


Policy = Callable[[Task, np.random.Generator], Placement]
