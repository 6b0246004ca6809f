"""What `sidelink run` says about a user's own Flower project."""

import json
from pathlib import Path
from typing import Any

from sidelink.app_setup import app_overrides
from sidelink.cli.progress import RunProgress
from sidelink.results import Row


class AppProgress(RunProgress):
    """Only the ServerApp knows how many rounds there will be, and its run cannot be resumed."""

    def began(self, folder: Path, rounds: int) -> None:
        self._update(description=f"the app's own output is in {folder / 'logs'}")

    def round_ended(self, row: Row) -> None:
        accuracy = "" if row["accuracy"] is None else f"accuracy {row['accuracy']:.4f}, "
        self._update(completed=row["round"])
        self._say(f"round {row['round']}: {accuracy}an estimated {row['modelled_s']:.3g} s")


def app_settings(app: Path | None) -> list[str]:
    """`--app` as the `--set` options that it stands for."""
    overrides = app_overrides(app).items()
    return [f"{key}={json.dumps(str(value), ensure_ascii=False) if value else 'none'}" for key, value in overrides]


def app_lines(summary: dict[str, Any]) -> dict[str, str]:
    """Lines that replace those of the usual summary."""
    least, most = min(summary["slowdown"].values()), max(summary["slowdown"].values())
    slowdown = f"{least:.3g}" if least == most else f"{least:.3g} to {most:.3g}"
    return {
        "modelled time": f"{summary['modelled_s']:.4g} s, an estimate: compute is CPU time here times {slowdown}",
        "moved": "nothing: sample and compute offloading need Sidelink's model interface",
    }
