"""Users' own .npz and CSV files."""

import io
import zipfile

import numpy as np
import pytest

from data_helpers import everything, load, scenario_in, trained_accuracy
from sidelink_shared.config import limits
from sidelink_shared.data.device_file import read_device_file, write_device_file
from sidelink_shared.data.samples import Samples
from sidelink_shared.errors import InputError

CLEAN = "mass,length,label\n1.5,1200,cat\n-2.25,3400,dog\n0.5,560,cat\n4,78,dog\n7,9,cat\n"


def write_csv(path, x, labels):
    rows = [",".join(map(str, [*row, label])) for row, label in zip(x.tolist(), labels, strict=True)]
    path.write_text("\n".join([",".join([*(f"c{n}" for n in range(x.shape[1])), "label"]), *rows]))


def same(one, other):
    return (
        all(np.array_equal(getattr(one, f), getattr(other, f)) for f in ("x", "labels", "rows"))
        and one.x.dtype == other.x.dtype
    )


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n\r\n"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", "   "),
        CLEAN.replace(",", ", ").replace("\n", "\r"),
        CLEAN.replace("0.5,", "mass,length,label\n0.5,") + "Total,5247,\n",
        "".join(f"{n or '...1'},{n - 1 if n else 'Unnamed: 0.1'},{row}\n" for n, row in enumerate(CLEAN.splitlines())),
        CLEAN.replace(",", ";").replace(".", ",").replace("1200", "1.200"),
        "My pets, 2024,,\n,,\n" + CLEAN.replace("mass,length,label", " Mass , LENGTH ,Label,,"),
        CLEAN.replace("3400", '"3,400"').replace("-2.25", "\N{MINUS SIGN}2.25").replace("0.5", "50%"),
        "".join(f"{n or ''},{line}\n" for n, line in enumerate(CLEAN.splitlines())),
        "".join(f"{n or 'Id'},{line}\n" for n, line in enumerate(CLEAN.splitlines())),
    ],
)
def test_a_csv_gives_the_same_samples_however_it_was_saved(tmp_path, text):
    split = load(tmp_path, "pets.csv", text, scale="off")
    assert everything(split).x.tolist() == [[1.5, 1200], [-2.25, 3400], [0.5, 560], [4, 78], [7, 9]]
    assert [split.shape.label_names[n] for n in everything(split).labels] == ["cat", "dog", "cat", "dog", "cat"]
    assert len(split.test) == 1


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "it is empty"),
        (CLEAN.replace("label", "kind"), "column named 'label' .data.label_column.; it begins 'mass,length,kind'"),
        (CLEAN.replace("3400", "long"), "line 3: length: 'long' is not a number.*ignore_columns"),
        (CLEAN.replace("3400", "1e300"), "too large for float32"),
        (CLEAN.replace("3400", "inf"), "line 3: length: 'inf' is not a number"),
        (CLEAN.replace("3400", "#DIV/0!"), "line 3: length: '#DIV/0!' is not a number"),
        (CLEAN.replace("3400,dog", '3400,"dog'), "line 3: a quote is left open"),
        (CLEAN.replace(",dog", ',"dog'), "line 3: a quote is left open"),
        ("Pets\n\n" + CLEAN.replace("1200,cat", '1200,"big\ncat"').replace("78", "7B"), "line 8: length: '7B'"),
        (CLEAN.replace("1200,cat", '1200,"big\ncat"').replace("9,cat", '9,"cat'), "line 7: a quote is left open"),
        (CLEAN.replace("560", "5\x0060"), "line 4: holds NUL bytes"),
        ("a,label\n" + "".join(f"${n}.50,{n % 2}\n" for n in range(30)), "line 2: a: '.0.50' is not a number"),
        ("a,label\n" + "".join(f"{n},{n % 30}.5\n" for n in range(300)), "30 labels .* look like measurements"),
        ("a,label\n" + "".join(f"{n},{n * 977}\n" for n in range(50)), "look like measurements"),
        (CLEAN.split("\n", 1)[1], "set data.header = false"),
        (CLEAN.replace("3400", "3,400"), "line 3: 4 cells, but the header has 3"),
        (CLEAN.replace("length", "mass"), "two columns are named 'mass'"),
        (CLEAN.replace("dog", "cat"), "at least two"),
        (CLEAN.replace("9,cat", "9,Cat"), "differ only in case"),
        (CLEAN.replace("9,cat", "9,cat."), "differ only in a full stop"),
        ("a;label\n1.234;x\n2;y\n", "line 2: a: 1.234 could be 1.234 or 1234"),
        ("a,label\n1,0.13\n2,0.57\n3,0.99\n", "look like measurements"),
        ("a,label\n", "at least two samples"),
    ],
)
def test_a_bad_csv_is_explained(tmp_path, text, message):
    with pytest.raises(InputError, match=f"pets.csv.*{message}"):
        load(tmp_path, "pets.csv", text)


def test_columns_can_be_ignored_and_numeric_labels_keep_their_order(tmp_path):
    text = "who,ok,a,Class\nann,TRUE,1,10\nbo,false,2,9.0\ncy,True,3,-1\ndi,no,4,9\n"
    split = load(tmp_path, "d.csv", text, label_column="class", ignore_columns=["Who"], scale="off")
    assert split.shape.label_names == ("-1", "9", "10")
    assert everything(split).x.tolist() == [[1, 1], [0, 2], [1, 3], [0, 4]]
    with pytest.raises(InputError, match="ignore_columns: no column is named 'whom'"):
        load(tmp_path, "d.csv", label_column="class", ignore_columns=["whom"])


def test_a_csv_with_too_many_rows_is_refused_before_it_is_parsed(tmp_path):
    with pytest.raises(InputError, match="10,000,001 samples are past the limit"):
        load(tmp_path, "d.csv", "a,label\n" + "?,1\n" * (limits.SAMPLES + 1))


def test_the_test_set_is_stratified_and_has_no_say_in_the_scaling(tmp_path):
    x, labels = np.random.default_rng(0).normal(1e9, 5, (100, 3)), ["a"] * 90 + ["b"] * 10
    write_csv(tmp_path / "d.csv", x, labels)
    before = load(tmp_path, "d.csv")
    assert np.bincount(before.test.labels).tolist() == [18, 2]
    training = Samples.join(before.shards)
    np.testing.assert_allclose(
        training.x, (x[training.rows] - x[training.rows].mean(0)) / x[training.rows].std(0), atol=1e-5
    )
    x[before.test.rows] = 0
    write_csv(tmp_path / "d.csv", x, labels)
    after = load(tmp_path, "d.csv")
    assert same(Samples.join(after.shards), training)
    assert after.hash != before.hash


def test_default_training_learns_from_wild_correlated_imbalanced_columns(tmp_path):
    rng = np.random.default_rng(0)
    labels = (rng.random(600) < 0.15).astype(int)
    x = (6 * labels[:, None] + rng.normal(size=(600, 1)) + 0.1 * rng.normal(size=(600, 400))) * np.logspace(-6, 9, 400)
    x[:, 0], x[5] = 7, x[5] * 3
    write_csv(tmp_path / "d.csv", x, labels)
    scenario = scenario_in(tmp_path, [{"count": 20}], data={"source": "d.csv", "partition": "dirichlet"})
    assert trained_accuracy(scenario) > 0.97


def test_images_in_a_csv_or_a_wide_integer_array_are_pixels(tmp_path):
    x = np.random.default_rng(0).integers(0, 256, (20, 64))
    write_csv(tmp_path / "d.csv", x, np.arange(20) % 2)
    np.savez(tmp_path / "d.npz", X=x, y=np.eye(2)[np.arange(20) % 2])
    from_csv, from_npz = load(tmp_path, "d.csv"), load(tmp_path, "d.npz")
    assert everything(from_csv).x.dtype == np.uint8
    assert np.array_equal(everything(from_csv).x, x)
    assert same(everything(from_csv), everything(from_npz))
    assert from_csv.hash == from_npz.hash


@pytest.mark.parametrize(
    ("changed", "message"),
    [
        ({"x_train": np.ones((4, 3), np.uint8), "x_test": np.full((2, 3), 0.5)}, "store all alike"),
        ({"y_test": None}, "no array named y_test"),
        ({"y_train": np.arange(3)}, "4 samples need one label each"),
        ({"x_test": np.zeros((2, 5))}, "samples have shape"),
        ({"x_train": np.full((4, 3), np.nan)}, "NaN"),
        ({"x_train": np.full((4, 3), "a")}, "features should be numbers"),
        ({"y_train": np.array([{}, 1, 2, 3], object)}, "never unpickled"),
        ({"x_test": np.zeros((0, 3)), "y_test": np.zeros(0)}, "no samples to test on"),
        ({"x_train": np.zeros((10_001, 3)), "y_train": np.arange(10_001)}, "limit of 10,000 classes"),
    ],
)
def test_a_bad_npz_is_explained(tmp_path, changed, message):
    arrays = {
        "x_train": np.ones((4, 3)),
        "y_train": [0, 1, 0, 1],
        "x_test": np.ones((2, 3)),
        "y_test": [0, 1],
    } | changed
    np.savez(tmp_path / "d.npz", **{name: value for name, value in arrays.items() if value is not None})
    with pytest.raises(InputError, match=f"d.npz.*{message}"):
        load(tmp_path, "d.npz")


@pytest.mark.parametrize(
    ("shape", "message"),
    [
        ((limits.SAMPLES + 1, 1), "samples are past the limit"),
        ((1 << 20, 1 << 20), "unpacks to 1,024.0 GiB"),
        ((1 << 10, 1 << 20), "needs at least 5.0 GiB of memory"),
    ],
)
def test_an_oversized_npz_is_refused_from_its_header(tmp_path, monkeypatch, shape, message):
    monkeypatch.setattr("sidelink_shared.system.host.available_bytes", lambda: 2 << 30)
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "|u1", "fortran_order": False, "shape": shape})
    with zipfile.ZipFile(tmp_path / "d.npz", "w") as archive:
        archive.writestr("x_train.npy", header.getvalue())
    with pytest.raises(InputError, match=message):
        load(tmp_path, "d.npz")


def test_a_damaged_npz_is_read_right_or_refused(tmp_path):
    np.savez_compressed(tmp_path / "d.npz", x=np.arange(40.0).reshape(10, 4), y=np.arange(10) % 2)
    whole, expected = (tmp_path / "d.npz").read_bytes(), load(tmp_path, "d.npz").hash
    for position in range(len(whole)):
        (tmp_path / "d.npz").write_bytes(whole[:position] + bytes([whole[position] ^ 0x41]) + whole[position + 1 :])
        try:
            assert load(tmp_path, "d.npz").hash == expected
        except InputError as error:
            assert "d.npz" in str(error)


def test_a_file_per_device(tmp_path):
    (tmp_path / "p-0.csv").write_text("a,b,label\n1,10,x\n2,20,y\n3,30,x\n")
    (tmp_path / "p-1.csv").write_text("Label;B;A\nz;40;4\ny;50;5\n")
    np.savez(tmp_path / "p-2.npz", x=[[6, 60]], y=["x"])
    devices = [{"name": "p", "count": 2, "data": "{device}.csv"}, {"name": "p", "data": "p-2.npz"}]
    split = load(tmp_path, "test.csv", "a,b,label\n3.5,35,x\n9,9,w\n", devices)
    assert [shard.rows.tolist() for shard in split.shards] == [[0, 1, 2], [3, 4], [5]]
    assert [shard.labels.tolist() for shard in split.shards] == [[1, 2, 1], [3, 2], [1]]
    assert split.shape.centres == (3.5, 35) and len(split.test) == 2
    assert same(read_device_file(tmp_path / "p-1.csv", split.shape, 3), split.shards[1])
    (tmp_path / "new.csv").write_text("a,b,label\n1,1,unheard\n")
    with pytest.raises(InputError, match="the label 'unheard' is not one of"):
        read_device_file(tmp_path / "new.csv", split.shape, 0)


def test_own_files_mix_with_shares_of_the_source(tmp_path):
    (tmp_path / "own.csv").write_text(CLEAN)
    split = load(tmp_path, "all.csv", CLEAN, [{"data": "own.csv", "samples": 4}, {"count": 2}])
    assert [len(shard) for shard in split.shards] == [4, 2, 2]
    assert len(set(everything(split).rows)) == 9


@pytest.mark.parametrize(
    ("group", "message"),
    [
        ({"data": "own.csv", "count": 2}, "device-0 and device-1 both read"),
        ({"data": "all.csv"}, "data.source and device-0 both read"),
        ({"data": "own.csv", "samples": 6}, "asks for 6, but .*own.csv has 5"),
        ({"data": "absent.csv"}, "absent.csv: No such file"),
        ({"samples": 0}, "no device has any samples"),
    ],
)
def test_bad_device_data_is_explained(tmp_path, group, message):
    (tmp_path / "own.csv").write_text(CLEAN)
    with pytest.raises(InputError, match=message):
        load(tmp_path, "all.csv", CLEAN, [group])


def test_a_written_shard_reads_back_exactly(tmp_path):
    split = load(tmp_path, "pets.csv", CLEAN, [{"samples": 0}, {}])
    for samples in (*split.shards, split.test):
        write_device_file(tmp_path / "shard", samples, split.shape)
        assert same(read_device_file(tmp_path / "shard", split.shape, 99), samples)
