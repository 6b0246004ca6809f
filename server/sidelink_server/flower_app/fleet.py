"""The real devices of a Flower project: its messages go out and their answers come in through the membership."""

import threading
from collections.abc import Sequence

from sidelink_server.flower_app.exchange import Exchange
from sidelink_server.record.recorder import Recorder
from sidelink_server.rounds.membership import Membership, Waiting
from sidelink_server.transport.grid import StreamGrid
from sidelink_server.transport.grid_links import GridLinks
from sidelink_server.transport.links import Ticket
from sidelink_shared.config.fleet import DeviceSpec
from sidelink_shared.config.job import ProjectJob
from sidelink_shared.system import clock
from sidelink_shared.transport.app_orders import Deliver, Reply

_REFRESH_S = 0.2


class Fleet:
    """`lock` guards all of the run's state, since any of the ServerApp's threads may call the Grid."""

    def __init__(self, grid: StreamGrid, job: ProjectJob, specs: Sequence[DeviceSpec], recorder: Recorder) -> None:
        self._grid, self._runtime, self._recorder = grid, job.scenario.runtime, recorder
        links = GridLinks(grid, local=True)
        self.membership = Membership(links, specs, self._runtime, job.data_hash, recorder, lists_samples=False)
        self.lock = threading.Condition()
        self._waiting: Waiting = {}
        self._exchanges: dict[Ticket, Exchange] = {}
        self._refresh_at = 0.0
        # The most real time that a modelled second of CPU work takes: every device on one core of this host.
        self._stretch = max(1.0, sum(spec.flops_per_s for spec in specs) / job.app.host_flops_per_s)

    def send(self, mail: Sequence[tuple[Exchange, Deliver]]) -> None:
        while mail:
            batch, later = dict[str, tuple[Exchange, Deliver]](), []  # the membership takes one order for a device
            for pair in mail:
                if batch.setdefault(pair[0].flight.device, pair) is not pair:
                    later.append(pair)
            sent = self.membership.send({name: order for name, (_, order) in batch.items()})
            self._waiting |= sent
            for ticket, name in sent.items():
                self._exchanges[ticket] = exchange = batch.pop(name)[0]
                exchange.awaited = True
            for exchange, _ in batch.values():
                exchange.flight.status = "lost"
            mail = later

    def listen(self) -> None:
        """Wait a moment for answers, and notice who has come, gone or got stuck. One thread calls this, on and on."""
        self._grid.wait_for_replies(_REFRESH_S)
        with self.lock:
            for ticket, answer in self.membership.take(self._waiting):
                exchange = self._exchanges.pop(ticket)
                exchange.awaited, exchange.wave.heard_at = False, clock.now()
                if isinstance(answer, Reply):
                    exchange.reply = answer
                    self.membership.reset_failures(exchange.flight.device)
                else:
                    exchange.flight.status = "lost"
            if self.membership.take_changes() or clock.now() >= self._refresh_at:
                self._give_up([ticket for ticket, exchange in self._exchanges.items() if self._is_stuck(exchange)])
                self.membership.refresh()
                self._refresh_at = clock.now() + _REFRESH_S
            self.lock.notify_all()

    def drain(self) -> None:
        """The ServerApp has ended. Hear what the messages that it left behind have cost."""
        give_up_at = clock.now() + self._runtime.heartbeat_timeout_s
        while (count := len(self._exchanges)) and clock.now() < give_up_at:
            self.listen()
            if len(self._exchanges) < count:
                give_up_at = clock.now() + self._runtime.heartbeat_timeout_s
        self._give_up(list(self._exchanges))

    def _is_stuck(self, exchange: Exchange) -> bool:
        patience_s = exchange.order.limit_s * self._stretch + self._runtime.heartbeat_timeout_s
        return clock.now() > max(exchange.wave.sent_at, exchange.wave.heard_at) + patience_s

    def _give_up(self, tickets: list[Ticket]) -> None:
        self.membership.abandon(tickets)
        for ticket in tickets:
            self._exchanges.pop(ticket).awaited = False
            detail = "its ClientApp is stuck, or this host is too busy to run it"
            self._recorder.event("no_reply", self._waiting.pop(ticket), detail)
