"""Ordering loans, and giving each its turn on its link."""

import logging
from collections.abc import Sequence

from sidelink_server.loans.ledger import Ledger
from sidelink_server.planning.links import turns
from sidelink_server.planning.plan import Move, PlanningProblem
from sidelink_server.record.rows import Sent, Transfers
from sidelink_server.rounds.fleet_world import FleetWorld
from sidelink_server.rounds.membership import Membership
from sidelink_shared.system import clock
from sidelink_shared.transport import orders
from sidelink_shared.transport.orders import Deliveries, Delivery, Lend, Loan

Failed = list[tuple[Move, str]]


def carry_out(
    problem: PlanningProblem,
    moves: Sequence[Move],
    membership: Membership,
    world: FleetWorld,
    ledger: Ledger,
    plan_version: int,
    account: Transfers,
) -> Failed:
    """Have the owners send, enter what arrived in the ledger, and add the cost to `account`.

    A loan that one of its devices would go offline in the middle of is paid for until then, and brings nothing.
    """
    known, busy_until = membership.known, dict[str, float]()
    loans, power_w = dict[Move, Loan](), dict[Move, float]()

    def charge(move: Move, start_s: float, end_s: float, size: int) -> None:
        sent = account.by_device.setdefault(move.sender, Sent())
        sending_s = max(0.0, end_s - start_s - problem.job.scenario.world.latency_s)
        sent.energy_j, sent.bytes = sent.energy_j + power_w[move] * sending_s, sent.bytes + size
        for name in (move.sender, move.receiver):
            busy_until[name] = max(busy_until.get(name, 0.0), end_s)

    for move, turn in zip(moves, turns(problem, moves), strict=True):
        power_w[move] = turn.power_w
        leaves_s = float(min(world.until_s[known[name].profile.index] for name in (move.sender, move.receiver)))
        if (left_s := leaves_s - problem.start_s) < turn.end_s:
            charge(move, turn.start_s, left_s, 0)
            continue
        terms = {"samples": move.samples, "by_label": move.by_label, "start_s": turn.start_s, "end_s": turn.end_s}
        loans[move] = Loan.model_validate({"borrower": move.receiver, "address": known[move.receiver].address, **terms})
    owners, failed = [move.sender for move in loans], Failed()
    if problem.job.scenario.runtime.clock == "emulated":
        _open_links(membership, _by_owner(membership, owners, [*loans.values()]))
    logging.getLogger("sidelink").info("before round %d: ordering %d loans", problem.first_round, len(loans))
    began = clock.now()
    deliveries = _order(membership, plan_version, ledger.lent(), owners, [*loans.values()])
    for (move, loan), delivery in zip(loans.items(), deliveries, strict=True):
        if delivery.failure:
            failed.append((move, delivery.failure))
            continue
        ledger.enter(move, delivery.rows)
        charge(move, loan.start_s, loan.end_s, delivery.bytes)
        account.rows += delivery.rows
        times = {"start_s": loan.start_s, "modelled_s": loan.end_s - loan.start_s, "measured_s": delivery.measured_s}
        account.loans.append(
            {"from": move.sender, "to": move.receiver, "samples": move.samples, "bytes": delivery.bytes} | times
        )
    for name, end_s in busy_until.items():
        account.by_device.setdefault(name, Sent()).transfer_s += end_s
    clock.Pacer(problem.job.scenario.runtime, began).wait_until(max(busy_until.values(), default=0.0))
    account.measured_s += clock.now() - began
    account.modelled_s += max(busy_until.values(), default=0.0)
    return failed


def deliver_again(membership: Membership, ledger: Ledger, plan_version: int) -> set[str]:
    """Put every loan back in place after a restart, unpaced, since the run has paid for it.

    Returns the owners of those that did not arrive.
    """
    entries = dict(ledger.entries)
    loans = [
        Loan(borrower=e.borrower, address=membership.known[e.borrower].address, samples=len(e.rows), rows=e.rows)
        for e in entries.values()
    ]
    deliveries = _order(membership, plan_version, {}, [owner for owner, _ in entries], loans)
    ledger.entries = {pair: entries[pair] for pair, d in zip(entries, deliveries, strict=True) if not d.failure}
    return {owner for owner, _ in entries.keys() - ledger.entries.keys()}


def _by_owner(membership: Membership, owners: list[str], loans: list[Loan]) -> dict[str, list[Loan]]:
    """The loans of the owners that are still present."""
    by_owner: dict[str, list[Loan]] = {}
    for owner, loan in zip(owners, loans, strict=True):
        if owner in membership.nodes:
            by_owner.setdefault(owner, []).append(loan)
    return by_owner


def _open_links(membership: Membership, by_owner: dict[str, list[Loan]]) -> None:
    """The model's links stand ready, so the host's cost of opening hundreds of them is no part of the transfer."""
    peers = {owner: {loan.borrower: loan.address for loan in loans} for owner, loans in by_owner.items()}
    membership.ask({owner: orders.OpenLinks(addresses=each) for owner, each in peers.items()}, orders.Body)


def _order(
    membership: Membership, plan_version: int, lent: dict[str, orders.Rows], owners: list[str], loans: list[Loan]
) -> list[Delivery]:
    """One delivery for each loan. A loan counts only if its owner reports as many distinct samples of its own."""
    by_owner, sent_at = _by_owner(membership, owners, loans), membership.sent_at()
    bodies = {
        o: Lend(plan_version=plan_version, sent_at=sent_at, already_lent=lent.get(o, []), loans=by_owner[o])
        for o in by_owner
    }
    results = {}
    for owner, answer in membership.ask(bodies, Deliveries).items():
        if _sound(bodies[owner], answer, membership.known[owner].rows):
            results[owner] = iter(answer.loans)
        else:
            membership.dismiss(owner, "its deliveries do not match the order")
    return [next(results[owner]) if owner in results else Delivery(failure="the owner was lost") for owner in owners]


def _sound(order: Lend, answer: Deliveries, own: orders.Rows) -> bool:
    rows = order.already_lent + [row for delivery in answer.loans for row in delivery.rows]
    return (
        len(answer.loans) == len(order.loans)
        and all(d.failure or len(d.rows) == loan.samples for d, loan in zip(answer.loans, order.loans, strict=True))
        and len(rows) == len(set(rows).intersection(own))
    )
