"""A study's table: in words for people, and as CSV for spreadsheets."""

import csv
import io
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from sidelink.report import text
from sidelink.results import Row
from sidelink.study.results import ESTIMATE, Arm, Study
from sidelink_server.record import files

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


@dataclass(frozen=True)
class Column:
    title: str
    unit: str
    scale: float = 1.0
    decimals: int | None = None  # by default, three significant digits

    @property
    def heading(self) -> str:
        return f"{self.title} ({self.unit})"

    def writer(self, like: float) -> Callable[[float], str]:
        if self.decimals is None:
            return lambda amount: text.number(amount * self.scale, like * self.scale)
        return lambda amount: f"{amount * self.scale:.{self.decimals}f}"


COLUMNS = {
    "modelled_s": Column("Modelled time", "s"),
    "time_to_target_s": Column("Modelled to target", "s"),
    "measured_s": Column("Measured time", "s"),
    "energy_j": Column("Energy", "J"),
    "bytes": Column("Traffic", "MB", 1 / text.MEGABYTE),
    "idle_share": Column("Idle", "%", 100, 1),
    "accuracy": Column("Accuracy", "%", 100, 2),
}


def in_words(study: Study) -> list[list[str]]:
    """A row for each arm: its label, then COLUMNS. A cell's later lines hold its spread and its caveats."""
    rows = []
    for arm in study.arms:
        done, seeds = len(arm.complete), len(arm.trials)
        caveat = f"\n{done} of {seeds} finished" if done < seeds else ""
        rows.append([arm.label + caveat, *(_cell(arm, measure) for measure in COLUMNS)])
    return rows


def notes(study: Study) -> list[str]:
    """What a reader of the table must know."""
    lines = list(study.notes)
    if study.target is not None:
        lines.append(f"The target is {study.target * 100:g}% accuracy.")
    if (seeds := max(len(arm.trials) for arm in study.arms)) > 1:
        lines.append(f"Figures are the mean and the standard deviation over {seeds} seeds.")
    if any(summary["clock"] == "virtual" for summary in study.summaries):
        lines.append("The virtual clock never waits, so measured time is only what the work cost this host.")
    return lines


def warnings(study: Study) -> list[str]:
    lines = [ESTIMATE] if any(summary.get("compute_is_estimate") for summary in study.summaries) else []
    if late := sum(bool(summary["late_rounds"]) for summary in study.summaries):
        lines.append(f"The host fell behind the emulated clock in {text.count(late, 'run')}: measured time runs long.")
    if unfinished := len(study.unfinished):
        lines.append(f"{unfinished:,} of {text.count(len(study.runs), 'run')} did not finish; the table omits those.")
    return lines


def write_csv_files(study: Study) -> None:
    for name, rows in {"table.csv": study.table, "runs.csv": study.runs}.items():
        files.write_text(study.folder / name, as_csv(rows))


def as_csv(rows: list[Row]) -> str:
    file = io.StringIO()
    lines = [list(rows[0]), *(row.values() for row in rows)]
    csv.writer(file).writerows(map(_inert, line) for line in lines)
    return file.getvalue()


def _inert(cell: Any) -> Any:
    """Text that a spreadsheet would run as a formula gets an apostrophe."""
    if cell is None or type(cell) in (int, float):
        return cell
    written = text.value(cell)
    return f"'{written}" if written.lstrip(" ").startswith(_FORMULA_STARTS) else written


def _cell(arm: Arm, measure: str) -> str:
    if not (spread := arm.spreads.get(measure)):
        return "never" if measure == "time_to_target_s" and "accuracy" in arm.spreads else "-"
    write = COLUMNS[measure].writer(spread.mean)
    lines = [write(spread.mean), *([] if spread.sd is None else [f"± {write(spread.sd)}"])]
    return "\n".join(lines + ([f"in {spread.seeds} of {len(arm.complete)}"] * (spread.seeds < len(arm.complete))))
