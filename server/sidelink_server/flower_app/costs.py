"""The timeline of one message to a user's ClientApp: the engine's, with measured CPU time as its work."""

import math
from collections import defaultdict, deque

from sidelink_server.flower_app.exchange import Exchange, Wave
from sidelink_server.rounds.fleet_world import FleetWorld
from sidelink_shared.config.job import ProjectJob
from sidelink_shared.system.invitation import downlinks_bps
from sidelink_shared.system.timeline import Stretch, Timeline, charge_upload


class Costs:
    """A device takes its messages one at a time, in order, as a SuperNode does.

    A message is priced only when the ServerApp waits, because until then more may join its wave and share the band.
    """

    def __init__(self, job: ProjectJob, world: FleetWorld) -> None:
        self._scenario, self._host_flops_per_s, self._world = job.scenario, job.app.host_flops_per_s, world
        self._unpriced: dict[int, deque[Exchange]] = defaultdict(deque)
        self._free_s: dict[int, float] = {}  # when each device ends the work that has been priced

    def add(self, exchange: Exchange) -> None:
        self._unpriced[exchange.index].append(exchange)

    def at_work(self, at_s: float) -> set[int]:
        self.price()
        return {*self._unpriced, *(index for index, free_s in self._free_s.items() if free_s > at_s)}

    def price(self) -> None:
        """Every message that has been answered or given up, and has none before it that is still awaited."""
        for index, queue in list(self._unpriced.items()):
            while queue and not queue[0].awaited:
                self._price(queue.popleft())
            if not queue:
                del self._unpriced[index]

    def _price(self, exchange: Exchange) -> None:
        flight, wave, index = exchange.flight, exchange.wave, exchange.index
        exchange.priced = True
        if flight.status != "working":
            return
        deadline_s, offline_s = wave.start_s + exchange.order.limit_s, float(wave.until_s[index])
        free_s, end_s, invitation = self._free_s.get(index, 0.0), min(deadline_s, offline_s), flight.invitation
        invitation.start_s = min(max(wave.start_s, free_s), end_s)
        invitation.limit_s = end_s - invitation.start_s
        flight.timeline = self._lay_out(exchange)
        flight.took_s = min(flight.timeline.total_s, invitation.allowed_s)
        if exchange.reply and flight.timeline.total_s <= invitation.allowed_s:
            flight.status = "rejected" if exchange.reply.error else "trained"
        else:
            flight.status = "left" if offline_s < deadline_s else "missed"
        self._free_s[index] = max(free_s, exchange.due_s)

    def _lay_out(self, exchange: Exchange) -> Timeline:
        """compute = CPU time x host speed / device speed. A sleep takes its own length, and no energy."""
        flight, reply, world = exchange.flight, exchange.reply, self._world.device(exchange.index)
        invitation, bits = flight.invitation, 8 * exchange.queued_bytes
        invitation.invited, invitation.downlink_bps = self._shares(exchange.wave)
        if self._scenario.radio.downlink == "unicast" and (bits := 8 * flight.bytes_down):
            (invitation.downlink_bps,) = downlinks_bps(self._scenario, [world.downlink], bits, invitation.start_s)
        conditions = world.conditions(invitation.round, invitation.invited, invitation.turn)
        work = Stretch(invitation.allowed_s)  # without a reply, it was still computing when its time ran out
        if reply:
            work = Stretch(reply.cpu_s * self._host_flops_per_s / conditions.flops_per_s(1)[0], reply.slept_s)
        powers_w, receive_s = (world.spec.cpu_power_w, world.spec.tx_power_w), bits / invitation.downlink_bps
        timeline = Timeline(*powers_w, self._scenario.world.latency_s, receive_s, [work], sum(work))
        if reply:
            flight.bytes_up = reply.arrays["content"].size
            charge_upload(timeline, conditions, invitation.start_s, 8 * flight.bytes_up)
        return timeline

    def _shares(self, wave: Wave) -> tuple[int, float]:
        if not wave.shares:
            invited = [index for index in wave.addressed | wave.announced if wave.online[index]]
            links, bits = [self._world.device(index).downlink for index in invited], 8 * wave.sent_bytes
            broadcast_bps = min(downlinks_bps(self._scenario, links, bits, wave.start_s)) if bits else math.inf
            wave.shares = len(wave.at_work.union(invited)), broadcast_bps
        return wave.shares
