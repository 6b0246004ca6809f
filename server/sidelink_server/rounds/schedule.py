"""The one round loop: select, dispatch, take replies in modelled order, and close.

    waiting for all    invite K, and close at the K-th reply or when nobody is left
    a deadline         the same, but a flight ends at `training.deadline_s`
    over-selection     invite more than K, and cut the rest short at the close (Bonawitz et al. 2019)
    FedBuff            keep C at work, and let the rest fly on into the next round (Nguyen et al. 2022)

It knows nothing of weights or messages, so a forecast runs it on timelines alone.
"""

import heapq
import math
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from pydantic import BaseModel, Field

from sidelink_server.rounds.fleet_world import FleetWorld
from sidelink_server.rounds.flight import Dispatcher, Flight, Member
from sidelink_server.rounds.selection.base import History, SelectionRule
from sidelink_server.rounds.selector import Selector
from sidelink_shared.config.job import Job
from sidelink_shared.system.channel import Link, SteadyLink
from sidelink_shared.system.invitation import Invitation, downlinks_bps, edge_share


class ScheduleState(BaseModel):
    """What outlasts a round, and so goes into a checkpoint."""

    flights: dict[str, Flight] = {}  # asynchronous ones, by device
    at_edge: dict[str, tuple[int | None, int]] = {}  # by device: a layout, and which of its blocks are paid for
    histories: dict[str, History] = {}
    rule: dict[str, Any] = Field(default_factory=dict, exclude=True)

    def blocks_at_edge(self, name: str, member: Member) -> int:
        layout, blocks = self.at_edge.get(name, (None, 0))
        return blocks if layout in (None, member.layout) else 0


@dataclass
class Round:
    number: int
    start_s: float  # in the run's modelled time
    at_s: float  # now, likewise
    now_s: float  # now, from the round's start; when it has closed, its length
    wanted: int
    used: list[Flight] = field(default_factory=list)
    flights: list[Flight] = field(default_factory=list)  # all that were under way in it
    failed: list[int] = field(default_factory=list)  # the indexes of devices that get no second turn in it
    turns: Counter[str] = field(default_factory=Counter)
    draws: int = 0


class Scheduler:
    def __init__(
        self, job: Job, world: FleetWorld, rule: SelectionRule, state: ScheduleState, cohort: int | None = None
    ) -> None:
        """`cohort` replaces the scenario's, for a strategy that has its own."""
        scenario = job.scenario
        self._job, self._world, self.state = job, world, state
        self._cohort, self._invited = cohort or scenario.cohort, cohort or scenario.invited
        self._concurrency, self._deadline_s = scenario.selection.concurrency, scenario.training.deadline_s or math.inf
        self._on_host_clock = scenario.runtime.clock == "host"
        self._selector = Selector(job, rule, state.histories, state.rule)
        self._holders = np.zeros(len(world.specs), bool)
        self._due: list[tuple[float, int, Flight]] = []
        self._unsettled = 0

    def rearrange(self, job: Job, members: Mapping[str, Member]) -> None:
        """Follow a new plan. On the host clock, `job` has the edge's speed as measured."""
        self._job = job
        self._selector.rearrange(members)
        self._holders[:] = False
        self._holders[[member.profile.index for member in members.values() if member.samples]] = True

    def next_start_s(self, at_s: float) -> float:
        """The first moment from `at_s` on at which a device is at work or can be invited; infinity if none comes."""
        if self._world.always_online or self.state.flights or (self._holders & self._world.online(at_s)).any():
            return at_s
        return float(self._world.until_s[self._holders].min())

    def hold(self, number: int, start_s: float, at_s: float, devices: Dispatcher) -> Round:
        """A round that began at `start_s`, and has waited until `at_s` for a device to come online."""
        round_ = Round(number, start_s, at_s, at_s - start_s, self._cohort)
        self._due = []
        self._carry_over(round_)
        while True:
            if self._concurrency or not round_.draws:
                self._invite(round_, devices)
            if not (flight := self._next(devices)):
                break
            if flight.due_s > round_.now_s:
                round_.now_s, round_.at_s = flight.due_s, max(round_.at_s, start_s + flight.due_s)
            self._end(round_, flight, flight.took_s)
            if len(round_.used) == round_.wanted:
                break
            if self._concurrency:
                devices.wait_until(round_.now_s)
        self._close(round_, devices)
        return round_

    def _carry_over(self, round_: Round) -> None:
        for flight in self.state.flights.values():
            flight.offset_s, flight.from_s = flight.invitation.start_s - round_.start_s, flight.to_s
            round_.flights.append(flight)
            if flight.timeline:
                self._queue(flight)

    def _invite(self, round_: Round, devices: Dispatcher) -> None:
        state, world = self.state, self._world
        free = self._holders if world.always_online else self._holders & world.online(round_.at_s)
        if self._concurrency:
            free = free.copy()
            free[[*round_.failed, *(flight.member.profile.index for flight in state.flights.values())]] = False
        count = (self._concurrency or self._invited) - len(state.flights)
        offered = self._selector.select(np.flatnonzero(free), count, round_.number, round_.draws)
        round_.draws += 1
        if not offered:
            return
        flights = list(self._flights(round_, devices.choose(round_.number, offered), devices.download_bits))
        round_.flights += flights
        state.flights.update({flight.device: flight for flight in flights})
        present = []
        for flight in flights:
            self._selector.invited(flight)
            if self._job.scenario.world.dropout and world.device(flight.member.profile.index).absent(round_.number):
                flight.status = "absent"
                self._queue(flight)
            else:
                present.append(flight)
        self._unsettled += len(present)
        devices.send(present)

    def _flights(self, round_: Round, members: list[Member], download_bits: float) -> Iterator[Flight]:
        """The band and the edge's cores are divided among all who are at work once these have started."""
        scenario, state, at_s = self._job.scenario, self.state, round_.at_s
        at_work = [*members, *(flight.member for flight in state.flights.values())]
        share = edge_share(scenario, sum([member.profile.uses_edge for member in at_work]))
        rates = downlinks_bps(scenario, [self._downlink(member) for member in members], download_bits, at_s)
        for member, downlink_bps in zip(members, rates, strict=True):
            name, limit_s = member.profile.name, self._deadline_s
            invitation = Invitation(round_.number, at_s, len(at_work), downlink_bps, download_bits=download_bits)
            if not self._world.always_online:
                limit_s = min(limit_s, float(self._world.until_s[member.profile.index]) - at_s)
            if limit_s < math.inf:
                invitation.limit_s = limit_s
            if member.movable:
                invitation.edge_flops_per_s, invitation.at_edge = share, state.blocks_at_edge(name, member)
            if self._concurrency:
                invitation.turn = round_.turns[name]
                round_.turns[name] += 1
            yield Flight(name, member, invitation, round_.now_s)

    def _downlink(self, member: Member) -> Link:
        if self._world.specs[member.profile.index].downlink_trace and not self._on_host_clock:
            return self._world.device(member.profile.index).downlink
        return SteadyLink(member.profile.downlink_bps)

    def _next(self, devices: Dispatcher) -> Flight | None:
        """The next flight to end. That is known only when none that has yet to settle can come before it."""
        while self._unsettled and not (self._due and self._due[0][0] < devices.soonest_s):
            for flight in devices.settle():
                self._unsettled -= 1
                allowed_s = flight.invitation.allowed_s
                flight.took_s = min(flight.timeline.total_s, allowed_s) if flight.timeline else 0.0
                if flight.status == "missed":
                    flight.took_s, flight.status = allowed_s, "left" if allowed_s < self._deadline_s else "missed"
                self._queue(flight)
        return heapq.heappop(self._due)[2] if self._due else None

    def _queue(self, flight: Flight) -> None:
        heapq.heappush(self._due, (flight.due_s, flight.member.profile.index, flight))

    def _end(self, round_: Round, flight: Flight, after_s: float) -> None:
        del self.state.flights[flight.device]
        flight.to_s = after_s
        if flight.status == "trained":
            round_.used.append(flight)
        else:
            round_.failed.append(flight.member.profile.index)
        self._selector.ended(flight)
        if flight.timeline and flight.timeline.block_uploads and self._job.scenario.edge.keep_blocks:
            blocks = sum(blocks for end_s, blocks in flight.timeline.block_uploads if end_s <= after_s)
            self.state.at_edge[flight.device] = (flight.member.layout, flight.invitation.at_edge | blocks)

    def _close(self, round_: Round, devices: Dispatcher) -> None:
        left = list(self.state.flights.values())
        if self._unsettled and not self._concurrency:
            devices.abandon([flight for flight in left if flight.status == "working"])
            self._unsettled = 0
        for flight in left:
            age_s = round_.now_s - flight.offset_s
            if self._concurrency and flight.status not in ("absent", "lost"):
                flight.to_s = min(age_s, flight.took_s) if flight.timeline else 0.0
            else:
                flight.status = flight.status if flight.status in ("absent", "lost") else "late"
                self._end(round_, flight, min(age_s, flight.invitation.allowed_s))
        round_.used.sort(key=lambda flight: flight.member.profile.index)
        devices.wait_until(round_.now_s)
