"""What a checkpoint keeps of a run."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel, Field, model_validator

from sidelink_server.loans.replanning import CoordinatorState
from sidelink_server.record import checkpoint, plain_data
from sidelink_server.record.recorder import Position
from sidelink_server.rounds.device_states import SavedStates
from sidelink_server.rounds.schedule import ScheduleState
from sidelink_shared.errors import InputError
from sidelink_shared.learning.algorithms.base import Update


class Progress(BaseModel):
    target_streak: int = 0  # scored rounds in a row at the target accuracy
    aggregated: bool = False  # whether any round has made new weights
    quickest_miss_s: float | None = None  # the shortest round of a device that missed the deadline
    pool: list[str] = []  # the devices whose samples the edge holds, in centralised training


class Saved(BaseModel):
    """The run works on these objects themselves. What holds arrays or users' values is packed apart, into `packed`."""

    position: Position = Field(default_factory=Position)
    coordinator: CoordinatorState = Field(default_factory=CoordinatorState)
    schedule: ScheduleState = Field(default_factory=ScheduleState)
    states: SavedStates = Field(default_factory=SavedStates)
    progress: Progress = Field(default_factory=Progress)
    packed: dict[str, Any] = {}

    weights: Any = Field(None, exclude=True)  # None before round 0
    algorithm: dict[str, Any] = Field(default_factory=dict, exclude=True)
    strategy: dict[str, Any] = Field(default_factory=dict, exclude=True)
    sent_rows: set[int] = Field(default_factory=set, exclude=True)  # the samples that have ever left their owner

    @model_validator(mode="before")
    @classmethod
    def _from_format_1(cls, saved: Any) -> Any:
        if "standing" not in saved:
            return saved
        old = saved["standing"]
        coordinator = old | {"plan_version": old["epoch"], "estimates": {}}
        at_edge = {name: (None, int(text[::-1], 2)) for name, text in old["at_edge"].items() if text}
        state = {"coordinator": coordinator, "schedule": {"at_edge": at_edge}, "strategy": saved["strategy"]}
        return {"position": saved["position"], "progress": {"aggregated": True}, **state}

    def write(self, folder: Path) -> None:
        arrays = {"weights": self.weights, "sent_rows": np.fromiter(self.sent_rows, np.int64)}
        flights = self.schedule.flights
        loose = {
            "selection.policy": self.schedule.rule,
            "training.algorithm": self.algorithm,
            "strategy": self.strategy,
            "states": self.states.copies,
            "updates": {name: (asdict(f.update), f.start) for name, f in flights.items() if f.update},
        }
        for key, value in loose.items():
            try:
                self.packed[key] = plain_data.pack(value, arrays)
            except plain_data.Opaque as kind:
                hint = "keep it as numbers, strings, arrays, lists and dicts"
                raise InputError(f"{key}: its state holds a {kind}, which cannot be saved; {hint}") from None
        checkpoint.write(folder, self, arrays)

    @classmethod
    def read(cls, folder: Path) -> Saved:
        """A new one, if the run starts from the beginning."""
        if not (found := checkpoint.read(folder, cls)):
            return cls()
        saved, arrays = found
        saved.weights = arrays["weights"]
        if not saved.packed:  # format 1
            saved.strategy["arrays"] = arrays
            saved.sent_rows = {row for loan in saved.coordinator.loans for row in loan.rows}
            return saved
        loose = {key: plain_data.unpack(value, arrays) for key, value in saved.packed.items()}
        saved.schedule.rule, saved.algorithm = loose["selection.policy"], loose["training.algorithm"]
        saved.strategy, saved.states.copies = loose["strategy"], loose["states"]
        saved.sent_rows = set(arrays["sent_rows"].tolist())
        for name, (update, start) in loose["updates"].items():
            saved.schedule.flights[name].update, saved.schedule.flights[name].start = Update(**update), start
        for name in [name for name, flight in saved.schedule.flights.items() if not flight.timeline]:
            del saved.schedule.flights[name]  # on the host clock, its reply had not come
        return saved
