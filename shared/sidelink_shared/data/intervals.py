"""When devices are online: a table with the columns start_s and end_s, and optionally device."""

from pathlib import Path

from sidelink_shared.config import limits
from sidelink_shared.data.table import fold, open_table


def read_intervals(path: Path, device: str) -> tuple[tuple[float, float], ...]:
    with open_table(path, limits.TABLE_BYTES, lambda cells: "start_s" in map(fold, cells), "column start_s") as table:
        rows = [(line, dict(zip(map(fold, table.first[1]), cells, strict=True))) for line, cells in table.records()]
        return tuple(
            (table.number(row["start_s"], line, "start_s"), table.number(row["end_s"], line, "end_s"))
            for line, row in rows
            if row.get("device", device) == device
        )
