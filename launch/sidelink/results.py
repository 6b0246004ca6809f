"""Reading a run folder."""

import csv
import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sidelink_server.record.folder import current_summary
from sidelink_shared.config import scenario_file
from sidelink_shared.config.scenario import Scenario
from sidelink_shared.errors import InputError

Row = dict[str, Any]

_TEXT_COLUMNS = {"device", "from", "to", "status", "placement", "time", "kind", "detail"}


@dataclass(frozen=True)
class Run:
    """A run folder. Each table is a list of dicts, which `pandas.DataFrame` accepts; an empty cell is None."""

    folder: Path
    summary: dict[str, Any]

    @cached_property
    def scenario(self) -> Scenario:
        return scenario_file.read(self.folder / "scenario.toml", {})

    @cached_property
    def rounds(self) -> list[Row]:
        return self._table("rounds")

    @cached_property
    def devices(self) -> list[Row]:
        return self._table("devices")

    @cached_property
    def transfers(self) -> list[Row]:
        return self._table("transfers")

    @cached_property
    def events(self) -> list[Row]:
        return self._table("events")

    @cached_property
    def fleet(self) -> dict[str, Any]:
        """`label_names`, and in `devices` each profile with its samples and label counts after the transfers."""
        path = self.folder / "fleet.json"
        return json.loads(path.read_bytes()) if path.exists() else {"label_names": [], "devices": []}

    @cached_property
    def weights(self) -> NDArray[np.float32]:
        return self._arrays("model.npz")["weights"]

    @cached_property
    def shards(self) -> dict[str, NDArray[np.int64]]:
        """Row numbers in the training set, under `before.<device>` and `after.<device>`."""
        return self._arrays("shards.npz")

    def _arrays(self, name: str) -> dict[str, Any]:
        if not (self.folder / name).exists():
            raise InputError(f"{self.folder}: the run ended before it wrote {name}")
        with np.load(self.folder / name, allow_pickle=False) as file:
            return dict(file)

    def _table(self, name: str) -> list[Row]:
        path = self.folder / f"{name}.csv"
        if not path.exists():
            return []
        try:
            with path.open(encoding="utf-8-sig", newline="") as file:
                return [parse_row(row) for row in csv.DictReader(file)]
        except (ValueError, TypeError, AttributeError, csv.Error) as error:
            raise InputError(f"{path}: not as the run wrote it: {error}") from None


def read_run(folder: str | Path) -> Run:
    """The summary's status is `running` for as long as a run holds the folder."""
    return Run(Path(folder), current_summary(Path(folder)))


def parse_row(row: dict[str, str]) -> Row:
    return {
        key: None if not text else text if key in _TEXT_COLUMNS else int(text) if text.isdigit() else float(text)
        for key, text in row.items()
    }
