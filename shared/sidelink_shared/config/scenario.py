"""The scenario: every setting of an experiment, frozen and validated once. docs/scenario.md explains each key."""

import math
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Discriminator, Field, Tag, model_validator

from sidelink_shared.config import limits
from sidelink_shared.config.conflicts import conflicts
from sidelink_shared.config.data import Data as Data
from sidelink_shared.config.data import TraceSource
from sidelink_shared.config.fields import (
    Count,
    Metres,
    Name,
    NonNegative,
    NonNegativeOrDrawn,
    Number,
    Positive,
    PositiveOrDrawn,
    SamplesOrDrawn,
    Section,
    Share,
    ShareOrDrawn,
    Whole,
    named_or_own,
)
from sidelink_shared.config.methods import Method

FORMAT = 1

ClockName = Literal["emulated", "virtual", "host"]

# A fleet with drawn values has a group for each device, and each device asks for the count.
_LAST_COUNTED: list[Any] = [None, 0]


class Model(Section):
    kind: Annotated[str, named_or_own("ssvm", "softmax", "mlp")] = "ssvm"
    hidden: Annotated[tuple[Count, ...], Field(min_length=1)] = (64,)
    device: str = "cpu"
    l2: NonNegative = 0.01
    flops_per_sample: Positive | None = None
    bits: Positive | None = None


class Training(Section):
    rounds: Annotated[Count, Field(le=limits.ROUNDS)] = 40
    local_steps: Annotated[Count, Field(le=limits.LOCAL_STEPS)] = 5
    learning_rate: Positive = 0.01
    batch_size: Count | None = None
    algorithm: str = "sgd"
    momentum: Annotated[Number, Field(ge=0, lt=1)] = 0.0
    learning_rate_decay: Annotated[Number, Field(gt=0, le=1)] = 1.0
    deadline_s: Positive | None = None
    partial_work: bool = False
    centralised: bool = False
    target_accuracy: Annotated[Number, Field(gt=0, le=1)] | None = None
    target_rounds: Count = 1
    score_every: Count = 1


class Selection(Section):
    devices: Count | None = None
    policy: str = "random"
    extra: Annotated[Number, Field(ge=0, le=limits.DEVICES)] = 0.0
    concurrency: Count | None = None


class Compression(Section):
    method: str = "off"
    bits: Annotated[Count, Field(le=16)] = 8
    share: Annotated[Number, Field(gt=0, le=1)] = 0.01


class Strategy(Section):
    name: str = "FedAvg"
    options: dict[str, bool | int | float | str] = {}


class Radio(Section):
    bandwidth_hz: Positive = 100e6
    noise_dbm_per_hz: Annotated[Number, Field(ge=-300, le=0)] = -174
    server_power_w: Positive = 50
    path_loss_db_at_1m: Annotated[Number, Field(ge=0, le=300)] = 15.3
    path_loss_exponent: Annotated[Number, Field(ge=0, le=10)] = 3.76
    cell_radius_m: Annotated[Metres, Field(gt=0)] = 200
    downlink: Literal["broadcast", "unicast"] = "broadcast"


class D2D(Section):
    policy: Annotated[str, named_or_own("off", "balance", "mix")] = "balance"
    neighbours: Count | None = None
    range_m: Positive | None = None
    budget: Share = 1.0
    mix_time: NonNegative | None = None
    shared_radio: bool = False
    replan: bool = True
    recall_after_s: NonNegative = 60.0


class Edge(Section):
    policy: Annotated[str, named_or_own("off", "learned", "q-learning", "exact", "all", "random")] = "off"
    task: Literal["step", "round"] = "step"
    network: Path | None = None
    cores: Count = 3
    clock_hz: Positive = 3e9
    flops_per_cycle: Positive = 16
    keep_blocks: bool = True
    energy_weight: NonNegative = 0.0


class Change(Section):
    """From `round` on, a device or a whole group runs at these multiples of its first speeds."""

    device: Name
    round: Count
    cpu_factor: Positive = 1.0
    uplink_factor: Positive = 1.0


class World(Section):
    fading: Literal["none", "rayleigh"] = "none"
    coherence_s: Positive = 0.01
    cpu_jitter: Annotated[Number, Field(ge=0, le=2)] = 0.0
    latency_s: NonNegative = 0.0
    dropout: Annotated[Number, Field(ge=0, lt=1)] = 0.0
    changes: tuple[Change, ...] = ()


class Runtime(Section):
    clock: ClockName = "emulated"
    transport: Literal["grpc", "memory"] | None = None  # gRPC, but memory for a study on the virtual clock
    speed: Positive = 1.0
    processes: Annotated[Count, Field(le=limits.PROCESSES)] | None = None
    min_devices: Count = 1
    heartbeat_timeout_s: Annotated[Number, Field(ge=0.5, le=86_400)] = 10.0
    restart_after_s: NonNegative | None = None


class App(Section):
    """A user's own Flower project, which replaces the data, the model, the training and the strategy."""

    path: Path
    run_config: dict[str, Any] = {}  # may be nested; checked against the project's own
    host_flops_per_s: Positive = 48e9


class Spells(Section):
    """The means of exponential spells online and offline."""

    online_s: Annotated[Positive, Field(ge=0.001)]
    offline_s: Annotated[Positive, Field(ge=0.001)]


def _availability_form(value: Any) -> str:
    return "(spells)" if isinstance(value, dict | Spells) else "(list)" if isinstance(value, list | tuple) else "(file)"


Availability = Annotated[
    Annotated[Spells, Tag("(spells)")]
    | Annotated[tuple[tuple[NonNegative, NonNegative], ...], Tag("(list)")]
    | Annotated[Path, Tag("(file)")],
    Discriminator(_availability_form),
]


class Group(Section):
    """Devices of one kind. They are named `<name>-<n>`; groups that share a name share one count."""

    name: Name = "device"
    count: Annotated[Count, Field(le=limits.DEVICES)] = 1
    clock_hz: PositiveOrDrawn
    flops_per_cycle: PositiveOrDrawn = 8.0
    cpu_power_w: NonNegativeOrDrawn = 0.6
    tx_power_w: PositiveOrDrawn = 2.0
    samples: SamplesOrDrawn | None = None
    positions_m: tuple[tuple[Metres, Metres], ...] | None = None
    private_fraction: ShareOrDrawn = 0.0
    lends_to: tuple[Name, ...] | None = None
    uses_edge: bool = True
    shares_label_counts: bool = True
    uplink_bps: PositiveOrDrawn | None = None
    downlink_bps: PositiveOrDrawn | None = None
    d2d_bps: PositiveOrDrawn | None = None
    uplink_trace: TraceSource | None = None
    downlink_trace: TraceSource | None = None
    availability: Availability | None = None
    data: Path | None = None

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.positions_m is not None and len(self.positions_m) != self.count:
            raise ValueError(f"positions_m has {len(self.positions_m)} positions, but count is {self.count}")
        if isinstance(self.availability, tuple) and any(end <= start for start, end in self.availability):
            raise ValueError("availability should list [start_s, end_s] pairs, each ending after it starts")
        return self


class Scenario(Section):
    format: Whole = FORMAT
    seed: Annotated[Whole, Field(ge=0, lt=2**63)] = 0
    python_path: tuple[Path, ...] = ()
    data: Data = Field(default_factory=Data)
    model: Model = Field(default_factory=Model)
    training: Training = Field(default_factory=Training)
    selection: Selection = Field(default_factory=Selection)
    compression: Compression = Field(default_factory=Compression)
    strategy: Strategy = Field(default_factory=Strategy)
    radio: Radio = Field(default_factory=Radio)
    d2d: D2D = Field(default_factory=D2D)
    edge: Edge = Field(default_factory=Edge)
    world: World = Field(default_factory=World)
    runtime: Runtime = Field(default_factory=Runtime)
    app: App | None = None
    methods: tuple[Method, ...] = ()
    devices: Annotated[tuple[Group, ...], Field(min_length=1)]

    @property
    def device_count(self) -> int:
        groups, count = _LAST_COUNTED
        if groups is not self.devices:
            _LAST_COUNTED[:] = self.devices, (count := sum(group.count for group in self.devices))
        return count

    @property
    def cohort(self) -> int:
        """How many replies make a round. A strategy's `fraction_train` is a share of the whole fleet."""
        count, options = self.device_count, self.strategy.options
        fraction, least = options.get("fraction_train", 1), options.get("min_train_nodes", 1)
        if self.selection.devices or isinstance(fraction, str) or isinstance(least, str):
            return self.selection.devices or count
        return min(count, max(1, int(least), int(round(count * fraction, 6))))

    @property
    def invited(self) -> int:
        """How many devices are at work at once, if that many can be."""
        wanted = self.selection.concurrency or math.ceil(round(self.cohort * (1 + self.selection.extra), 6))
        return min(wanted, self.device_count)

    @property
    def own_modules(self) -> list[str]:
        """The top-level modules and packages that are named in a `module:attr`."""
        names: tuple[str, ...] = (self.model.kind, self.d2d.policy, self.edge.policy, self.strategy.name)
        names += (self.selection.policy, self.training.algorithm, self.compression.method)
        return sorted({name.partition(":")[0].partition(".")[0] for name in names if ":" in name})

    @property
    def steady(self) -> bool:
        """Whether every device keeps its speeds and takes part in every round."""
        world = self.world
        traced = any(
            group.uplink_trace or group.downlink_trace or group.availability is not None for group in self.devices
        )
        drawn = world.fading != "none" or world.cpu_jitter or world.dropout
        sampled = self.cohort < self.device_count or self.selection.concurrency
        return not (drawn or sampled or world.changes or traced or self.runtime.clock == "host")

    @model_validator(mode="after")
    def _fleet_size(self) -> Self:
        if self.device_count > limits.DEVICES:
            raise ValueError(f"devices: {self.device_count:,} devices are past the limit of {limits.DEVICES:,}")
        if self.runtime.min_devices > self.device_count:
            raise ValueError(f"runtime.min_devices: the fleet has only {self.device_count} devices")
        for key in ("devices", "concurrency"):
            if (getattr(self.selection, key) or 0) > self.device_count:
                raise ValueError(f"selection.{key}: the fleet has only {self.device_count} devices")
        return self

    @model_validator(mode="after")
    def _methods_combine(self) -> Self:
        if reason := next(conflicts(self), None):
            raise ValueError(reason)
        return self
