"""Which samples may leave a device, over any series of runs."""

from dataclasses import replace

import numpy as np
import pytest

from data_helpers import load, scenario_in, split_of
from sidelink_shared.config import fleet
from sidelink_shared.data import digests
from sidelink_shared.data.device_file import read_device_file, write_device_file
from sidelink_shared.data.privacy import private_mask
from sidelink_shared.data.samples import Samples

WARD = {"private_fraction": 0.8}
X = np.random.default_rng(0).random((400, 2)).round(4)


@pytest.fixture
def spec(tmp_path):
    return fleet.devices(scenario_in(tmp_path, [WARD]))[0]


def plain(x):
    return Samples(x, np.zeros(len(x), np.int64), np.arange(len(x)))


def write(path, people, flipped=False):
    if path.suffix == ".npz":
        return np.savez(path, x=X[people].astype("f4" if flipped else "f8"), y=people % 2)
    rows = [("id", "a", "b", "label"), *((n, *X[person], person % 2) for n, person in enumerate(people))]
    path.write_text("\n".join(",".join(map(str, row[::-1] if flipped else row)) for row in rows))


@pytest.mark.parametrize("suffix", [".csv", ".npz"])
def test_no_seed_subset_order_or_scaling_draws_out_more(tmp_path, spec, suffix):
    write(tmp_path / f"test{suffix}", np.arange(10))
    rng, left = np.random.default_rng(1), set()
    for seed in range(16):
        people = rng.permutation(400)[: 300 + seed]
        write(tmp_path / f"ward{suffix}", people, flipped=seed % 2)
        data = {"source": f"test{suffix}", "scale": ("standard", "off", "auto")[seed % 3]}
        own = split_of(scenario_in(tmp_path, [{"data": f"ward{suffix}", "samples": 250}], data=data, seed=seed))
        free = own.shards[0].rows[~private_mask(spec, own.shards[0])]
        assert 30 <= len(free) <= 50
        left |= set(people[free].tolist())
    assert len(left) == pytest.approx(80, abs=20)


def test_a_shard_file_and_the_owner_s_own_file_give_the_same_answer(tmp_path, spec):
    write(tmp_path / "test.csv", np.arange(10))
    write(tmp_path / "ward.csv", np.arange(400))
    split = split_of(scenario_in(tmp_path, [{"data": "ward.csv"}], data={"source": "test.csv"}))
    write_device_file(tmp_path / "shard.npz", split.shards[0], split.shape)
    for name in ("shard.npz", "ward.csv"):
        own = read_device_file(tmp_path / name, split.shape, 10**7)
        assert np.array_equal(private_mask(spec, own), private_mask(spec, split.shards[0]))


def test_no_choice_of_columns_or_other_rows_changes_a_row_s_digest(tmp_path):
    rows = [f"{n % 7},{'' if n % 9 == 0 else n / 8},{'abc'[n % 3]},{n % 2},{n % 5}" for n in range(60)]
    whole = "\n".join(["user,a,job,label,other", *rows])
    found = []
    for text, data in [
        (whole, {}),
        (whole, {"ignore_columns": ["a"], "label_column": "other", "text_columns": ["label"]}),
        (whole + "\n1,NA,pilot,0,1" * 9, {"partition": "column", "partition_column": "user"}),
        (whole.replace(",", ";").replace(".", ","), {"scale": "off"}),
    ]:
        split = load(tmp_path, "d.csv", text, **data)
        parts = [*split.shards, split.test]
        order = np.concatenate([part.rows for part in parts]).argsort()
        found.append(np.concatenate([part.digests for part in parts])[order][:60].tolist())
    assert found == [found[0]] * 4 and len(set(found[0])) == 60


def test_the_stated_share_is_a_cap_and_copies_stay_together(spec):
    rng = np.random.default_rng(0)
    for _ in range(300):
        x, fraction = rng.integers(0, 12, (rng.integers(0, 40), 1)), rng.choice([0, 1, 1e-12, *rng.random(5)])
        private = private_mask(replace(spec, private_fraction=fraction), plain(x))
        assert private.sum() >= fraction * len(x) and (fraction or not private.any())
        assert not set(x[private, 0]) & set(x[~private, 0])


@pytest.mark.parametrize(
    "x", [np.arange(4096)[:, None], (np.arange(4096)[:, None] >> np.arange(12)) & 1, np.eye(4096, dtype=np.uint8)]
)
def test_digests_are_uniform_even_for_regular_data(x):
    assert np.bincount(digests.of_arrays(x) >> 29).tolist() == pytest.approx([512] * 8, abs=80)


def test_digests_never_change():
    """Other digests would let other samples out."""
    assert digests.of_arrays(np.array([[0, -0.0], [1, 2.5]])).tolist() == [2462723854, 416210747]
