"""A scenario's data, divided among its devices."""

import hashlib
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from sidelink_shared import seeds
from sidelink_shared.config.fleet import DeviceSpec
from sidelink_shared.config.scenario import Data, Scenario
from sidelink_shared.data import features
from sidelink_shared.data.device_file import read_raw
from sidelink_shared.data.files import check_size
from sidelink_shared.data.labels import class_names, numbered
from sidelink_shared.data.notes import counted
from sidelink_shared.data.partition import by_user, partition
from sidelink_shared.data.raw import Raw
from sidelink_shared.data.samples import Indices, Samples, Shape
from sidelink_shared.data.sources import Source, read_source, table_roles
from sidelink_shared.errors import InputError

_MOST_FILE_NOTES = 12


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
    files = [*source.as_read, *own.values()]
    notes = list(dict.fromkeys(note for raw in files for note in raw.notes))
    if len(notes) > _MOST_FILE_NOTES:
        notes[_MOST_FILE_NOTES:] = [f"Left out {counted(len(notes) - _MOST_FILE_NOTES, 'more note')} like these."]
    training = [part for part in (source.train, *own.values()) if part is not None]
    shape = _shape(scenario.data, training, source.test, notes)
    shards = _shares(scenario, source, shape, sharing, notes) if sharing else {}
    next_row = len(source.as_read[0]) if sharing else 0
    for device, raw in own.items():
        samples = features.encode(raw, shape, next_row + np.arange(len(raw)))
        shards[device.index] = samples[_kept(scenario.seed, device, raw)]
        next_row += len(raw)
    if not any(map(len, shards.values())):
        raise InputError("devices[].samples: no device has any samples")
    test = features.encode(source.test, shape, source.test_rows)
    if shape.centres and (clipped := sum(features.count_clipped(part, shape) for part in (test, *shards.values()))):
        cause = 'data.scale = "plain" standardises and no more'
        notes.append(f"Clipped {counted(clipped, 'outlying row')} to a length of {shape.longest_row:g}; {cause}.")
    return Split([shards[device.index] for device in fleet], test, shape, _hash(files, shape), tuple(notes))


def _shares(
    scenario: Scenario, source: Source, shape: Shape, sharing: list[DeviceSpec], notes: list[str]
) -> dict[int, Samples]:
    """The shards are views of one array, which one pass fills."""
    assert source.train is not None
    train = features.encode(source.train, shape, source.train_rows)
    wanted, rng = [device.samples for device in sharing], seeds.stream(scenario.seed, "partition")
    if scenario.data.partition != "column":
        dealt = partition(train.labels, wanted, scenario.data, rng)
    elif source.train.users is None or (everyone := source.as_read[0].users) is None:
        raise InputError('data.partition: "column" needs data.source to be a table')
    else:
        dealt = by_user(source.train.users, int(everyone.max()) + 1, wanted, rng, notes)
    held, ends = train[np.concatenate(dealt)], itertools.accumulate(map(len, dealt), initial=0)
    return {device.index: held[a:b] for device, (a, b) in zip(sharing, itertools.pairwise(ends), strict=True)}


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
        own[device] = raw = read_raw(device.data, table_roles(data, strict=False))[0]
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


def _shape(data: Data, training: list[Raw], test: Raw, notes: list[str]) -> Shape:
    parts = [test, *training]
    if not any(map(len, training)):
        raise InputError(f"{training[0].origin}: no samples to train on")
    pixels = data.scale == "auto" and features.look_like_pixels(parts)
    if any(p.x.dtype == np.uint8 for p in parts) and (unlike := [p for p in parts if not features.are_bytes(p.x)]):
        raise InputError(f"{unlike[0].origin}: other samples are uint8 pixels, but these are not; store all alike")
    dtype, names = "uint8" if pixels else "float32", class_names(data, parts)
    shape = Shape(test.x.shape[1:], dtype, names, data.label_column, test.columns, header=data.header)
    if test.columns and not pixels:
        shape = features.with_columns(shape, training, test, notes)
    if shape.categories:
        values = sum(map(len, parts)) * math.prod(shape.features)
        check_size(f"{data.source}, once its text is encoded", 0, values, values * np.dtype(dtype).itemsize)
    if data.scale in ("standard", "plain") or (data.scale == "auto" and not pixels and any(p.columns for p in parts)):
        return features.standardised(shape, training, data.scale == "plain", notes)
    return shape


def _hash(parts: list[Raw], shape: Shape) -> str:
    digest = hashlib.sha256(repr(shape.label_names).encode())
    for part in parts:
        if (before := digest.digest() + shape.dtype.encode()) not in part.hashed:
            digest.update(repr(part.x.shape).encode())
            digest.update(part.x.astype(shape.dtype, "C", copy=False).data)
            digest.update(numbered(part, shape).data)
            digest.update(repr(part.categories).encode() if part.categories else b"")
            digest.update(b"" if part.users is None else part.users.data)
            part.hashed[before] = digest
        digest = part.hashed[before].copy()
    return digest.hexdigest()
