"""The centralised reference: devices upload every sample that may leave them, and the edge trains on the pool."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

from sidelink_server.edge_trainer import EdgeFailure, EdgeTrainer, Source
from sidelink_server.rounds.accounts import account
from sidelink_server.rounds.federated import Held
from sidelink_server.rounds.fleet_world import FleetWorld
from sidelink_server.rounds.flight import Flight, Member
from sidelink_server.rounds.membership import Membership
from sidelink_shared.config.job import Job
from sidelink_shared.errors import RunError
from sidelink_shared.learning.descent import Learner
from sidelink_shared.learning.models.base import Vector
from sidelink_shared.offload.steps import EVERY_BLOCK
from sidelink_shared.system import clock
from sidelink_shared.system.invitation import Invitation
from sidelink_shared.transport.orders import Report, SendBlocks


@dataclass
class Centralised:
    """Round 1 pays for the upload, from all devices that are online, at once. A pass uses all of the edge's cores."""

    job: Job
    learner: Learner
    membership: Membership
    world: FleetWorld
    edge: EdgeTrainer
    pool: list[str]  # the devices whose upload ended, which a checkpoint keeps
    _sources: list[Source] = field(default_factory=list)

    def hold(self, number: int, start_s: float, at_s: float, weights: Vector, members: Mapping[str, Member]) -> Held:
        scenario, began = self.job.scenario, clock.now()
        pacer = clock.Pacer(scenario.runtime, began)
        flights = [] if self.pool else self._upload(number, at_s, at_s - start_s, members)
        if not self._sources:  # after a restart. The run has paid for the upload
            self._send({name: Invitation(number, at_s, 1, 1.0) for name in self.pool})
        samples = sum(members[name].movable for name, _, _ in self._sources if name in members)
        if not samples:
            raise RunError("training.centralised: no sample reached the edge; see private_fraction and uses_edge")
        try:
            new, loss, _ = self.edge.train(self._sources, weights, weights, 0.0, Invitation(number, at_s, 1, 1.0))
        except FloatingPointError:
            return Held(account(number, flights, {}), flights, None, all_non_finite=True)
        except EdgeFailure as failure:
            raise RunError(str(failure)) from None
        done, edge = account(number, flights, {}), scenario.edge
        flops = scenario.training.local_steps * self.job.flops_per_sample * samples
        done.modelled_s = max((flight.due_s for flight in flights), default=at_s - start_s)
        done.modelled_s += flops / (edge.cores * edge.clock_hz * edge.flops_per_cycle)
        pacer.wait_until(done.modelled_s)
        done.measured_s, done.train_loss = clock.now() - began, loss / samples + self.learner.model.penalty(weights)
        return Held(done, flights, new)

    def _upload(self, number: int, at_s: float, offset_s: float, members: Mapping[str, Member]) -> list[Flight]:
        online = self.world.online(at_s)
        senders = {name: member for name, member in members.items() if member.movable and online[member.profile.index]}
        invitations = {}
        for name, member in senders.items():
            left_s = float(self.world.until_s[member.profile.index]) - at_s
            limit_s = left_s if left_s < math.inf else None
            invitations[name] = Invitation(number, at_s, len(senders), member.profile.downlink_bps, limit_s=limit_s)
        flights = []
        for name, report in self._send(invitations).items():
            took_s = min(report.timeline.total_s, invitations[name].allowed_s)
            flight = Flight(name, senders[name], invitations[name], offset_s, "trained" if report.finished else "left")
            flight.timeline, flight.report, flight.took_s, flight.to_s = report.timeline, report, took_s, took_s
            flights.append(flight)
        self.pool += [name for name, _, _ in self._sources]
        return flights

    def _send(self, invitations: Mapping[str, Invitation]) -> dict[str, Report]:
        reports = self.membership.ask({name: SendBlocks(invitation=i) for name, i in invitations.items()}, Report)
        self._sources = [(name, r.edge_version or 0, EVERY_BLOCK) for name, r in reports.items() if r.finished]
        return reports
