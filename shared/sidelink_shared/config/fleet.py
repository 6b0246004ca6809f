"""From the scenario's groups to single devices, with every drawn value fixed."""

import functools
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from sidelink_shared import seeds
from sidelink_shared.config.data import TraceFile, TraceSource, trace_path, with_trace_path
from sidelink_shared.config.fields import Distribution
from sidelink_shared.config.scenario import Availability, Group, Scenario
from sidelink_shared.errors import InputError

_FILES = ("data", "uplink_trace", "downlink_trace", "availability")


@dataclass(frozen=True)
class DeviceSpec:
    """One device as the scenario describes it. The fields are those of `Group`."""

    index: int
    name: str
    group: str
    position_m: tuple[float, float]
    clock_hz: float
    flops_per_cycle: float
    cpu_power_w: float
    tx_power_w: float
    samples: int | None
    private_fraction: float
    lends_to: tuple[str, ...] | None  # device names; None is anyone
    uses_edge: bool
    shares_label_counts: bool
    uplink_bps: float | None
    downlink_bps: float | None
    d2d_bps: float | None
    uplink_trace: TraceSource | None
    downlink_trace: TraceSource | None
    availability: Availability | None
    data: Path | None

    @property
    def flops_per_s(self) -> float:
        return self.clock_hz * self.flops_per_cycle


def devices(scenario: Scenario) -> tuple[DeviceSpec, ...]:
    """The fleet, in the scenario's order."""
    groups = pinned(scenario).devices
    members: dict[str, list[str]] = {}
    names = []
    for group in groups:
        named = members.setdefault(group.name, [])
        names.append([f"{group.name}-{n}" for n in range(len(named), len(named) + group.count)])
        named += names[-1]
    members |= {name: [name] for each in names for name in each}
    _check_names(scenario, set(members))
    borrowers = functools.cache(lambda targets: tuple(device for target in targets for device in members[target]))
    specs: list[DeviceSpec] = []
    for group, each in zip(groups, names, strict=True):
        shared = {key: value for key, value in vars(group).items() if key not in ("name", "count", "positions_m")}
        shared |= {"group": group.name, "lends_to": group.lends_to and borrowers(group.lends_to)}
        if not 1 <= (speed := shared["clock_hz"] * shared["flops_per_cycle"]) <= 1e18:
            raise InputError(
                f"devices: {each[0]}: clock_hz times flops_per_cycle should be from 1 to 1e18, not {speed:g}"
            )
        files = [key for key in _FILES if isinstance(shared[key], Path | TraceFile)]
        for name, position in zip(each, group.positions_m or (), strict=True):
            own = {key: _for_device(shared[key], name) for key in files}
            specs.append(_spec(shared, **own, index=len(specs), name=name, position_m=position))
    return tuple(specs)


def pinned(scenario: Scenario) -> Scenario:
    """The same scenario with its positions and distributions drawn, so that it states every value used."""
    groups = [one for index, group in enumerate(scenario.devices) for one in _draw_group(scenario, index, group)]
    return scenario.model_copy(update={"devices": tuple(groups)})


def _spec(shared: dict[str, Any], **own: Any) -> DeviceSpec:
    """Filled in at once, as unpickling does. A frozen dataclass's constructor takes several times as long."""
    spec = object.__new__(DeviceSpec)
    vars(spec).update(shared, **own)
    return spec


def _for_device(file: TraceSource, name: str) -> TraceSource:
    return with_trace_path(file, Path(str(trace_path(file)).replace("{device}", name)))


def _check_names(scenario: Scenario, known: set[str]) -> None:
    used = [(f"devices[{n}].lends_to", name) for n, g in enumerate(scenario.devices) for name in g.lends_to or ()]
    used += [(f"world.changes[{n}].device", change.device) for n, change in enumerate(scenario.world.changes)]
    for key, name in used:
        if name not in known:
            raise InputError(f"{key}: no device or group is named {name!r}")


def _draw_group(scenario: Scenario, index: int, group: Group) -> list[Group]:
    if group.positions_m and Distribution not in map(type, vars(group).values()):
        return [group]
    positions = group.positions_m or _draw_positions(scenario, index, group.count)
    drawn = {
        key: _draw(value, key, group.count, seeds.stream(scenario.seed, key, index))
        for key, value in group
        if isinstance(value, Distribution)
    }
    if not drawn:
        return [group.model_copy(update={"positions_m": positions})]
    for key, values in drawn.items():
        try:
            for extreme in (min(values), max(values)):
                Group.model_validate({"clock_hz": 1, key: extreme})
        except ValueError:
            raise InputError(f"devices[{index}].{key}: the distribution gave {extreme:g}, out of range") from None
    return [
        group.model_copy(update={"count": 1, "positions_m": (position,)} | {key: drawn[key][n] for key in drawn})
        for n, position in enumerate(positions)
    ]


def _draw_positions(scenario: Scenario, index: int, count: int) -> tuple[tuple[float, float], ...]:
    """Uniform over the cell's disc, to the centimetre."""
    area, turn = seeds.stream(scenario.seed, "positions", index).random((count, 2)).T
    points = (scenario.radio.cell_radius_m * np.sqrt(area) * np.exp(2j * np.pi * turn)).round(2)
    return tuple(zip(points.real.tolist(), points.imag.tolist(), strict=True))


def _draw(distribution: Distribution, key: str, count: int, rng: np.random.Generator) -> list[Any]:
    if distribution.uniform:
        values = rng.uniform(*distribution.uniform, count)
    elif distribution.lognormal:
        median, sigma = distribution.lognormal
        values = median * rng.lognormal(0, sigma, count)
    else:
        values = rng.choice(np.array(distribution.choice), count)
    return (values.round().astype(int) if key == "samples" else values).tolist()
