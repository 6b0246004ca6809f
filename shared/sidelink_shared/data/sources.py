"""The training and test samples that `data.source` names."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from sidelink_shared import seeds
from sidelink_shared.config.scenario import Scenario
from sidelink_shared.data import csv_data, npz
from sidelink_shared.data.raw import Raw
from sidelink_shared.data.samples import Indices
from sidelink_shared.errors import InputError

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
    """With `test_only`, devices bring their own samples, and the whole of a CSV is the test set."""
    data = scenario.data
    path = Path(__file__).with_name("mnist.npz") if data.source == BUNDLED else Path(data.source)
    train: Raw | None
    if data.source.startswith(TORCHVISION):
        from sidelink_shared.data.torchvision_sets import read_set  # keeps urllib and tarfile off the start-up path

        train, test = read_set(data.source.removeprefix(TORCHVISION), data.root)
    elif path.suffix.lower() in csv_data.SUFFIXES:
        ignored = data.ignore_columns
        train, test = None, csv_data.read_csv(path, data.label_column, csv_data.all_but(ignored), ignored)
        if not test_only:
            return _hold_out(test, data.test_fraction, seeds.stream(scenario.seed, "test"))
    elif path.suffix.lower() == ".npz":
        arrays = npz.read_arrays(path, ("x", "y", "x_test", "y_test", *(() if test_only else ("x_train", "y_train"))))
        whole = "x" in arrays and "x_test" not in arrays
        train = None if test_only or whole else npz.labelled(path, arrays, "_train")
        test = npz.labelled(path, arrays, "" if whole else "_test")
        if whole and not test_only:
            return _hold_out(test, data.test_fraction, seeds.stream(scenario.seed, "test"))
    else:
        raise InputError(f"data.source: {path.name!r} should be mnist, torchvision:NAME, a .npz file or a .csv file")
    if not len(test):
        raise InputError(f"{test.origin}: no samples to test on")
    if train is None or test_only:
        return Source(None, np.arange(0), test, np.arange(len(test)), (test,))
    return Source(train, np.arange(len(train)), test, np.arange(len(test)), (train, test))


def _hold_out(whole: Raw, fraction: float, rng: np.random.Generator) -> Source:
    """The test set takes the same share of every label, to the nearest sample. Rows keep their numbers in the file."""
    if len(whole) < 2:
        raise InputError(f"{whole.origin}: needs at least two samples, one to train on and one to test on")
    count = min(max(round(fraction * len(whole)), 1), len(whole) - 1)
    by_label = np.lexsort((rng.random(len(whole)), whole.labels))
    picks = (2 * np.arange(count) + 1) * len(whole) // (2 * count)
    train_rows, test_rows = np.sort(np.delete(by_label, picks)), np.sort(by_label[picks])
    return Source(whole[train_rows], train_rows, whole[test_rows], test_rows, (whole,))
