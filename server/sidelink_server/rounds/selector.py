"""Putting candidates before the selection rule, and keeping the histories that it sees."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sidelink_server.rounds.flight import Flight, Member
from sidelink_server.rounds.selection.base import REMEMBERED, Candidate, History, SelectionRule
from sidelink_server.rounds.selection.uniform import Uniform
from sidelink_shared import seeds
from sidelink_shared.config import plugins
from sidelink_shared.config.job import Job
from sidelink_shared.offload import rules
from sidelink_shared.offload.steps import Offloader
from sidelink_shared.system.invitation import Invitation
from sidelink_shared.system.timeline import lay_out
from sidelink_shared.system.world import Conditions


class Selector:
    def __init__(self, job: Job, rule: SelectionRule, histories: dict[str, History], state: dict[str, Any]) -> None:
        self._job, self._rule, self._histories, self._state = job, rule, histories, state
        self._blind = type(rule) is Uniform  # it looks at no candidate, so nothing is kept or worked out for it
        self._members: dict[int, Member] = {}
        self._candidates = np.empty(job.scenario.device_count, object)

    def rearrange(self, members: Mapping[str, Member]) -> None:
        self._members = {member.profile.index: member for member in members.values() if member.samples}
        for index, member in self._members.items():
            self._candidates[index] = self._candidate(member)

    def select(self, free: NDArray[np.intp], count: int, round_: int, draw: int) -> list[Member]:
        """Up to `count` of the devices with these indexes, in the scenario's order. `draw` counts a round's calls."""
        scenario, count = self._job.scenario, min(count, len(free))
        if count <= 0:
            return []
        if self._blind and count == len(free):
            return [self._members[index] for index in free.tolist()]
        candidates: Sequence[Candidate] = self._candidates[free].tolist()
        with plugins.blamed("selection.policy", scenario.selection.policy):
            rng = seeds.stream(scenario.seed, "selection", round_, draw)
            chosen = sorted(c.profile.index for c in self._rule.select(candidates, count, round_, rng, self._state))
            if not (0 < len(chosen) == len(set(chosen)) <= count and (self._blind or np.isin(chosen, free).all())):
                raise ValueError(f"it should give from 1 to {count} different candidates, of those that it was offered")
        return [self._members[index] for index in chosen]

    def invited(self, flight: Flight) -> None:
        if not self._blind:
            history = self._histories[flight.device]
            history.invitations, history.last_round = history.invitations + 1, flight.invitation.round

    def ended(self, flight: Flight) -> None:
        """A reply that was not used shows the server neither its time nor its loss."""
        if self._blind:
            return
        history = self._histories[flight.device]
        if flight.status != "trained":
            history.misses += 1
            return
        history.times_s[:] = [*history.times_s, flight.took_s][-REMEMBERED:]
        if flight.report:
            history.losses[:] = [*history.losses, flight.update.loss][-REMEMBERED:]
            history.loss_rms = flight.report.loss_rms

    def _candidate(self, member: Member) -> Candidate:
        profile = member.profile
        if self._blind:
            return Candidate(profile.name, profile, member.samples, 0.0, _NO_HISTORY)
        offloader = Offloader(self._job, profile, rules.local, member.samples, 0)
        usual = Conditions.steady(profile.flops_per_s, profile.uplink_bps)
        timeline, _ = lay_out(offloader, usual, Invitation(1, 0.0, self._job.scenario.invited, profile.downlink_bps))
        history = self._histories.setdefault(profile.name, History())
        return Candidate(profile.name, profile, member.samples, timeline.total_s, history)


_NO_HISTORY = History()
