"""The figures of summary.json that grow as a run goes on. docs/run-folder.md explains each."""

from pydantic import BaseModel


class Event(BaseModel):
    round: int
    time: str  # UTC
    kind: str
    device: str | None
    detail: str


class Totals(BaseModel):
    rounds_done: int = 0
    accuracy: float | None = None
    loss: float | None = None
    modelled_s: float = 0.0
    measured_s: float = 0.0
    wall_s: float = 0.0
    planned_s: float | None = None
    baseline_s: float | None = None
    reached_target: bool | None = None
    unused: list[str] = []
    startup_s: float | None = None
    plan_s: float = 0.0
    scoring_s: float = 0.0
    overhead_s: float = 0.0
    energy_j: float = 0.0
    bytes: int = 0
    busy_device_s: float = 0.0
    idle_device_s: float = 0.0
    wasted_j: float = 0.0
    wasted_s: float = 0.0
    samples_moved: int = 0
    samples_sent: int = 0
    components_offloaded: int = 0
    late_rounds: list[int] = []
    late_s: float = 0.0
    event_counts: dict[str, int] = {}
    events: list[Event] = []
