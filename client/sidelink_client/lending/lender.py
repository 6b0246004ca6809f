"""Sending loans to other devices, each link held to its modelled rate."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import grpc

from sidelink_client.lending import peer
from sidelink_client.lending.shard import Refusal, Shard
from sidelink_shared import seeds
from sidelink_shared.config.job import Job
from sidelink_shared.data.samples import Indices
from sidelink_shared.system import clock
from sidelink_shared.transport import chunks, rpc
from sidelink_shared.transport.network import Caller
from sidelink_shared.transport.orders import Deliveries, Delivery, Lend, Loan
from sidelink_shared.transport.peer_pb2 import LoanChunk

_LEND, _PROBE = peer.SERVICE.methods_by_name["Lend"], peer.SERVICE.methods_by_name["Probe"]
_LANES = 8  # links that are really served at once; further links share these threads in turn
_ATTEMPTS = 2
_WORTH_RETRYING = (grpc.StatusCode.DATA_LOSS, grpc.StatusCode.UNAVAILABLE)


@dataclass
class _Sending:
    loan: Loan
    positions: Indices | None = None
    failure: str | None = None
    bytes: int = 0
    measured_s: float = 0.0


def dial(caller: Caller, addresses: dict[str, str]) -> None:
    """Open the links to these peers. One that fails is reported when its loan does."""
    with ThreadPoolExecutor(_LANES) as pool:
        list(pool.map(lambda name: caller.answers(addresses[name], name, _PROBE), addresses))


class Lender:
    """Carries out one order."""

    def __init__(self, job: Job, shard: Shard, caller: Caller, order: Lend) -> None:
        self._job, self._shard, self._caller, self._order = job, shard, caller, order
        self._began = clock.now()
        self._pacer = clock.Pacer(job.scenario.runtime, order.sent_at)

    def lend(self) -> Deliveries:
        sendings = self._choose()
        accepted = [sending for sending in sendings if not sending.failure]
        if self._order.sent_at is None or self._job.scenario.runtime.clock == "host":
            with ThreadPoolExecutor(_LANES) as pool:
                list(pool.map(self._serve, [accepted[lane::_LANES] for lane in range(min(_LANES, len(accepted)))]))
        else:  # on loopback a call waits for nothing but the CPU, so threads would only add to the work
            self._serve(accepted)
        answer = Deliveries(loans=[self._delivery(sending) for sending in sendings])
        self._pacer.wait_until(max((sending.loan.end_s for sending in accepted if not sending.failure), default=0))
        return answer

    def _choose(self) -> list[_Sending]:
        taken = list(self._order.already_lent)
        sendings = [_Sending(loan) for loan in self._order.loans]
        for sending in sendings:
            rng = seeds.stream(self._job.scenario.seed, f"loan to {sending.loan.borrower}", self._shard.spec.index)
            try:
                sending.positions = self._shard.choose(sending.loan, taken, rng)
                taken += self._shard.own.rows[sending.positions].tolist()
            except Refusal as refusal:
                sending.failure = f"refused: {refusal}"
        return sendings

    def _serve(self, sendings: list[_Sending]) -> None:
        """Each chunk leaves when the modelled link would start on it."""
        size = chunks.samples_per_chunk(self._job.shape)
        schedule = [
            (loan.start_s + (loan.end_s - loan.start_s) * offset / loan.samples, offset, sending)
            for sending in sendings
            for loan in [sending.loan]
            for offset in range(0, loan.samples, size)
        ]
        for start_s, offset, sending in sorted(schedule, key=lambda entry: entry[0]):
            if not sending.failure:
                self._pacer.wait_until(start_s)
                self._send(sending, offset, size)

    def _send(self, sending: _Sending, offset: int, size: int) -> None:
        assert sending.positions is not None
        spec, loan = self._shard.spec, sending.loan
        chunk = chunks.encode(
            self._shard.own[sending.positions[offset : offset + size]], offset, len(sending.positions)
        )
        request = LoanChunk(
            owner=spec.name,
            borrower=loan.borrower,
            plan_version=self._order.plan_version,
            edge_allowed=spec.uses_edge,
            label_counts_allowed=spec.shares_label_counts,
            chunk=chunk,
        )
        for _ in range(_ATTEMPTS):
            try:
                self._caller.call(loan.address, loan.borrower, _LEND, request)
            except grpc.RpcError as error:
                sending.failure = rpc.describe(error)
                if error.code() in _WORTH_RETRYING:
                    continue
            else:
                sending.failure = None
                sending.bytes += request.ByteSize()
                sending.measured_s = clock.now() - self._began
            return

    def _delivery(self, sending: _Sending) -> Delivery:
        if sending.failure or sending.positions is None:
            return Delivery(failure=sending.failure)
        rows = self._shard.own.rows[sending.positions].tolist()
        return Delivery(rows=rows, bytes=sending.bytes, measured_s=sending.measured_s)
