"""A scenario's data, divided among its devices."""

import hashlib
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from sidelink_shared import seeds
from sidelink_shared.config.fleet import DeviceSpec
from sidelink_shared.config.scenario import Data, Scenario
from sidelink_shared.data import csv_data
from sidelink_shared.data.device_file import read_raw
from sidelink_shared.data.files import check_size
from sidelink_shared.data.partition import partition
from sidelink_shared.data.raw import Raw, are_bytes, check_label_count, encode, look_like_pixels, numbered, standardised
from sidelink_shared.data.samples import Indices, Samples, Shape
from sidelink_shared.data.sources import read_source
from sidelink_shared.errors import InputError

_WHOLE = re.compile(r"-?\d+")
_NUMBER = re.compile(r"-?\d+(\.\d+)?(e-\d+)?")


@dataclass(frozen=True)
class Split:
    shards: list[Samples]  # by device, each in ascending row order
    test: Samples
    shape: Shape
    hash: str  # of the samples themselves, whatever file they came from
    notes: tuple[str, ...] = ()  # what was encoded, filled in, left out, shrunk or clipped, as sentences for the user


def load_split(scenario: Scenario, fleet: Sequence[DeviceSpec]) -> Split:
    """Devices with a file of their own read it. The others divide the training samples of `data.source`."""
    sharing = [device for device in fleet if device.data is None]
    source = read_source(scenario, test_only=not sharing)
    own = _own_files(scenario.data, fleet)
    training = [part for part in (source.train, *own.values()) if part is not None]
    shape = _shape(scenario.data, training, source.test)
    shards: dict[int, Samples] = {}
    next_row = 0
    if source.train is not None:
        train = encode(source.train, shape, source.train_rows)
        rng = seeds.stream(scenario.seed, "partition")
        dealt = partition(train.labels, [device.samples for device in sharing], scenario.data, rng)
        shards = {device.index: train[rows] for device, rows in zip(sharing, dealt, strict=True)}
        next_row = len(source.as_read[0])
    for device, raw in own.items():
        shards[device.index] = encode(raw, shape, next_row + np.arange(len(raw)))[_kept(scenario.seed, device, raw)]
        next_row += len(raw)
    if not any(map(len, shards.values())):
        raise InputError("devices[].samples: no device has any samples")
    test = encode(source.test, shape, source.test_rows)
    return Split(
        [shards[device.index] for device in fleet], test, shape, _hash([*source.as_read, *own.values()], shape)
    )


def _own_files(data: Data, fleet: Sequence[DeviceSpec]) -> dict[DeviceSpec, Raw]:
    own: dict[DeviceSpec, Raw] = {}
    readers = {Path(data.source).resolve(): "data.source"}
    samples = values = stored_bytes = 0
    for device in fleet:
        if device.data is None:
            continue
        if (other := readers.setdefault(device.data.resolve(), device.name)) != device.name:
            raise InputError(
                f"devices[].data: {other} and {device.name} both read {device.data}; "
                "give each its own file, as with {device} in the path"
            )
        own[device] = raw = read_raw(device.data, data.label_column, csv_data.all_but(data.ignore_columns))[0]
        samples, values, stored_bytes = samples + len(raw), values + raw.x.size, stored_bytes + raw.x.nbytes
        check_size("devices[].data", samples, values, stored_bytes)
    return own


def _kept(seed: int, device: DeviceSpec, raw: Raw) -> slice | Indices:
    if device.samples is None:
        return slice(None)
    if device.samples > len(raw):
        raise InputError(
            f"devices[].samples: {device.name} asks for {device.samples:,}, but {device.data} has {len(raw):,}"
        )
    return np.sort(seeds.stream(seed, "own samples", device.index).permutation(len(raw))[: device.samples])


def _shape(data: Data, training: list[Raw], test: Raw) -> Shape:
    parts = [test, *training]
    if not any(map(len, training)):
        raise InputError(f"{training[0].origin}: no samples to train on")
    pixels = data.scale == "auto" and look_like_pixels(parts)
    if any(p.x.dtype == np.uint8 for p in parts) and (unlike := [p for p in parts if not are_bytes(p.x)]):
        raise InputError(f"{unlike[0].origin}: other samples are uint8 pixels, but these are not; store all alike")
    names = _label_names(data, parts)
    shape = Shape(test.x.shape[1:], "uint8" if pixels else "float32", names, data.label_column, test.columns)
    if data.scale == "standard" or (data.scale == "auto" and not pixels and any(part.columns for part in parts)):
        return standardised(shape, training)
    return shape


def _label_names(data: Data, parts: list[Raw]) -> tuple[str, ...]:
    """Numbers in order of value, then text in alphabetical order."""
    found = {name for part in parts for name in part.label_names}
    names = sorted(
        found, key=lambda name: (float(name) if _NUMBER.fullmatch(name) else math.inf, name.casefold(), name)
    )
    check_label_count(data.source, len(names))
    if len(names) < 2:
        raise InputError(f"{data.source}: every sample has the label {names[0]!r}; there must be at least two")
    not_whole = [name for name in names if not _WHOLE.fullmatch(name)]
    if not_whole and data.task == "parity":
        raise InputError(f'data.task: parity needs whole-number labels, not {not_whole[0]!r}; use "classes"')
    if not_whole and all(map(_NUMBER.fullmatch, names)) and 2 * len(names) > sum(map(len, parts)):
        raise InputError(f"{data.source}: labels such as {not_whole[0]} look like measurements; they should be classes")
    spellings: dict[str, str] = {}
    for name in names:
        if len(name) > 1 and (other := spellings.setdefault(name.casefold(), name)) != name:  # a and A are two letters
            raise InputError(f"{data.source}: the labels {other!r} and {name!r} differ only in case; use one spelling")
    return tuple(names)


def _hash(parts: list[Raw], shape: Shape) -> str:
    digest = hashlib.sha256(repr(shape.label_names).encode())
    for part in parts:
        digest.update(repr(part.x.shape).encode())
        digest.update(part.x.astype(shape.dtype, "C", copy=False).data)
        digest.update(numbered(part, shape).data)
    return digest.hexdigest()
