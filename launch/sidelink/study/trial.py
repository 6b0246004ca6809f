"""One run of a study, and its figures: over the whole run, and up to the target."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from sidelink.report.history import History
from sidelink.results import read_run
from sidelink.study.censored import Bounds
from sidelink.study.manifest import Entry
from sidelink_shared.errors import InputError

WHOLE_RUN = (
    *("modelled_s", "measured_s", "energy_j", "bytes", "idle_share", "accuracy", "loss"),
    *("rounds_done", "wasted_j", "wasted_s", "samples_sent"),
)
TO_TARGET = {  # each is a column of rounds.csv, summed up to the round that reaches the target
    "time_to_target_s": "modelled_s",
    "energy_to_target_j": "energy_j",
    "bytes_to_target": "bytes",
    "wasted_to_target_j": "wasted_j",
    "wasted_to_target_s": "wasted_s",
    "samples_sent_to_target": "samples_sent",
}
MEASURES = (*WHOLE_RUN, *TO_TARGET)

_FILES = ("scenario.toml", "devices.csv", "fleet.json")  # that a report needs, besides those that are read here
_HOPELESS = ("training diverged", "training.deadline_s:")  # how the errors start that the settings alone cause


@dataclass(frozen=True)
class Target:
    accuracy: float
    hold: int = 1  # scored rounds in a row


@dataclass(frozen=True)
class Trial:
    """Only a complete run has a history and figures."""

    folder: Path
    seed: int
    status: str  # complete, failed, damaged, interrupted, running or pending
    error: str | None = None
    summary: dict[str, Any] = field(default_factory=dict)
    history: History | None = None

    @property
    def hopeless(self) -> bool:
        """It diverged, or nobody met its deadline. It counts as a miss, and running it again would change nothing."""
        return self.status == "failed" and (self.error or "").startswith(_HOPELESS)

    @property
    def settled(self) -> bool:
        return self.status == "complete" or self.hopeless

    def reached(self, target: Target | None) -> int | None:
        """The round at which it did."""
        return self.history.round_reaching(target.accuracy, target.hold) if self.history and target else None

    def cost(self, measure: str, target: Target | None) -> Bounds | None:
        """One of TO_TARGET. A run that missed would have needed more than it spent."""
        if target and self.hopeless:
            return Bounds(math.inf, math.inf)
        if not (target and self.history) or self.history.final_accuracy(1) is None:
            return None
        last = self.reached(target)
        spent = float(getattr(self.history, TO_TARGET[measure]).cumsum()[-1 if last is None else last])
        return None if math.isnan(spent) else Bounds(spent, math.inf if last is None else spent)

    def figures(self, target: Target | None) -> dict[str, float | None]:
        if self.history is None:
            return dict.fromkeys(MEASURES)
        known = self.summary | {"idle_share": idle_share(self.summary)}
        known |= {measure: cost.exact for measure in TO_TARGET if (cost := self.cost(measure, target))}
        return {measure: known.get(measure) for measure in MEASURES}


def read_trial(study: Path, entry: Entry) -> Trial:
    folder = study / entry.folder
    if not (folder / "summary.json").exists():
        return Trial(folder, entry.seed, "failed" if entry.error else "pending", entry.error)
    try:
        run = read_run(folder)
        if run.summary["status"] != "complete":
            error = run.summary["error"] or entry.error
            return Trial(folder, entry.seed, "failed" if error else run.summary["status"], error, run.summary)
        if missing := [name for name in _FILES if not (folder / name).is_file()]:
            raise InputError(f"{folder}: {missing[0]} is missing")
        return Trial(folder, entry.seed, "complete", None, run.summary, History.of(run))
    except InputError as error:
        return Trial(folder, entry.seed, "damaged", str(error))


def idle_share(summary: Mapping[str, Any]) -> float | None:
    total_s = summary["idle_device_s"] + summary["busy_device_s"]
    return summary["idle_device_s"] / total_s if total_s else None
