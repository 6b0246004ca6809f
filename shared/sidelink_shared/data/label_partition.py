"""The label partition: how many samples of which few labels each device gets.

Labels are drawn at random and taken in equal parts. Where that overdraws a label, a maximum flow shifts devices towards
their other labels. Only if many draws fail are the devices packed tightly, which may leave one with fewer labels.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
lazy from scipy.sparse import csgraph, csr_array  # slow to import, and most runs never get here

from sidelink_shared.data.samples import Indices
from sidelink_shared.errors import InputError

_DRAWS = 200
_DEVICES_DRAWN = 10_000  # over all draws, so that a large fleet that can't be served is refused quickly


def label_amounts(
    supply: Indices, sizes: Indices, unsized: NDArray[np.bool_], per_device: int, rng: np.random.Generator
) -> Indices:
    """A (devices, labels) table within `supply`. An `unsized` device's size is only an aim."""
    present = int(np.count_nonzero(supply))
    per_device = min(per_device, present)
    coverable = min(present, int(np.minimum(sizes, per_device).sum()))
    best, most_covered = None, -1
    for amounts in _candidates(supply, sizes, unsized, per_device, rng):
        covered = int(_share_rest(amounts, supply, unsized).any(axis=0).sum())
        if covered > most_covered:
            best, most_covered = amounts, covered
        if covered >= coverable:
            break
    if best is None:
        raise InputError(
            f"data.labels_per_device: found no way to fill devices of up to {sizes[~unsized].max():,} samples "
            f"({sizes[~unsized].sum():,} in all) from {per_device} of the labels each; a label has "
            f"{supply[supply > 0].min():,} to {supply.max():,} samples. Raise it, or lower or omit devices[].samples"
        )
    return best


def apportion(total: int, weights: NDArray[Any]) -> Indices:
    """Whole numbers in proportion to `weights` that sum to `total`; all zero if the weights are."""
    return np.diff(total * weights.cumsum() // max(weights.sum(), 1), prepend=0)


def _candidates(
    supply: Indices, sizes: Indices, unsized: NDArray[np.bool_], per_device: int, rng: np.random.Generator
) -> Iterator[Indices]:
    """Tables in which every device with a stated size is full, and those devices overdraw no label."""
    stated = sizes * ~unsized
    if stated.max() > np.sort(supply)[-per_device:].sum():
        return
    for _ in range(min(_DRAWS, 1 + _DEVICES_DRAWN // len(sizes))):
        amounts = _shift(_draw(supply, sizes, unsized, per_device, rng), supply)
        if (amounts.sum(axis=1) >= stated).all() and (amounts[~unsized].sum(axis=0) <= supply).all():
            yield amounts
    packed = _pack(supply, stated, per_device)
    if packed is not None:
        yield packed + _draw(supply - packed.sum(axis=0), sizes * unsized, unsized, per_device, rng)


def _draw(
    supply: Indices, sizes: Indices, unsized: NDArray[np.bool_], per_device: int, rng: np.random.Generator
) -> Indices:
    """Prefer labels that nobody holds, then those with a full part left, in proportion to what is left."""
    amounts = np.zeros((len(sizes), len(supply)), np.int64)
    left, holders = supply.copy(), np.zeros_like(supply)
    for device in np.lexsort((rng.random(len(sizes)), -sizes, unsized)):
        size = sizes[device]
        (offered,) = np.nonzero(holders < supply)
        count = min(per_device, size, len(offered))
        if not count:
            continue
        stock = left[offered]
        luck = rng.exponential(size=len(offered)) / np.maximum(stock, 1)
        ranked = offered[np.lexsort((luck, stock <= 0, stock * count < size, holders[offered] > 0))]
        chosen = ranked[:count] if unsized[device] else _large_enough(ranked, count, supply, size)
        amounts[device, chosen] = _equal_parts(size, supply[chosen])
        left -= amounts[device]
        holders[chosen] += 1
    return amounts


def _large_enough(ranked: Indices, count: int, supply: Indices, size: int) -> Indices:
    """The first `count` labels, the smallest giving way to larger ones until together they can fill the device."""
    chosen = ranked[:count].copy()
    for label in ranked[count:]:
        if supply[chosen].sum() >= size:
            break
        smallest = supply[chosen].argmin()
        if supply[label] > supply[chosen[smallest]]:
            chosen[smallest] = label
    return chosen


def _equal_parts(size: int, caps: Indices) -> Indices:
    """Parts of `size`, as equal as `caps` allow. The largest label takes what doesn't fit."""
    parts = np.zeros(len(caps), np.int64)
    order = caps.argsort(kind="stable")
    for done, position in enumerate(order[:-1]):
        parts[position] = min(caps[position], size // (len(caps) - done))
        size -= parts[position]
    parts[order[-1]] = size
    return parts


def _shift(amounts: Indices, supply: Indices) -> Indices:
    """Clear as much overdraft as can be cleared while each device keeps its size and a sample of each of its labels."""
    excess = amounts.sum(axis=0) - supply
    if (excess <= 0).all():
        return amounts
    device, label = amounts.nonzero()
    labels, node = np.arange(len(supply)), len(supply) + device
    source = len(supply) + len(amounts)
    sink = source + 1
    arcs = [
        (np.full_like(labels, source), labels, np.maximum(excess, 0)),
        (label, node, amounts[device, label] - 1),
        (node, label, supply[label]),
        (labels, np.full_like(labels, sink), np.maximum(-excess, 0)),
    ]
    tails, heads, capacities = (np.concatenate(column).astype(np.int32) for column in zip(*arcs, strict=True))
    flow = csgraph.maximum_flow(csr_array((capacities, (tails, heads)), shape=(sink + 1, sink + 1)), source, sink).flow
    amounts[device, label] += flow[node, label]
    return amounts


def _pack(supply: Indices, sizes: Indices, per_device: int) -> Indices | None:
    """Largest device first, each emptying the smallest run of labels that can fill it. None if one is left short."""
    amounts = np.zeros((len(sizes), len(supply)), np.int64)
    left = supply.copy()
    for device in np.argsort(-sizes, kind="stable"):
        ascending = left.argsort(kind="stable")
        (fitting,) = np.nonzero(np.convolve(left[ascending], np.ones(per_device, np.int64), "valid") >= sizes[device])
        if not len(fitting):
            return None
        chosen = ascending[fitting[0] :][:per_device]
        amounts[device, chosen] = np.diff(np.minimum(left[chosen].cumsum(), sizes[device]), prepend=0)
        left -= amounts[device]
    return amounts


def _share_rest(amounts: Indices, supply: Indices, unsized: NDArray[np.bool_]) -> Indices:
    """Devices with no stated size divide exactly what the others leave of their labels."""
    for label, rest in enumerate(supply - amounts[~unsized].sum(axis=0)):
        amounts[unsized, label] = apportion(rest, amounts[unsized, label])
    return amounts
