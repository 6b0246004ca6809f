"""From a file's features to those that devices store: categories encoded, gaps filled in, and values scaled."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sidelink_shared.data.digests import of_arrays
from sidelink_shared.data.labels import numbered
from sidelink_shared.data.notes import counted, listed
from sidelink_shared.data.raw import Raw
from sidelink_shared.data.samples import LONGEST_ROW, PIXEL_MAX, Indices, Samples, Shape
from sidelink_shared.data.table_features import FEW
from sidelink_shared.errors import InputError

_FEWEST_PIXELS = 64
_TYPICAL_ROW = 5.0
_MOST_CATEGORIES = 100
_FEWEST_UNIQUE = 5
_BLOCK_VALUES = 1 << 22


def look_like_pixels(parts: Sequence[Raw]) -> bool:
    """Bytes, or an image's worth of whole numbers that reach 255 and stay within 0 to 255."""
    if all(part.x.dtype == np.uint8 for part in parts):
        return True
    wide = math.prod(parts[0].x.shape[1:]) >= _FEWEST_PIXELS and not any(part.categories for part in parts)
    return wide and max(p.x.max(initial=0) for p in parts) == PIXEL_MAX and all(are_bytes(p.x) for p in parts)


def are_bytes(x: NDArray[Any]) -> bool:
    blocks = (x[rows] for rows in _blocks(len(x), math.prod(x.shape[1:])))
    return x.dtype == np.uint8 or all((block == np.clip(block, 0, PIXEL_MAX).round()).all() for block in blocks)


def with_columns(shape: Shape, training: Sequence[Raw], test: Raw, notes: list[str]) -> Shape:
    """`shape`, with the columns of a table that are worth keeping, their categories, and what fills their gaps."""
    parts = [test, *training]
    for raw in parts:
        if raw.columns and (differing := sorted(set(raw.columns) ^ set(test.columns))):
            raise InputError(f"{raw.origin}: its columns and data.source's differ in {listed(differing)}")
    sums, known, gaps = (np.zeros(len(test.columns)) for _ in range(3))
    for raw in parts:
        x = _in_order(raw, test.columns, test.x.shape[1:])
        for block in (x[rows] for rows in _blocks(*x.shape)):
            missing = np.isnan(block).sum(axis=0) if np.isnan(block.sum()) else 0
            gaps += missing
            if raw is not test:
                sums, known = sums + np.where(np.isnan(block), 0, block).sum(axis=0), known + len(block) - missing
    counts = {name: _category_counts(name, parts) for name in test.columns if any(name in p.categories for p in parts)}
    empty = [name for name, count in zip(test.columns, known, strict=True) if not count]
    unique = [name for name, found in counts.items() if _names_rows(found) and name not in empty]
    kept = [n for n, name in enumerate(test.columns) if name not in empty and name not in unique]
    categories = {name: _commonest(found) for name, found in counts.items() if name not in empty + unique}
    encoded = [
        f"{name} ({len(levels)} of {len(counts[name]):,})"
        if len(levels) < len(counts[name])
        else f"{name} ({len(levels)})"
        for name, levels in categories.items()
    ]
    gappy = {test.columns[n]: f"{test.columns[n]} ({gaps[n]:,.0f})" for n in kept if gaps[n]}
    for sentence, names in {
        "Left out columns with no value to train on": empty,
        "Left out columns of text that differs from row to row": unique,
        "Encoded text as one 0/1 feature for each category": encoded,
        "Filled in gaps with the training mean": [said for name, said in gappy.items() if name not in categories],
        "Encoded gaps in text as no category": [said for name, said in gappy.items() if name in categories],
    }.items():
        notes += [f"{sentence}: {listed(names)}."] if names else []
    if not kept:
        raise InputError(f"{test.origin}: no column of features is left. {' '.join(notes)}")
    return replace(
        shape,
        features=(len(kept) + sum(len(levels) - 1 for levels in categories.values()),),
        columns=tuple(test.columns[n] for n in kept),
        categories=tuple(categories.items()),
        fills=tuple((sums[kept] / known[kept]).tolist()),
    )


def standardised(shape: Shape, training: Sequence[Raw], plain: bool, notes: list[str]) -> Shape:
    """`shape`, with the scaling that gives each feature of the training samples mean 0 and the same spread."""

    def blocks() -> Iterator[NDArray[Any]]:
        return (block for part in training for _, block in _numeric_blocks(part, shape))

    count = sum(map(len, training))
    origin = next(blocks())[0].astype(np.float64)  # measured from one sample, a constant feature is exactly constant
    centres = origin + sum((block - origin).sum(axis=0) for block in blocks()) / count
    squares = sum((np.square(block - centres).sum(axis=0) for block in blocks()), np.zeros_like(centres))
    spreads = np.sqrt(squares / count)
    notes.append(f"Standardised {counted(len(spreads), 'feature')} by the training samples' means and deviations.")
    if not plain and (shrinkage := math.sqrt(np.count_nonzero(spreads)) / _TYPICAL_ROW) > 1:
        spreads *= shrinkage
        notes.append(
            f"Shrank every feature by a factor of {shrinkage:.3g}, so that a typical row is {_TYPICAL_ROW:g} long."
        )
    longest = None if plain else LONGEST_ROW
    return replace(shape, centres=tuple(centres.tolist()), spreads=tuple(spreads.tolist()), longest_row=longest)


def encode(raw: Raw, shape: Shape, rows: Indices) -> Samples:
    digests = raw.digests
    if shape.centres or (shape.fills and shape.dtype != "uint8"):
        x = _scaled(raw, shape)
        digests = of_arrays(raw.x) if digests is None else digests
    else:
        x = _in_order(raw, shape.columns, shape.features)
        if shape.dtype == "uint8" and not are_bytes(x):
            raise InputError(
                f"{raw.origin}: the data set holds pixels, so features should be whole numbers from 0 to 255"
            )
        _check_plain(raw, x)
        x = x.astype(shape.dtype, "C", copy=False)
    return Samples(x, numbered(raw, shape), rows, digests)


def count_clipped(samples: Samples, shape: Shape) -> int:
    if not (shape.centres and shape.longest_row and len(samples)):
        return 0
    flat = samples.x.reshape(len(samples), -1)
    return int(np.count_nonzero(np.einsum("ij,ij->i", flat, flat) > (1 - 1e-5) * shape.longest_row**2))


def reshaped(raw: Raw, features: tuple[int, ...], x: NDArray[Any]) -> NDArray[Any]:
    """Flat rows can stand for images, and the reverse."""
    if x.shape[1:] != features and not (
        math.prod(x.shape[1:]) == math.prod(features) and 1 in (x.ndim - 1, len(features))
    ):
        raise InputError(f"{raw.origin}: samples have shape {x.shape[1:]}, but data.source's have {features}")
    return x.reshape(len(x), *features)


def _in_order(raw: Raw, columns: tuple[str, ...], features: tuple[int, ...]) -> NDArray[Any]:
    if not (raw.columns and columns) or raw.columns == columns:
        return reshaped(raw, features, raw.x)
    places = {name: place for place, name in enumerate(raw.columns)}
    if absent := [name for name in columns if name not in places]:
        raise InputError(f"{raw.origin}: its columns and data.source's differ in {listed(absent)}")
    return raw.x[:, [places[name] for name in columns]]


def _check_plain(raw: Raw, x: NDArray[Any]) -> None:
    if raw.columns and (raw.categories or np.isnan(x).any()):
        raise InputError(f"{raw.origin}: has text or gaps, which need data.source to be a table too")


def _category_counts(name: str, parts: Sequence[Raw]) -> Counter[str]:
    counts: Counter[str] = Counter()
    for raw in parts:
        column = raw.x[:, raw.columns.index(name)] if raw.columns else raw.x.ravel()
        places = column[~np.isnan(column)]
        if len(places) and name not in raw.categories:
            texts = next(part.origin for part in parts if name in part.categories)
            raise InputError(
                f"{name}: holds text in {texts}, but not in {raw.origin}; correct it, or see data.text_columns"
            )
        found = zip(raw.categories.get(name, ()), np.bincount(places.astype(np.int64)).tolist(), strict=False)
        counts.update({level: count for level, count in found if count})
    return counts


def _names_rows(counts: Counter[str]) -> bool:
    """Names, tickets and the like, from which nothing carries over to another row."""
    return len(counts) == counts.total() >= _FEWEST_UNIQUE or len(counts) > max(FEW, counts.total() / 2)


def _commonest(counts: Counter[str]) -> tuple[str, ...]:
    return tuple(sorted(sorted(counts, key=lambda level: (-counts[level], level))[:_MOST_CATEGORIES]))


def _blocks(count: int, width: int) -> list[slice]:
    """Runs of rows, so that float64 arithmetic needs no second copy of the data."""
    step = max(1, _BLOCK_VALUES // width)
    return [slice(start, start + step) for start in range(0, count, step)]


def _numeric_blocks(raw: Raw, shape: Shape) -> Iterator[tuple[slice, NDArray[Any]]]:
    """Flat rows with no gaps. The columns of numbers come first, then a 0/1 feature for each category."""
    width, categories = math.prod(shape.features), dict(shape.categories)
    x = _in_order(raw, shape.columns, (len(shape.columns),) if categories else shape.features)
    x = x.reshape(len(x), math.prod(x.shape[1:]))
    if not shape.fills:
        _check_plain(raw, x)
    if categories and not raw.columns:
        raise InputError(f"{raw.origin}: the data set has columns of text, so this file should be a table too")
    numeric = [n for n, name in enumerate(shape.columns) if name not in categories]
    targets: dict[str, Indices] = {}  # for each column of text, the feature that each of the file's categories sets
    for name, levels in categories.items():
        start = len(numeric) + sum(len(categories[earlier]) for earlier in targets)
        features = {level: start + place for place, level in enumerate(levels)}
        targets[name] = np.array([*(features.get(level, -1) for level in raw.categories.get(name, ())), -1])
    for rows in _blocks(len(x), width):
        block = x[rows]
        if shape.fills and np.isnan(block.sum()):
            block = np.where(np.isnan(block), shape.fills, block)
        if categories:
            wide = np.zeros((len(block), width + 1))
            wide[:, : len(numeric)] = block[:, numeric]
            for name, target in targets.items():
                places = np.nan_to_num(x[rows, shape.columns.index(name)], nan=-1).astype(np.int64)
                wide[np.arange(len(block)), target[places]] = 1
            block = wide[:, :width]
        yield rows, block


def _scaled(raw: Raw, shape: Shape) -> NDArray[np.float32]:
    """A feature that never varies in training becomes 0, and an outlying row is shortened."""
    centres, spreads = np.array(shape.centres), np.array(shape.spreads)
    scaled = np.empty((len(raw), math.prod(shape.features)), np.float32)
    for rows, block in _numeric_blocks(raw, shape):
        if shape.centres:
            block = (block - centres) / np.where(spreads > 0, spreads, np.inf)
            if shape.longest_row:
                block /= np.maximum(1, np.linalg.norm(block, axis=1, keepdims=True) / shape.longest_row)
        scaled[rows] = block
    return scaled.reshape(len(raw), *shape.features)
