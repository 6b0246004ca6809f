"""A device: its samples, and its answer to each of the coordinator's orders."""

import threading
from dataclasses import replace

import numpy as np
from flwr.app import Array, MetricRecord, RecordDict

from sidelink_client import measure
from sidelink_client.host import Host
from sidelink_client.lending.lender import Lender, dial
from sidelink_client.lending.shard import Borrowed, Refusal, Shard
from sidelink_client.training.round import Outcome, Round
from sidelink_client.training.work import Work
from sidelink_shared.config.fleet import DeviceSpec
from sidelink_shared.data.samples import Samples
from sidelink_shared.errors import InputError
from sidelink_shared.offload.steps import Offloader, parse_placement
from sidelink_shared.own_samples import describe
from sidelink_shared.transport import orders
from sidelink_shared.transport.flower_records import filled, weights_record


class Device:
    def __init__(self, host: Host, spec: DeviceSpec, own: Samples) -> None:
        self._host, self._spec = host, spec
        self._shard = Shard(spec, own)
        self._profile = describe(host.job, spec, own)
        self._assigned: tuple[int, Work, Offloader] | None = None
        self._lock = threading.Lock()

    def handle(self, kind: str, content: RecordDict) -> RecordDict:
        handlers = {
            orders.INTRODUCE: self._introduce,
            orders.SURVEY: self._survey,
            orders.DIAL: self._dial,
            orders.LEND: self._lend,
            orders.ASSIGN: self._assign,
            orders.TRAIN: self._train,
        }
        with self._lock:
            return handlers[kind](content)

    def _introduce(self, content: RecordDict) -> RecordDict:
        """The device starts, or starts again, with its own samples and no loans."""
        host, own = self._host, self._shard.own
        if orders.Introduce.read(content).fingerprint != host.job.fingerprint:
            raise InputError("its scenario differs from the server's in the seed, data, model, training or clock")
        self._arrived()
        self._shard.settle([], {}, [])
        self._assigned = None
        edge_flops_per_s = None
        if host.job.scenario.runtime.clock == "host":
            self._profile, edge_flops_per_s = measure.profile(host, describe(host.job, self._spec, own), own)
        return orders.Introduction(
            profile=self._profile,
            address=host.address,
            rows=own.rows.tolist(),
            host_s_per_sample=measure.gradient_cpu_s(host, own) if host.job.scenario.runtime.clock == "emulated" else 0,
            edge_flops_per_s=edge_flops_per_s,
        ).content()

    def _survey(self, content: RecordDict) -> RecordDict:
        return orders.Surveyed(d2d_bps=measure.peers_bps(self._host, orders.Peers.read(content).addresses)).content()

    def _dial(self, content: RecordDict) -> RecordDict:
        dial(self._host.caller, orders.Peers.read(content).addresses)
        return orders.Body().content()

    def _lend(self, content: RecordDict) -> RecordDict:
        return Lender(self._host.job, self._shard, self._host.caller, orders.Lend.read(content)).lend().content()

    def _assign(self, content: RecordDict) -> RecordDict:
        host, order = self._host, orders.Assign.read(content)
        self._shard.settle(order.lent, order.borrowed, self._arrived())
        held, movable = self._shard.held()
        share = order.edge_flops_per_s if host.edge_address and host.job.edge_on else 0.0
        movable = movable if share else movable[:0]
        pinned = len(held) - len(movable)
        offloader = Offloader(host.job, self._profile, host.policy, pinned, len(movable), share, order.down_s)
        if (
            (old := self._assigned)
            and np.array_equal(old[1].rows, held.rows)
            and np.array_equal(old[1].movable, movable)
        ):
            work, offloader.at_edge = old[1], old[2].at_edge
        else:
            work = Work(host, self._spec, held, movable)
        if order.at_edge:
            offloader.at_edge = parse_placement(order.at_edge)
        self._assigned = (order.epoch, work, offloader)
        counts = np.bincount(held.labels, minlength=host.job.shape.labels).tolist()
        told = counts if self._shard.may_tell_label_counts else None
        return orders.Assigned(rows=held.rows.tolist(), label_counts=told).content()

    def _train(self, content: RecordDict) -> RecordDict:
        order = orders.Train.read(content)
        if not self._assigned or self._assigned[0] != order.epoch:
            raise Refusal("it has restarted, and no longer holds what the ledger says")
        _, work, offloader = self._assigned
        weights = content["arrays"]["weights"]
        assert isinstance(weights, Array)
        proximal_mu = content["config"].get("proximal-mu", 0.0)
        assert isinstance(proximal_mu, int | float)
        with np.errstate(all="ignore"):  # the server reports divergence
            outcome = Round(self._host, self._spec, work, offloader, order).train(weights.numpy(), proximal_mu)
        if self._host.job.scenario.runtime.clock == "host":
            outcome = self._learn_speed(offloader, outcome)
        if outcome.weights is None:
            return outcome.report.content()
        metrics = filled(MetricRecord, {"num-examples": len(work.rows), "train_loss": outcome.train_loss})
        records = {"sidelink": outcome.report.record(), "arrays": weights_record(outcome.weights), "metrics": metrics}
        return filled(RecordDict, records)

    def _learn_speed(self, offloader: Offloader, outcome: Outcome) -> Outcome:
        self._profile = offloader.profile = measure.updated(self._host, self._profile, outcome.report)
        return replace(outcome, report=outcome.report.model_copy(update={"flops_per_s": self._profile.flops_per_s}))

    def _arrived(self) -> list[tuple[str, Borrowed]]:
        return self._host.peers.collect(self._spec.name) if self._host.peers else []
