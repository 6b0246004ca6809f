"""The three partitions, checked by counting."""

import numpy as np
import pytest

from sidelink_shared.config.scenario import Data
from sidelink_shared.data.partition import partition
from sidelink_shared.errors import InputError

MNIST_COUNTS = [5923, 6742, 5958, 6131, 5842, 5421, 5918, 6265, 5851, 5949]


def deal(counts, wanted, seed=0, **data):
    """A (devices, labels) table of what was dealt, after the checks that every partition must pass."""
    labels = np.repeat(np.arange(len(counts)), counts)
    shards = partition(labels, wanted, Data(**data), np.random.default_rng(seed))
    assert np.bincount(np.concatenate(shards), minlength=1).max() <= 1
    assert all((np.diff(rows) > 0).all() for rows in shards)
    assert all(size in (None, len(rows)) for size, rows in zip(wanted, shards, strict=True))
    return np.array([np.bincount(labels[rows], minlength=len(counts)) for rows in shards])


def test_nine_phones_get_two_labels_in_equal_parts_for_every_seed():
    tables = [deal(MNIST_COUNTS, [4500] * 9, seed, partition="labels") for seed in range(100)]
    assert all(set(table.ravel()) == {0, 2250} and table.any(axis=0).all() for table in tables)
    assert len({table.tobytes() for table in tables}) == len(tables)


@pytest.mark.parametrize(("devices", "size", "labels"), [(1000, 60, 2), (10, 6000, 2), (3, 20000, 4), (10, 5400, 1)])
def test_tight_label_partitions_succeed(devices, size, labels):
    for seed in range(5):
        table = deal(MNIST_COUNTS, [size] * devices, seed, partition="labels", labels_per_device=labels)
        assert (np.count_nonzero(table, axis=1) == labels).all()
        assert table.any(axis=0).all()


def test_label_partition_finds_a_planted_assignment():
    rng = np.random.default_rng(0)
    for seed in range(200):
        devices, labels, each = rng.integers(1, 12), rng.integers(3, 9), rng.integers(1, 4)
        planted = np.zeros((devices, labels), int)
        for row in planted:
            row[rng.choice(labels, each, replace=False)] = rng.integers(1, 200, each)
        counts = np.ceil(1.1 * planted.sum(axis=0)).astype(int)
        table = deal(counts, planted.sum(axis=1).tolist(), seed, partition="labels", labels_per_device=int(each))
        assert np.count_nonzero(table, axis=1).max() <= each


def test_rare_labels_are_dealt_beside_a_common_one():
    table = deal([1000, 5, 5, 5], [300] * 3, partition="labels")
    assert table.any(axis=0).all()


@pytest.mark.parametrize("kind", ["labels", "dirichlet", "iid"])
def test_devices_with_no_size_share_all_that_is_left(kind):
    table = deal(MNIST_COUNTS, [0, 7, 9000, *[None] * 6], partition=kind)
    assert table.sum(axis=0).tolist() == MNIST_COUNTS
    assert table[3:].sum(axis=1).min() > 5000


def test_too_few_devices_for_every_label_take_the_whole_of_theirs():
    table = deal(MNIST_COUNTS, [None] * 3, partition="labels")
    assert np.count_nonzero(table) == 6
    assert all(held in (0, count) for held, count in zip(table.sum(axis=0), MNIST_COUNTS, strict=True))


@pytest.mark.parametrize("alpha", [0.1, 1.0, 10.0])
def test_dirichlet_shares_have_the_distribution_s_variance(alpha):
    shares = deal([40_000] * 10, [400] * 500, partition="dirichlet", dirichlet_alpha=alpha) / 400
    dirichlet_multinomial = 0.1 * 0.9 * (400 + 10 * alpha) / (400 * (1 + 10 * alpha))
    assert shares.var() == pytest.approx(dirichlet_multinomial, rel=0.1)


def test_extreme_alphas_still_fill_every_device():
    assert (
        np.median(
            np.count_nonzero(deal(MNIST_COUNTS, [600] * 100, partition="dirichlet", dirichlet_alpha=1e-300), axis=1)
        )
        == 1
    )
    assert deal([9000, 1000], [1000] * 5, partition="dirichlet", dirichlet_alpha=1e18)[:, 1].max() < 150


@pytest.mark.parametrize(
    ("wanted", "labels", "message"),
    [
        ([30_001] * 2, 2, "ask for 60,002 samples.*only 60,000"),
        ([14_000], 2, "labels_per_device"),
        ([60] * 1000, 1, "5,421 to 6,742"),
    ],
)
def test_impossible_requests_are_explained(wanted, labels, message):
    with pytest.raises(InputError, match=message):
        deal(MNIST_COUNTS, wanted, partition="labels", labels_per_device=labels)
