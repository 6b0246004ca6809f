"""The training and test samples that `data.source` names."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from sidelink_shared import seeds
from sidelink_shared.config.scenario import Data, Scenario
from sidelink_shared.data import mnist, npz
from sidelink_shared.data.file_cache import cached
from sidelink_shared.data.raw import Raw, size_bytes
from sidelink_shared.data.samples import Indices
from sidelink_shared.data.table_samples import Roles, is_table, read_samples
from sidelink_shared.errors import InputError
lazy from sidelink_shared.data.torchvision_sets import read_set  # keeps urllib and tarfile off the start-up path

BUNDLED = "mnist"
TORCHVISION = "torchvision:"


@dataclass(frozen=True)
class Source:
    train: Raw | None
    train_rows: Indices
    test: Raw
    test_rows: Indices
    as_read: tuple[Raw, ...]  # before any seeded choice


def read_source(scenario: Scenario, test_only: bool) -> Source:
    """With `test_only`, devices bring their own samples, and the whole of a table is the test set."""
    data = scenario.data
    *train, test = _read_parts(data, test_only)
    if not (train or test_only):
        return _hold_out(test, data.test_fraction, seeds.stream(scenario.seed, "test"))
    if not len(test):
        raise InputError(f"{test.origin}: no samples to test on")
    if test_only:
        return Source(None, np.arange(0), test, np.arange(len(test)), (test,))
    return Source(train[0], np.arange(len(train[0])), test, np.arange(len(test)), (train[0], test))


def table_roles(data: Data, strict: bool) -> Roles:
    return Roles(
        data.header, data.label_column, data.partition_column, data.ignore_columns, data.text_columns, strict=strict
    )


def _read_parts(data: Data, test_only: bool) -> tuple[Raw, ...]:
    """The training and the test samples, or all as one if the source doesn't divide them."""
    if data.source == BUNDLED:
        return tuple(map(mnist.read_part, ("test",) if test_only else ("train", "test")))
    if data.source.startswith(TORCHVISION):
        return read_set(data.source.removeprefix(TORCHVISION), data.root)
    if is_table(path := Path(data.source)):
        return (read_samples(path, table_roles(data, strict=True)),)
    if path.suffix.lower() == ".npz":
        return cached([path], ("source", test_only), lambda: _npz_parts(path, test_only), size_bytes)
    kinds = "mnist, torchvision:NAME, a .npz file, or a table: .csv, .tsv, .txt, .data or .xlsx"
    raise InputError(f"data.source: {path.name!r} should be {kinds}")


def _npz_parts(path: Path, test_only: bool) -> tuple[Raw, ...]:
    arrays = npz.read_arrays(path, ("x", "y", "x_test", "y_test", *(() if test_only else ("x_train", "y_train"))))
    suffixes = ("",) if "x" in arrays and "x_test" not in arrays else ("_test",) if test_only else ("_train", "_test")
    return tuple(npz.labelled(path, arrays, suffix) for suffix in suffixes)


def _hold_out(whole: Raw, fraction: float, rng: np.random.Generator) -> Source:
    """The test set takes the same share of every label, to the nearest sample. Rows keep their numbers in the file."""
    if len(whole) < 2:
        raise InputError(f"{whole.origin}: needs at least two samples, one to train on and one to test on")
    count = min(max(round(fraction * len(whole)), 1), len(whole) - 1)
    by_label = np.lexsort((rng.random(len(whole)), whole.labels))
    picks = (2 * np.arange(count) + 1) * len(whole) // (2 * count)
    train_rows, test_rows = np.sort(np.delete(by_label, picks)), np.sort(by_label[picks])
    return Source(whole[train_rows], train_rows, whole[test_rows], test_rows, (whole,))
