"""Ordering loans, and giving each its turn on its link."""

from collections.abc import Sequence

from sidelink_server.loans.ledger import Ledger
from sidelink_server.planning.links import links
from sidelink_server.planning.plan import Move, PlanningProblem
from sidelink_server.record.recorder import Sent, Transfers
from sidelink_server.rounds.membership import Membership
from sidelink_shared import seeds
from sidelink_shared.system import channel, clock
from sidelink_shared.transport import orders
from sidelink_shared.transport.orders import Deliveries, Delivery, Lend, Loan

Failed = list[tuple[Move, str]]


def carry_out(
    question: PlanningProblem,
    moves: Sequence[Move],
    membership: Membership,
    ledger: Ledger,
    epoch: int,
    account: Transfers,
) -> Failed:
    """Have the owners send, enter what arrived in the ledger, and add the cost to `account`."""
    turns = _turns(question, moves)
    loans = [
        Loan(
            borrower=move.receiver,
            address=membership.known[move.receiver].address,
            samples=move.samples,
            by_label=move.by_label,
            start_s=start_s,
            end_s=end_s,
        )
        for move, (start_s, end_s) in zip(moves, turns, strict=True)
    ]
    owners = [move.sender for move in moves]
    if question.job.scenario.runtime.clock == "emulated":
        _open_links(membership, _by_owner(membership, owners, loans))
    print(f"before round {question.first_round}: ordering {len(loans)} loans")  # to the server's log
    began = clock.now()
    deliveries = _order(membership, epoch, ledger.lent(), owners, loans)
    account.measured_s += clock.now() - began
    tx_power_w = {profile.name: profile.tx_power_w for profile in question.profiles}
    latency_s, failed = question.job.scenario.world.latency_s, []
    busy_until: dict[str, float] = {}
    for move, loan, delivery in zip(moves, loans, deliveries, strict=True):
        if delivery.failure:
            failed.append((move, delivery.failure))
            continue
        ledger.enter(move, delivery.rows)
        sent = account.by_device.setdefault(move.sender, Sent())
        sent.energy_j += tx_power_w[move.sender] * (loan.end_s - loan.start_s - latency_s)
        sent.bytes += delivery.bytes
        for name in (move.sender, move.receiver):
            busy_until[name] = max(busy_until.get(name, 0.0), loan.end_s)
        times = {"start_s": loan.start_s, "modelled_s": loan.end_s - loan.start_s, "measured_s": delivery.measured_s}
        account.loans.append(
            {"from": move.sender, "to": move.receiver, "samples": move.samples, "bytes": delivery.bytes} | times
        )
    for name, end_s in busy_until.items():
        account.by_device.setdefault(name, Sent()).transfer_s += end_s
    account.modelled_s += max(busy_until.values(), default=0.0)
    return failed


def deliver_again(membership: Membership, ledger: Ledger, epoch: int) -> bool:
    """Put every loan back in place after a restart, unpaced, since the run has paid for it. True if all arrived."""
    entries = dict(ledger.entries)
    loans = [
        Loan(borrower=e.borrower, address=membership.known[e.borrower].address, samples=len(e.rows), rows=e.rows)
        for e in entries.values()
    ]
    for pair, delivery in zip(
        entries, _order(membership, epoch, {}, [owner for owner, _ in entries], loans), strict=True
    ):
        if delivery.failure:
            del ledger.entries[pair]
    return len(ledger.entries) == len(entries)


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
    membership.ask(orders.DIAL, {owner: orders.Peers(addresses=each) for owner, each in peers.items()}, orders.Body)


def _order(
    membership: Membership, epoch: int, lent: dict[str, orders.Rows], owners: list[str], loans: list[Loan]
) -> list[Delivery]:
    """One delivery for each loan. A loan counts only if its owner reports as many distinct samples of its own."""
    by_owner, sent_at = _by_owner(membership, owners, loans), membership.sent_at()
    bodies = {o: Lend(epoch=epoch, sent_at=sent_at, already_lent=lent.get(o, []), loans=by_owner[o]) for o in by_owner}
    results = {}
    for owner, answer in membership.ask(orders.LEND, bodies, Deliveries).items():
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


def _turns(question: PlanningProblem, moves: Sequence[Move]) -> list[tuple[float, float]]:
    """Each move's modelled start and end. The two directions of a link take turns, and it fades as one."""
    job, profiles = question.job, question.profiles
    scenario, network = job.scenario, links(job, profiles)
    place = {profile.name: n for n, profile in enumerate(profiles)}
    free_at: dict[tuple[int, ...], float] = {}
    turns = []
    for move in moves:
        sender, receiver = place[move.sender], place[move.receiver]
        pair = tuple(sorted((profiles[sender].index, profiles[receiver].index)))
        bps = float(network.bps[sender, receiver])
        if scenario.world.fading == "rayleigh" and scenario.runtime.clock != "host":
            fade = seeds.stream(scenario.seed, "link fading", question.first_round, *pair).exponential()
            bps = float(channel.faded_bps(bps, network.band_hz, fade))
        start_s = free_at.get(pair, 0.0)
        free_at[pair] = start_s + job.sample_bits * move.samples / bps
        turns.append((start_s, free_at[pair] + scenario.world.latency_s))
    return turns
