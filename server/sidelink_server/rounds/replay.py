"""The rounds of a run on timelines alone: its modelled time, without any training."""

import math
from collections.abc import Mapping, Sequence

from sidelink_server.rounds.fleet_world import FleetWorld
from sidelink_server.rounds.flight import Flight, Member
from sidelink_server.rounds.schedule import Scheduler, ScheduleState
from sidelink_server.rounds.selection.uniform import Uniform
from sidelink_shared.config.fleet import DeviceSpec
from sidelink_shared.config.job import Job
from sidelink_shared.offload.policies import load_policy
from sidelink_shared.offload.steps import Offloader
from sidelink_shared.system.timeline import Timeline, lay_out
from sidelink_shared.system.world import Conditions


class Timelines:
    """A dispatcher whose devices only say how long they would take."""

    soonest_s = -math.inf

    def __init__(self, job: Job, world: FleetWorld) -> None:
        self._job, self._world, self._policy = job, world, load_policy(job.scenario)
        self.download_bits = job.download_bits
        self._offloaders: dict[tuple[int, int, int], Offloader] = {}
        self._sent: list[Flight] = []

    def choose(self, round_: int, offered: list[Member]) -> list[Member]:
        return offered

    def send(self, flights: Sequence[Flight]) -> None:
        self._sent += flights

    def settle(self) -> list[Flight]:
        settled, self._sent = self._sent, []
        for flight in settled:
            flight.timeline = self.of(flight)
            flight.status = "trained" if flight.timeline.total_s <= flight.invitation.allowed_s else "missed"
        return settled

    def abandon(self, flights: Sequence[Flight]) -> None:
        """Every flight settles at once, so none is ever abandoned."""

    def wait_until(self, round_s: float) -> None:
        """Nothing waits."""

    def of(self, flight: Flight) -> Timeline:
        member, invitation, profile = flight.member, flight.invitation, flight.member.profile
        if (key := (profile.index, member.samples - member.movable, member.movable)) not in self._offloaders:
            self._offloaders[key] = Offloader(self._job, profile, self._policy, *key[1:])
        if self._job.scenario.runtime.clock == "host":
            conditions = Conditions.steady(profile.flops_per_s, profile.uplink_bps)
        else:
            conditions = self._world.device(profile.index).conditions(
                invitation.round, invitation.invited, invitation.turn
            )
        return lay_out(self._offloaders[key], conditions, invitation)[0]


def replay_s(
    job: Job,
    specs: Sequence[DeviceSpec],
    members: Mapping[str, Member],
    rounds: range,
    start_s: float = 0.0,
    cohort: int | None = None,
) -> list[float]:
    """Each round's modelled time, if these members stay as they are and are drawn at random from the job's seed.

    A round for which no device ever comes online lasts for ever, and is the last.
    """
    world = FleetWorld(job.scenario, specs)
    scheduler, devices = Scheduler(job, world, Uniform(), ScheduleState(), cohort), Timelines(job, world)
    scheduler.rearrange(job, members)
    rounds_s: list[float] = []
    for number in rounds:
        if (at_s := scheduler.next_start_s(start_s)) == math.inf:
            return [*rounds_s, at_s]
        rounds_s.append(scheduler.hold(number, start_s, at_s, devices).now_s)
        start_s += rounds_s[-1]
    return rounds_s
