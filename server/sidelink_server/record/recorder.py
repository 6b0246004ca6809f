"""The tables and the summary of a run folder, written as the run goes."""

import contextlib
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from sidelink_server.record import checkpoint, files
from sidelink_server.record import folder as run_folder
from sidelink_server.record.rows import NOT_WAITING, Finished
from sidelink_server.record.totals import Event, Totals
from sidelink_shared.config.scenario import Runtime
from sidelink_shared.errors import explain
from sidelink_shared.system import clock

_COLUMNS = {
    "rounds": "round modelled_s measured_s accuracy loss train_loss devices transfer_s energy_j overhead_s scoring_s "
    "wall_s bytes wasted_j wasted_s samples_sent",
    "devices": "round device status samples transfer_s download_s compute_s offload_s upload_s waiting_s measured_s "
    "measured_compute_s bytes_d2d bytes_down bytes_up bytes_edge energy_j placement components_offloaded "
    "offloaded_share start_s staleness",
    "transfers": "round from to samples bytes start_s modelled_s measured_s",
    "events": "round time kind device detail",
}
_EVENTS_IN_SUMMARY = 200
_LATE_SHARE, _LATE_S = 0.05, 0.001  # a round is late if it overruns by more than both together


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
        transfers, totals, rows = done.transfers, self.totals, done.rows
        modelled_s, measured_s = transfers.modelled_s + done.modelled_s, transfers.measured_s + done.measured_s
        busy_s, idle_s = _complete_rows(done)
        emulated, speed = self._runtime.clock == "emulated", self._runtime.speed
        slowest_s = max([0.0, *(row.measured_s for row in rows)])
        sums = {
            "modelled_s": modelled_s,
            "measured_s": measured_s,
            "energy_j": sum([row.energy_j for row in rows]),
            "bytes": sum([row.bytes_d2d + row.bytes_down + row.bytes_up + row.bytes_edge for row in rows]),
            "overhead_s": max(0.0, done.measured_s - max(slowest_s, emulated * done.modelled_s / speed)),
            "scoring_s": done.score.scoring_s,
            "wasted_j": done.wasted_j,
            "wasted_s": done.wasted_s,
            "samples_sent": done.samples_sent,
        }
        totals.wall_s = clock.now() - self._wall_origin
        self._tables["devices"].append(map(vars, rows))
        self._tables["transfers"].append(loan | {"round": done.round} for loan in transfers.loans)
        training = {"round": done.round, "train_loss": done.train_loss, "devices": done.averaged}
        times = {"transfer_s": transfers.modelled_s, "wall_s": totals.wall_s}
        self._tables["rounds"].append([sums | training | times | vars(done.score)])

        for key, value in sums.items():
            setattr(totals, key, getattr(totals, key) + value)
        totals.rounds_done = done.round
        if done.score.accuracy is not None or done.score.loss is not None:
            totals.accuracy, totals.loss = done.score.accuracy, done.score.loss
        totals.busy_device_s += busy_s
        totals.idle_device_s += idle_s
        totals.samples_moved += sum(loan["samples"] for loan in transfers.loans)
        totals.components_offloaded += sum([row.components_offloaded for row in rows])
        if emulated and measured_s > modelled_s / speed * (1 + _LATE_SHARE) + _LATE_S:
            totals.late_rounds.append(done.round)
            totals.late_s += measured_s - modelled_s / speed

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


def _complete_rows(done: Finished) -> tuple[float, float]:
    """Give each row its round, its transfer and its waiting. Returns the seconds spent busy, and kept waiting."""
    unclaimed, busy_s, idle_s = dict(done.transfers.by_device), 0.0, 0.0
    for row in done.rows:
        row.round = done.round
        if unclaimed and (sent := unclaimed.pop(row.device, None)):
            row.transfer_s, row.bytes_d2d, row.energy_j = sent.transfer_s, sent.bytes, row.energy_j + sent.energy_j
        own_s = row.transfer_s + row.busy_s
        if not done.asynchronous:
            row.waiting_s = max(0.0, done.transfers.modelled_s + done.modelled_s - own_s)
        busy_s += own_s
        idle_s += 0.0 if row.status in NOT_WAITING else max(0.0, row.waiting_s - row.start_s)
    return busy_s, idle_s
