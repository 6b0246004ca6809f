"""Which rows of the training set each device starts with."""

import itertools
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from sidelink_shared.config.scenario import Data
from sidelink_shared.data.label_partition import apportion, label_amounts
from sidelink_shared.data.notes import counted
from sidelink_shared.data.samples import Indices
from sidelink_shared.errors import InputError

_LEAST_CONCENTRATION = 1e-9  # already one label a device; far below it, NumPy's draw underflows


def partition(labels: Indices, wanted: Sequence[int | None], data: Data, rng: np.random.Generator) -> list[Indices]:
    """Each device's rows, ascending, and no row twice. Devices that want None share all that is left."""
    unsized = np.array([size is None for size in wanted])
    sizes = np.array([size or 0 for size in wanted], np.int64)
    if sizes.sum() > len(labels):
        raise InputError(
            f"devices[].samples: the devices ask for {sizes.sum():,} samples, "
            f"but {data.source} has only {len(labels):,} to train on"
        )
    sizes += apportion(len(labels) - int(sizes.sum()), unsized)
    order = rng.permutation(len(labels))
    if data.partition == "iid":
        return _sorted_runs(order[: sizes.sum()], sizes)
    supply = np.bincount(labels)
    if data.partition == "labels":
        amounts = label_amounts(supply, sizes, unsized, data.labels_per_device, rng)
    else:
        amounts = _dirichlet_amounts(supply, sizes, data.dirichlet_alpha, rng)
    return _deal(order[np.argsort(labels[order], kind="stable")], supply, amounts)


def by_user(
    users: Indices, count: int, wanted: Sequence[int | None], rng: np.random.Generator, notes: list[str]
) -> list[Indices]:
    """With as many devices as users, the nth device gets the nth user. With fewer, whole users are dealt out at random.

    A device keeps at most as many of those rows as it wants.
    """
    takers = np.flatnonzero([size != 0 for size in wanted])
    if not 0 < len(takers) <= count:
        raise InputError(f"data.partition_column: {counted(count, 'user')} can't fill {counted(len(takers), 'device')}")
    turns = np.arange(count) if count == len(takers) else rng.permutation(count)
    owners = takers[turns % len(takers)][users]
    shards = np.split(owners.argsort(kind="stable"), np.bincount(owners, minlength=len(wanted)).cumsum()[:-1])
    kept = [
        rows if size is None else np.sort(rng.permutation(rows)[:size])
        for rows, size in zip(shards, wanted, strict=True)
    ]
    notes.append(f"Dealt the rows of {counted(count, 'user')} to {counted(len(takers), 'device')}, no user to two.")
    if spare := len(users) - sum(map(len, kept)):
        notes.append(f"Left out {counted(spare, 'row')} beyond the sizes in devices[].samples.")
    return kept


def _dirichlet_amounts(supply: Indices, sizes: Indices, alpha: float, rng: np.random.Generator) -> Indices:
    """Each device draws its label shares from a Dirichlet whose mean is the data set's (Hsu, Qi and Brown, 2019).

    `alpha` is the concentration of an average label. A device that finds a label used up draws again for the rest.
    """
    concentration = np.maximum(alpha * supply / supply[supply > 0].mean(), _LEAST_CONCENTRATION)
    amounts = np.zeros((len(sizes), len(supply)), np.int64)
    left = supply.copy()
    for device in rng.permutation(len(sizes)):
        while missing := sizes[device] - amounts[device].sum():
            (offered,) = left.nonzero()
            taken = np.minimum(rng.multinomial(missing, rng.dirichlet(concentration[offered])), left[offered])
            amounts[device, offered] += taken
            left[offered] -= taken
    return amounts


def _deal(rows_by_label: Indices, supply: Indices, amounts: NDArray[np.int64]) -> list[Indices]:
    """Hand out `amounts[device, label]` rows from the top of each label's pile."""
    tops = (supply.cumsum() - supply + amounts.cumsum(axis=0) - amounts)[amounts > 0]
    counts = amounts[amounts > 0]
    places = np.repeat(tops - (counts.cumsum() - counts), counts) + np.arange(counts.sum())
    return _sorted_runs(rows_by_label[places], amounts.sum(axis=1))


def _sorted_runs(rows: Indices, sizes: Indices) -> list[Indices]:
    """`rows` cut into runs of these sizes, each sorted in place."""
    runs = [rows[start:end] for start, end in itertools.pairwise([0, *sizes.cumsum().tolist()])]
    for run in runs:
        run.sort()
    return runs
