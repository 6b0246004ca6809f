"""What the planner is asked, and what it answers."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from sidelink_shared.config.fleet import DeviceSpec
from sidelink_shared.config.job import Job
from sidelink_shared.config.scenario import Scenario
from sidelink_shared.system.profile import Profile

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Mask = NDArray[np.bool_]

NEVER_S = 1e9  # to the planner, anything slower takes this long, which keeps its sums within floating point


def is_partial(scenario: Scenario) -> bool:
    """Whether a round can close without hearing from every device that holds samples, deadlines and dropout aside."""
    comes_and_goes = any(group.availability is not None for group in scenario.devices)
    return bool(scenario.cohort < scenario.device_count or scenario.selection.concurrency or comes_and_goes)


@dataclass(frozen=True)
class Move:
    """`sender` lends `samples` of its own samples to `receiver`, chosen by label if `by_label` is given."""

    sender: str
    receiver: str
    samples: int
    by_label: tuple[int, ...] | None = None


@dataclass(frozen=True)
class PlanningProblem:
    job: Job
    profiles: tuple[Profile, ...]  # the devices that are present
    first_round: int = 1  # the plan covers this round to the last
    delivered: tuple[Move, ...] = ()  # loans already in place: keeping or ending them costs nothing
    offline: frozenset[str] = frozenset()  # these can neither send nor receive now
    start_s: float = 0.0  # now, in the run's modelled time
    specs: Sequence[DeviceSpec] = ()  # the whole fleet's, by index. Without them, links are steady and all stay online

    @property
    def rounds(self) -> int:
        """Those still to run. With `training.target_accuracy` this is only a cap."""
        return self.job.scenario.training.rounds - self.first_round + 1

    @cached_property
    def budget(self) -> int:
        """The most samples that may be on loan at once."""
        return int(round(self.job.scenario.d2d.budget * sum(profile.samples for profile in self.profiles), 6))

    @cached_property
    def partial(self) -> bool:
        return is_partial(self.job.scenario)

    @cached_property
    def positions(self) -> dict[str, int]:
        """Each device's place in `profiles`, which is its place in every array of the planner."""
        return {profile.name: position for position, profile in enumerate(self.profiles)}

    def each(self, field: str) -> Floats:
        """One field of every profile, read-only."""
        if field not in self._columns:
            self._columns[field] = np.array([getattr(profile, field) for profile in self.profiles], dtype=float)
            self._columns[field].setflags(write=False)
        return self._columns[field]

    def label_tables(self, by_label: bool = True) -> tuple[Ints, Ints]:
        """Own and lendable samples by device and label. One more label, the last, is for those that go by count."""
        own, lendable = np.zeros((2, len(self.profiles), self.job.shape.labels * by_label + 1), np.int64)
        for device, profile in enumerate(self.profiles):
            if by_label and profile.label_counts is not None and profile.lendable_counts is not None:
                own[device, :-1], lendable[device, :-1] = profile.label_counts, profile.lendable_counts
            else:
                own[device, -1], lendable[device, -1] = profile.samples, profile.samples - profile.private
        return own, lendable

    @cached_property
    def _columns(self) -> dict[str, Floats]:
        return {}


@dataclass(frozen=True)
class Plan:
    moves: tuple[Move, ...]  # every loan that should stand, delivered or not; at most one for each direction of a link
    edge_flops_per_s: dict[str, float]  # each device's share of the edge; devices without one are left out
    held: dict[str, int]  # the samples that each device then trains on
    round_s: dict[str, float]  # each device's modelled time in a steady round, broadcast and upload included
    transfer_s: float  # modelled, for the samples not yet delivered
    modelled_s: float  # the transfer and all the rounds, in the scenario's world
    baseline_s: float  # the same rounds with no D2D and no edge
    bound_s: float  # no plan is faster; 0 where none is known, which is wherever the world is not steady
    solve_s: float  # measured
    unused: tuple[str, ...] = ()  # why D2D or the edge is on and not used: "D2D ..." or "The edge ..."
    rested: tuple[str, ...] = ()  # devices that are not drawn for now, though they hold a few private samples
    exact: bool = False  # whether `modelled_s` and `baseline_s` are those of real runs that keep their first plan

    @property
    def samples_moved(self) -> int:
        return sum(move.samples for move in self.moves)

    @property
    def gap(self) -> float:
        """How far the plan is above `bound_s`, as a share of it."""
        return self.modelled_s / self.bound_s - 1 if self.bound_s else 0.0
