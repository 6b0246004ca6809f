"""A device: its samples, and its answer to each of the server's orders."""

import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from sidelink_client import measure
from sidelink_client.host import Host
from sidelink_client.lending.lender import Lender, dial
from sidelink_client.lending.shard import Borrowed, Refusal, Shard
from sidelink_client.training.round import Round, send_blocks
from sidelink_client.training.work import Work
from sidelink_shared.config.fleet import DeviceSpec
from sidelink_shared.data.samples import Samples
from sidelink_shared.errors import InputError
from sidelink_shared.learning.algorithms.base import Arrays
from sidelink_shared.offload.steps import Offloader
from sidelink_shared.system.describe import describe
from sidelink_shared.system.invitation import Invitation
from sidelink_shared.system.world import Conditions, DeviceWorld
from sidelink_shared.transport import orders


class Device:
    def __init__(self, host: Host, spec: DeviceSpec, own: Samples) -> None:
        self._host, self._spec, self._world = host, spec, DeviceWorld(host.job.scenario, spec)
        self._shard = Shard(spec, own)
        self._profile = describe(host.job, self._world, own)
        self._on_host_clock = host.job.scenario.runtime.clock == "host"
        self._assigned: tuple[int, Work, Offloader] | None = None
        self._states: dict[int, Arrays] = {}  # of the algorithm and the codec, by the ticket of the round that left it
        self._lock = threading.Lock()

    def handle(self, order: orders.Order) -> orders.Body:
        with self._lock:
            return _HANDLERS[type(order)](self, order)

    def plain_work(self, order: orders.Order) -> Work | None:
        """What it will train on, if this order is for a whole round of plain SGD on the device alone."""
        if not (isinstance(order, orders.Train) and self._assigned and self._host.learner.is_plain(order.config)):
            return None
        work, invitation = self._assigned[1], order.invitation
        whole = invitation.limit_s is None and not (invitation.turn or order.in_vain)
        return work if whole and not len(work.movable) else None

    def _introduce(self, order: orders.Introduce) -> orders.Introduction:
        """The device starts, or starts again, with its own samples, no loans and no state."""
        host, own = self._host, self._shard.own
        if order.fingerprint != host.job.fingerprint:
            raise InputError("its scenario differs from the server's in the seed, data, model, training or clock")
        self._arrived()
        self._shard.settle([], {}, [])
        self._assigned, self._states = None, {}
        edge_flops_per_s = None
        if self._on_host_clock:
            self._profile, edge_flops_per_s = measure.profile(host, describe(host.job, self._world, own), own)
        return orders.Introduction(
            profile=self._profile,
            address=host.address,
            rows=own.rows.tolist(),
            host_s_per_sample=measure.gradient_cpu_s(host, own) if host.job.scenario.runtime.clock == "emulated" else 0,
            edge_flops_per_s=edge_flops_per_s,
        )

    def _probe_links(self, order: orders.ProbeLinks) -> orders.LinkRates:
        return orders.LinkRates(d2d_bps=measure.peers_bps(self._host, order.addresses))

    def _open_links(self, order: orders.OpenLinks) -> orders.Body:
        dial(self._host.caller, order.addresses)
        return orders.Body()

    def _lend(self, order: orders.Lend) -> orders.Deliveries:
        return Lender(self._host.job, self._shard, self._host.caller, order).lend()

    def _assign(self, order: orders.Assign) -> orders.Assigned:
        host = self._host
        self._shard.settle(order.lent, order.borrowed, self._arrived())
        held, movable = self._shard.held(order.uses_edge and bool(host.edge_address))
        work = self._assigned[1] if self._assigned else None
        if not (work and np.array_equal(work.samples.rows, held.rows) and np.array_equal(work.movable, movable)):
            work = Work(host, self._spec, held, movable)
        offloader = Offloader(host.job, self._profile, host.policy, len(held) - len(movable), len(movable))
        self._assigned = (order.plan_version, work, offloader)
        counts = np.bincount(held.labels, minlength=host.job.shape.labels).tolist()
        told = counts if self._shard.may_tell_label_counts else None
        return orders.Assigned(rows=held.rows.tolist(), movable=held.rows[movable].tolist(), label_counts=told)

    def _train(self, order: orders.Train) -> orders.Report:
        if not self._assigned or self._assigned[0] != order.plan_version:
            raise Refusal("it has restarted, and no longer holds what the ledger says")
        _, work, offloader = self._assigned
        kept = self._states.get(order.kept, {})
        state = {name: value.copy() for name, value in kept.items()}
        with np.errstate(all="ignore"):  # the server reports divergence
            report = Round(self._host, work, offloader, self._conditions(order.invitation), order).train(state)
        self._states = {order.kept: kept, order.ticket: state}
        if self._on_host_clock:
            self._profile = offloader.profile = measure.updated(self._profile, report)
        return report

    def _send_blocks(self, order: orders.SendBlocks) -> orders.Report:
        assert self._assigned
        return send_blocks(*self._assigned[1:], self._conditions(order.invitation), order.invitation)

    def _save_state(self, order: orders.SaveState) -> orders.Body:
        return orders.Body(arrays=self._states.get(order.ticket, {}))

    def _restore_state(self, order: orders.RestoreState) -> orders.Body:
        self._states = {order.ticket: order.arrays}
        return orders.Body()

    def _conditions(self, invitation: Invitation) -> Conditions:
        if self._on_host_clock:
            return Conditions.steady(self._profile.flops_per_s, self._profile.uplink_bps)
        return self._world.conditions(invitation.round, invitation.invited, invitation.turn)

    def _arrived(self) -> list[tuple[str, Borrowed]]:
        return self._host.peers.collect(self._spec.name) if self._host.peers else []


_HANDLERS: dict[type, Callable[[Device, Any], orders.Body]] = {
    orders.Introduce: Device._introduce,
    orders.ProbeLinks: Device._probe_links,
    orders.OpenLinks: Device._open_links,
    orders.Lend: Device._lend,
    orders.Assign: Device._assign,
    orders.Train: Device._train,
    orders.SendBlocks: Device._send_blocks,
    orders.SaveState: Device._save_state,
    orders.RestoreState: Device._restore_state,
}
