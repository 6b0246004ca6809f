"""The tables and the summary of a run folder, written as the run goes."""

import contextlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from sidelink_server.record import checkpoint, files
from sidelink_server.record import folder as run_folder
from sidelink_server.record.totals import Event, Totals
from sidelink_shared.config.scenario import Runtime
from sidelink_shared.errors import explain
from sidelink_shared.system import clock
from sidelink_shared.transport.orders import Report

_COLUMNS = {
    "rounds": "round modelled_s measured_s accuracy loss train_loss devices transfer_s energy_j overhead_s scoring_s "
    "wall_s",
    "devices": "round device status samples transfer_s download_s compute_s offload_s upload_s waiting_s measured_s "
    "measured_compute_s bytes_d2d bytes_down bytes_up bytes_edge energy_j placement components_offloaded "
    "offloaded_share",
    "transfers": "round from to samples bytes start_s modelled_s measured_s",
    "events": "round time kind device detail",
}
_EVENTS_IN_SUMMARY = 200
_LATE_SHARE, _LATE_S = 0.05, 0.001  # a round is late if it overruns by more than both together


@dataclass
class Sent:
    """One device's part in the transfers before a round."""

    transfer_s: float = 0.0
    energy_j: float = 0.0
    bytes: int = 0


@dataclass
class Transfers:
    """All that moved before a round."""

    modelled_s: float = 0.0
    measured_s: float = 0.0
    by_device: dict[str, Sent] = field(default_factory=dict)
    loans: list[dict[str, Any]] = field(default_factory=list)  # rows of transfers.csv


@dataclass(frozen=True)
class Score:
    accuracy: float | None = None
    loss: float | None = None
    scoring_s: float = 0.0


@dataclass(frozen=True)
class Finished:
    """A round that has ended. Round 0 has transfers only."""

    round: int
    reports: Mapping[str, Report]
    transfers: Transfers = field(default_factory=Transfers)
    modelled_s: float = 0.0  # like measured_s, without the transfers
    measured_s: float = 0.0
    score: Score = field(default_factory=Score)
    train_loss: float | None = None
    averaged: int = 0


class Position(checkpoint.TableMarks):
    """How far a recorder had come."""

    totals: Totals = Totals()


class Recorder:
    def __init__(self, folder: Path, runtime: Runtime, commanded_at: float, position: Position | None = None) -> None:
        """With the position of a checkpoint that has been read, go on from there."""
        position = position or Position()
        self.folder, self._runtime, self.totals = folder, runtime, position.totals
        self._wall_origin = commanded_at - self.totals.wall_s
        self.round = 0  # the one under way
        self._summary = run_folder.read_summary(folder)
        self._tables = {
            name: files.Table(folder / f"{name}.csv", columns.split(), keep=name in position.table_bytes)
            for name, columns in _COLUMNS.items()
        }
        if not position.table_bytes:
            if cause := checkpoint.why_restarted(folder):
                self.event("restarted", None, cause)
        elif self.position().table_crcs != position.table_crcs:
            checkpoint.move_marks(folder, self.position())

    def position(self) -> Position:
        sizes = {name: table.size for name, table in self._tables.items()}
        crcs = {name: table.crc for name, table in self._tables.items()}
        return Position(totals=self.totals, table_bytes=sizes, table_crcs=crcs)

    def note(self, facts: Mapping[str, Any]) -> None:
        """Further keys for the summary."""
        self._summary |= facts

    def event(self, kind: str, device: str | None, detail: str) -> None:
        """`detail` must start with our own words, so that no spreadsheet takes it for a formula."""
        time = datetime.now(UTC).isoformat(timespec="milliseconds")
        event = Event(round=self.round, time=time, kind=kind, device=device, detail=" ".join(detail.split()))
        self._tables["events"].append([vars(event)])
        self.totals.event_counts[kind] = self.totals.event_counts.get(kind, 0) + 1
        if len(self.totals.events) < _EVENTS_IN_SUMMARY:
            self.totals.events.append(event)

    def add_round(self, done: Finished) -> None:
        transfers, totals = done.transfers, self.totals
        modelled_s, measured_s = transfers.modelled_s + done.modelled_s, transfers.measured_s + done.measured_s
        rows = list(_device_rows(done, modelled_s))
        energy_j = sum(row["energy_j"] for row in rows)
        slowest_s = max((report.measured_s for report in done.reports.values()), default=0.0)
        self._tables["devices"].append(rows)
        self._tables["transfers"].append(loan | {"round": done.round} for loan in transfers.loans)
        times = {"modelled_s": modelled_s, "measured_s": measured_s, "transfer_s": transfers.modelled_s}
        totals.wall_s = times["wall_s"] = clock.now() - self._wall_origin
        training = {"round": done.round, "train_loss": done.train_loss, "devices": done.averaged, "energy_j": energy_j}
        self._tables["rounds"].append(
            [times | training | vars(done.score) | {"overhead_s": done.measured_s - slowest_s}]
        )

        totals.rounds_done, totals.accuracy, totals.loss = done.round, done.score.accuracy, done.score.loss
        totals.modelled_s += modelled_s
        totals.measured_s += measured_s
        totals.scoring_s += done.score.scoring_s
        totals.overhead_s += done.measured_s - slowest_s
        totals.energy_j += energy_j
        totals.bytes += sum(row["bytes_d2d"] + row["bytes_down"] + row["bytes_up"] + row["bytes_edge"] for row in rows)
        totals.idle_device_s += (idle_s := sum(row["waiting_s"] for row in rows))
        totals.busy_device_s += modelled_s * len(rows) - idle_s
        totals.samples_moved += sum(loan["samples"] for loan in transfers.loans)
        totals.components_offloaded += sum(report.components_offloaded for report in done.reports.values())
        due_s = modelled_s / self._runtime.speed
        if self._runtime.clock == "emulated" and measured_s > due_s * (1 + _LATE_SHARE) + _LATE_S:
            totals.late_rounds.append(done.round)
            totals.late_s += measured_s - due_s

    @contextlib.contextmanager
    def outcome(self) -> Iterator[None]:
        """Write the summary however the block ends. On a full disk the last one stands, which says `interrupted`."""
        try:
            yield
        except BaseException as error:
            with contextlib.suppress(OSError):
                self.write_summary(*(("failed", explain(error)) if isinstance(error, Exception) else ()))
            raise
        self.write_summary("complete")

    def write_summary(self, status: str = "interrupted", error: str | None = None) -> None:
        summary = self._summary | self.totals.model_dump() | {"status": status, "error": error}
        run_folder.write_summary(self.folder, summary)


def _device_rows(done: Finished, round_s: float) -> Iterable[dict[str, Any]]:
    for name, report in done.reports.items():
        sent = done.transfers.by_device.get(name) or Sent()
        yield vars(report) | {
            "round": done.round,
            "device": name,
            "transfer_s": sent.transfer_s,
            "waiting_s": max(0.0, round_s - sent.transfer_s - report.modelled_s),
            "bytes_d2d": sent.bytes,
            "energy_j": report.energy_j + sent.energy_j,
        }
