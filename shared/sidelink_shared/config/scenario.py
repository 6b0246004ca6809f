"""The scenario: every setting of an experiment, frozen and validated once. docs/scenario.md explains each key."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Discriminator, Field, Strict, Tag, model_validator

from sidelink_shared.config import limits
from sidelink_shared.config.plugins import REFERENCE

FORMAT = 1

Number = Annotated[float, Strict()]
Whole = Annotated[int, Strict()]
Positive = Annotated[Number, Field(gt=0, le=1e18)]
NonNegative = Annotated[Number, Field(ge=0, le=1e18)]
Share = Annotated[Number, Field(ge=0, le=1)]
Count = Annotated[Whole, Field(ge=1)]
Metres = Annotated[Number, Field(ge=-1e7, le=1e7)]
Name = Annotated[str, Field(pattern=r"^\w[\w .+-]{0,63}$")]
ClockName = Literal["emulated", "virtual", "host"]


def _named_or_own(*names: str) -> AfterValidator:
    def check(value: str) -> str:
        if value not in names and not re.fullmatch(REFERENCE, value):
            raise ValueError(f"should be {', '.join(names)} or your own module:attr")
        return value

    return AfterValidator(check)


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)


class Data(Section):
    source: str = "mnist"
    root: Path | None = None
    task: Literal["parity", "classes"] = "classes"
    partition: Literal["labels", "dirichlet", "iid"] = "iid"
    labels_per_device: Count = 2
    dirichlet_alpha: Positive = 0.5
    label_column: str = "label"
    ignore_columns: tuple[str, ...] = ()
    scale: Literal["auto", "standard", "off"] = "auto"
    test_fraction: Annotated[Number, Field(gt=0, lt=1)] = 0.2
    bits_per_sample: Positive | None = None


class Model(Section):
    kind: Annotated[str, _named_or_own("ssvm", "softmax")] = "ssvm"
    l2: NonNegative = 0.01
    flops_per_sample: Positive | None = None
    bits: Positive | None = None


class Training(Section):
    rounds: Annotated[Count, Field(le=limits.ROUNDS)] = 40
    local_steps: Annotated[Count, Field(le=limits.LOCAL_STEPS)] = 5
    learning_rate: Positive = 0.01
    batch_size: Count | None = None
    deadline_s: Positive | None = None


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


class D2D(Section):
    policy: Annotated[str, _named_or_own("off", "balance", "mix")] = "balance"
    neighbours: Count | None = None
    range_m: Positive | None = None
    budget: Share = 1.0
    mix_time: NonNegative = 0.25
    replan: bool = True


class Edge(Section):
    policy: Annotated[str, _named_or_own("off", "learned", "q-learning", "exact", "all", "random")] = "off"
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
    cpu_jitter: Annotated[Number, Field(ge=0, le=2)] = 0.0
    latency_s: NonNegative = 0.0
    dropout: Annotated[Number, Field(ge=0, lt=1)] = 0.0
    changes: tuple[Change, ...] = ()


class Runtime(Section):
    clock: ClockName = "emulated"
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


class Distribution(Section):
    """Where each device of a group draws its own value from."""

    uniform: tuple[NonNegative, NonNegative] | None = None
    lognormal: tuple[Positive, Annotated[Number, Field(ge=0, le=5)]] | None = None  # median, sigma
    choice: Annotated[tuple[NonNegative, ...], Field(min_length=1)] | None = None

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if [self.uniform, self.lognormal, self.choice].count(None) != 2:
            raise ValueError("should hold exactly one of uniform, lognormal and choice")
        if self.uniform and self.uniform[0] > self.uniform[1]:
            raise ValueError("uniform should be [low, high]")
        return self


def _fixed_or_drawn(value: Any) -> str:
    return "(drawn)" if isinstance(value, dict | Distribution) else "(fixed)"


_Drawn = Annotated[Distribution, Tag("(drawn)")]
_either = Discriminator(_fixed_or_drawn)
PositiveOrDrawn = Annotated[Annotated[Positive, Tag("(fixed)")] | _Drawn, _either]
NonNegativeOrDrawn = Annotated[Annotated[NonNegative, Tag("(fixed)")] | _Drawn, _either]
ShareOrDrawn = Annotated[Annotated[Share, Tag("(fixed)")] | _Drawn, _either]
SamplesOrDrawn = Annotated[Annotated[Whole, Field(ge=0, le=limits.SAMPLES), Tag("(fixed)")] | _Drawn, _either]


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
    uplink_trace: Path | None = None
    data: Path | None = None

    @model_validator(mode="after")
    def _one_position_each(self) -> Self:
        if self.positions_m is not None and len(self.positions_m) != self.count:
            raise ValueError(f"positions_m has {len(self.positions_m)} positions, but count is {self.count}")
        return self


class Scenario(Section):
    format: Whole = FORMAT
    seed: Annotated[Whole, Field(ge=0, lt=2**63)] = 0
    python_path: tuple[Path, ...] = ()
    data: Data = Field(default_factory=Data)
    model: Model = Field(default_factory=Model)
    training: Training = Field(default_factory=Training)
    strategy: Strategy = Field(default_factory=Strategy)
    radio: Radio = Field(default_factory=Radio)
    d2d: D2D = Field(default_factory=D2D)
    edge: Edge = Field(default_factory=Edge)
    world: World = Field(default_factory=World)
    runtime: Runtime = Field(default_factory=Runtime)
    app: App | None = None
    devices: Annotated[tuple[Group, ...], Field(min_length=1)]

    @property
    def device_count(self) -> int:
        return sum(group.count for group in self.devices)

    @property
    def own_modules(self) -> list[str]:
        """The top-level modules and packages that are named in a `module:attr`."""
        names = (self.model.kind, self.d2d.policy, self.edge.policy, self.strategy.name)
        return sorted({name.partition(":")[0].partition(".")[0] for name in names if ":" in name})

    @property
    def steady(self) -> bool:
        """Whether every device keeps its speeds and takes part in every round."""
        world, traced = self.world, any(group.uplink_trace for group in self.devices)
        drawn = world.fading != "none" or world.cpu_jitter or world.dropout
        return not (drawn or world.changes or traced or self.runtime.clock == "host")

    @model_validator(mode="after")
    def _fleet_size(self) -> Self:
        if self.device_count > limits.DEVICES:
            raise ValueError(f"devices: {self.device_count:,} devices are past the limit of {limits.DEVICES:,}")
        if self.runtime.min_devices > self.device_count:
            raise ValueError(f"runtime.min_devices: the fleet has only {self.device_count} devices")
        return self
