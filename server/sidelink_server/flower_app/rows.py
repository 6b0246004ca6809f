"""The rows of a Flower project's round: each message's part in it, summed by device."""

import dataclasses
from collections.abc import Mapping, Sequence, Set

from sidelink_server.flower_app.exchange import Exchange
from sidelink_server.flower_app.metrics import TRAIN
from sidelink_server.record.rows import DeviceRow, Finished
from sidelink_server.rounds.accounts import account

_SUMMED = (
    *("download_s", "compute_s", "upload_s", "energy_j"),
    *("measured_s", "measured_compute_s", "bytes_down", "bytes_up"),
)


def close(
    number: int,
    span_s: tuple[float, float],
    exchanges: Sequence[Exchange],
    asked_anew: Set[int],
    held: Mapping[str, int],
) -> tuple[Finished, list[Exchange]]:
    """The round, and the exchanges that go on into the next. `held` has the samples that devices have stated.

    A reply that the ServerApp has not taken is `late` if its device is `asked_anew`, or if a whole round has passed
    without the app asking for it. Until then its device is `working`.
    """
    (start_s, end_s), rows, going_on = span_s, dict[int, DeviceRow](), []
    done = Finished(number, [], modelled_s=end_s - start_s)
    for exchange in exchanges:
        status, taken = exchange.flight.status, exchange.measured_s is not None
        over = exchange.priced and (taken or exchange.due_s <= end_s)
        if not taken and status not in ("absent", "lost") and (status == "trained" or not over):
            forgotten = max(exchange.wave.round, exchange.asked_in) < number
            status = "late" if forgotten or exchange.index in asked_anew else "working"
        if goes_on := status == "working" or not over:
            going_on.append(exchange)
        if status != "lost":
            row = _row(done, exchange, status, start_s, exchange.flight.took_s if over else None)
            if not goes_on and exchange.reply:
                row.measured_compute_s = exchange.reply.cpu_s
            row.samples, row.measured_s = held.get(row.device, 0), exchange.measured_s or 0.0
            _merge(rows, exchange, row)
    done.rows = [rows[index] for index in sorted(rows)]
    done.averaged = sum(row.status == "trained" for row in done.rows)
    done.asynchronous = any(row.status == "working" for row in done.rows)
    return done, going_on


def _row(done: Finished, exchange: Exchange, status: str, start_s: float, took_s: float | None) -> DeviceRow:
    """Adds what is newly wasted to `done`, and takes back the waste of a late reply that is wanted after all."""
    flight = exchange.flight
    if exchange.priced:
        flight.offset_s, flight.from_s = flight.invitation.start_s - start_s, flight.to_s
        flight.to_s = max(0.0, done.modelled_s - flight.offset_s) if took_s is None else took_s
    part = dataclasses.replace(flight, status=status, offset_s=min(flight.offset_s, done.modelled_s))
    own = account(done.round, [part], {part.device: part} if status == "working" else {})
    done.wasted_j += own.wasted_j - exchange.wasted[0]
    done.wasted_s += own.wasted_s - exchange.wasted[1]
    exchange.wasted = own.wasted_j, own.wasted_s
    (row,) = own.rows
    row.compute_s, row.offload_s = row.compute_s + row.offload_s, 0.0  # a sleep is its only wait
    return row


def _merge(rows: dict[int, DeviceRow], exchange: Exchange, row: DeviceRow) -> None:
    """A device's status is that of its last training, unless that is still under way after one that ended."""
    status = row.status if exchange.category == TRAIN or row.status == "absent" else "idle"
    if (first := rows.setdefault(exchange.index, row)) is row:
        row.status = status
        return
    for key in _SUMMED:
        setattr(first, key, getattr(first, key) + getattr(row, key))
    if first.status == "idle" or (exchange.category == TRAIN and status != "working"):
        first.status = status
