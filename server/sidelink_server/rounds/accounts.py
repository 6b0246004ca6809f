"""What each invitation cost in a round that has closed, as rows for the record."""

from collections.abc import Iterable, Mapping

import numpy as np

from sidelink_server.record.rows import DeviceRow, Finished
from sidelink_server.rounds.flight import Flight
from sidelink_shared.offload.steps import block_sizes, blocks_of, placement_text
from sidelink_shared.system.timeline import Spent
from sidelink_shared.transport.orders import Assigned


def account(round_: int, flights: Iterable[Flight], flying: Mapping[str, Flight]) -> Finished:
    """`flying` are still at work. A device that was really lost has no row, as nothing is known of what it did."""
    done = Finished(round_, rows := [])
    for flight in sorted(flights, key=lambda flight: flight.member.profile.index):
        if flight.status == "lost":
            continue
        ended = flying.get(flight.device) is not flight
        spent = flight.timeline.until(flight.to_s) if flight.timeline else Spent()
        rows.append(_row(round_, flight, spent, ended))
        if ended and flight.status != "trained":
            done.wasted_j, done.wasted_s = done.wasted_j + spent.energy_j, done.wasted_s + spent.busy_s
    return done


def rows_sent_to_edge(flights: Iterable[Flight], assigned: Mapping[str, Assigned]) -> list[int]:
    rows: list[int] = []
    for flight in flights:
        uploads = flight.timeline.block_uploads if flight.timeline else ()
        blocks = sum([blocks for end_s, blocks in uploads if flight.from_s < end_s <= flight.to_s]) if uploads else 0
        if blocks and flight.device in assigned:
            movable = assigned[flight.device].movable
            ends = np.cumsum([0, *block_sizes(len(movable))]).tolist()
            rows += [row for block in blocks_of(blocks) for row in movable[ends[block] : ends[block + 1]]]
    return rows


def _row(round_: int, flight: Flight, spent: Spent, ended: bool) -> DeviceRow:
    status, report = flight.status if ended else "working", flight.report
    before = flight.timeline.until(flight.from_s) if flight.from_s and flight.timeline else None
    part = Spent(*(now - then for now, then in zip(spent, before, strict=True))) if before else spent
    row = DeviceRow(flight.device, status, flight.member.samples, max(0.0, flight.offset_s), *part[:5])
    row.bytes_down = _part(flight.bytes_down, spent.downloaded, part.downloaded)
    row.bytes_up = _part(flight.bytes_up, spent.uploaded, part.uploaded)
    if not report:
        return row
    if report.bytes_edge:  # those of the steps that the device really took, which end when its time does
        taken = report.timeline.until(flight.invitation.allowed_s).worked or 1
        row.bytes_edge = _part(report.bytes_edge, spent.worked / taken, part.worked / taken)
    if ended:
        row.measured_s, row.measured_compute_s = report.measured_s, report.measured_compute_s
        row.placement, row.offloaded_share = placement_text(report.placement), report.offloaded_share
        row.components_offloaded = report.components_offloaded
        row.staleness = round_ - flight.invitation.round if status == "trained" else None
    return row


def _part(total: int, done: float, in_round: float) -> int:
    """Rounded so that the parts of several rounds add up."""
    return total if in_round == 1 else round(total * done) - round(total * (done - in_round))
