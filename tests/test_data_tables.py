"""Tables of samples with text, gaps, users or no header."""

import gzip
import time

import numpy as np
import pandas as pd
import pytest

from data_helpers import everything, load, scenario_in, trained_accuracy
from sidelink_shared.data import file_cache
from sidelink_shared.data.device_file import read_device_file
from sidelink_shared.data.samples import Samples
from sidelink_shared.errors import InputError

JOBS = ("cook", "pilot", "Cook ", "?")
PEOPLE = "age,job,label\n" + "".join(f"{'NA' if n == 5 else 20 + n},{JOBS[n % 4]},{n % 2}\n" for n in range(40))


def names(split):
    return [split.shape.label_names[n] for n in everything(split).labels]


def test_text_is_encoded_and_gaps_are_filled_from_the_training_rows(tmp_path):
    split = load(tmp_path, "d.csv", PEOPLE, scale="off")
    mean = np.mean([20 + row for row in Samples.join(split.shards).rows if row != 5])
    expected = [[mean if n == 5 else 20 + n, n % 2 == 0, n % 4 == 1] for n in range(40)]
    np.testing.assert_allclose(everything(split).x, expected, rtol=1e-6)
    assert split.notes == (
        "Encoded text as one 0/1 feature for each category: job (2).",
        "Filled in gaps with the training mean: age (1).",
        "Encoded gaps in text as no category: job (10).",
    )
    assert trained_accuracy(scenario_in(tmp_path, data={"source": "d.csv"})) == 1


def test_a_device_s_file_is_encoded_as_the_data_set_is(tmp_path):
    shape = load(tmp_path, "d.csv", PEOPLE, scale="off").shape
    (tmp_path / "own.csv").write_text("label,remark,job,age\n1,x,PILOT,\n0,y,baker,7\n")
    np.testing.assert_allclose(read_device_file(tmp_path / "own.csv", shape, 0).x, [[shape.fills[0], 0, 1], [7, 0, 0]])


def test_files_with_different_categories_share_one_encoding(tmp_path):
    (tmp_path / "own.csv").write_text("job,age,label\nzoo,1,0\npilot,2,1\n")
    split = load(tmp_path, "d.csv", PEOPLE, [{"data": "own.csv"}], scale="off")
    assert split.shards[0].x.tolist() == [[1, 0, 0, 1], [2, 0, 1, 0]]
    (tmp_path / "own.csv").write_text("job,age,label\nzoo,old,0\n")
    with pytest.raises(InputError, match=r"age: holds text in .*own.csv, but not in .*d.csv"):
        load(tmp_path, "d.csv", PEOPLE, [{"data": "own.csv"}])


def test_a_passenger_list_keeps_only_what_can_be_learnt_from(tmp_path):
    rows = [
        f'{n + 1},{n % 2},"Doe, Ms {n}",{f"PC {n}" if n % 4 == 0 else 1000 + n},{("2", "4", "5more")[n % 3]},'
        f"{('yes', 'no', 'no', 'unsure')[n % 4]},{10 + n % 2},"
        for n in range(100)
    ]
    text = "\n".join(["PassengerId,Survived,Name,Ticket,Doors,Sure,Zip,Cabin", *rows])
    split = load(tmp_path, "d.csv", text, label_column="survived", text_columns=["zip"])
    assert dict(split.shape.categories) == {
        "doors": ("2", "4", "5more"),
        "sure": ("no", "unsure", "yes"),
        "zip": ("10", "11"),
    }
    assert split.shape.features == (8,)
    assert [note.split(": ")[1] for note in split.notes[:3]] == ["PassengerId.", "cabin.", "name, ticket."]


@pytest.mark.parametrize("gap", ["", "NA", "?", "NULL", "N/A"])
def test_rows_with_no_label_are_left_out_and_counted(tmp_path, gap):
    split = load(tmp_path, "d.csv", f"a,label\n1,None\n2,{gap}\n3,-\n4,{gap}\n5,None\n")
    assert names(split) == ["None", "-", "None"]
    assert "Left out 2 rows with no label (d.csv, first on line 3)." in split.notes


@pytest.mark.parametrize(
    ("spellings", "classes"),
    [
        (["1.1", "1.10", "1.2"], ("1.1", "1.10", "1.2")),
        (["1.10", "02"], ("1.1", "2")),
        (["caf\u00e9", "cafe\u0301", "tea"], ("caf\u00e9", "tea")),
        (["9007199254740992", "9007199254740993"], ("9007199254740992", "9007199254740993")),
    ],
)
def test_labels_are_classes_as_their_writer_meant_them(tmp_path, spellings, classes):
    split = load(tmp_path, "d.csv", "a,label\n" + "".join(f"{n},{label}\n" for n, label in enumerate(spellings * 4)))
    assert split.shape.label_names == classes and set(names(split)) == set(classes)


def test_a_table_with_no_header_gzipped_or_in_a_workbook_gives_the_same_samples(tmp_path):
    expected, body = everything(load(tmp_path, "d.csv", PEOPLE)).x, PEOPLE.split("\n", 1)[1]
    (tmp_path / "d.csv.gz").write_bytes(gzip.compress(PEOPLE.encode()))
    with pd.ExcelWriter(tmp_path / "d.xlsx") as book:
        pd.DataFrame({"About": ["this"]}).to_excel(book, sheet_name="cover")
        pd.read_csv(tmp_path / "d.csv").to_excel(book, sheet_name="people", startrow=2, startcol=1)
    for split in (
        load(tmp_path, "d.csv.gz"),
        load(tmp_path, "d.xlsx"),
        load(tmp_path, "d.csv", label_column=2),
        load(tmp_path, "d.data", "|a remark\n" + body.replace(",", ", "), header=False, label_column=-1),
        load(tmp_path, "d.txt", body.replace(",", " "), header=False),
    ):
        assert np.array_equal(everything(split).x, expected) and names(split) == ["0", "1"] * 20
    with pytest.raises(InputError, match=r"line 1: .*data.header = false"):
        load(tmp_path, "d.csv", body, label_column=-1)
    with pytest.raises(InputError, match=r"line 1: .*data.header = true"):
        load(tmp_path, "d.csv", PEOPLE, header=False)
    (tmp_path / "d.xlsx").write_text(PEOPLE)
    with pytest.raises(InputError, match=r"d.xlsx: not a readable table"):
        load(tmp_path, "d.xlsx")


@pytest.mark.parametrize(("row", "message"), [("1,2,3", "3 cells"), ("1,2,3,4,5", "5 cells"), ("1O,0", "a: '1O'")])
def test_a_fault_far_down_a_long_file_is_found(tmp_path, row, message):
    with pytest.raises(InputError, match=f"line 300002: {message}"):
        load(tmp_path, "d.csv", "a,label\n" + "1,0\n2,1\n" * 150_000 + row + "\n1,0\n")


def test_each_user_s_rows_go_to_one_device(tmp_path):
    users = np.arange(240) % 12
    text = "who,a,label\n" + "".join(f"u{user},{n},{n % 5}\n" for n, user in enumerate(users))
    data = {"partition": "column", "partition_column": "Who"}
    split = load(tmp_path, "d.csv", text, [{"count": 12}], **data)
    assert [set(users[shard.rows]) for shard in split.shards] == [{n} for n in range(12)]
    assert split.shape.columns == ("a",) and len(everything(split)) == 240
    split = load(tmp_path, "d.csv", text, [{"count": 4}, {"samples": 0}], **data)
    held = [set(users[shard.rows]) for shard in split.shards]
    assert list(map(len, held)) == [3, 3, 3, 3, 0] and len(set().union(*held)) == 12
    with pytest.raises(InputError, match="12 users can't fill 13 devices"):
        load(tmp_path, "d.csv", text, [{"count": 13}], **data)
    assert load(tmp_path, "d.csv", text.replace("who", "user_id").replace("\nu", "\n")).shape.columns == ("a",)


def test_shrinking_and_clipping_are_noted_and_plain_standardising_does_neither(tmp_path):
    x = np.random.default_rng(0).normal(size=(200, 100))
    x[:3] *= 8
    np.savez(tmp_path / "d.npz", x_train=x, y_train=np.arange(200) % 2, x_test=x[-2:], y_test=[0, 1])
    shrank, clipped = load(tmp_path, "d.npz", scale="standard").notes[1:]
    assert "a factor of 2," in shrank and clipped.startswith("Clipped 3 outlying rows")
    plain = load(tmp_path, "d.npz", devices=[{}], scale="plain")
    np.testing.assert_allclose(plain.shards[0].x, (x - x.mean(0)) / x.std(0), atol=1e-5)
    assert len(plain.notes) == 1


def test_a_file_is_read_once_until_it_changes_and_memory_is_bounded(tmp_path, monkeypatch):
    monkeypatch.setattr(file_cache, "_entries", {})
    monkeypatch.setattr(time, "time_ns", lambda: 2**63)
    path, reads = tmp_path / "d.csv", []

    def read(settings):
        return file_cache.cached([path], settings, lambda: reads.append(settings), lambda _: 400 << 20)

    path.write_text("a")
    for settings in "aabacab":
        read(settings)
    path.write_text("ab")
    read("b")
    assert "".join(reads) == "abcbb"
    first, again = (load(tmp_path, "d.csv", text) for text in (PEOPLE, None))
    assert first.hash == again.hash and np.array_equal(everything(first).x, everything(again).x)


def test_an_accent_stored_another_way_changes_no_row_s_place(tmp_path):
    rows = [f"{n},{'café' if n % 2 else 'tea'}\n" for n in range(40)]
    clean = load(tmp_path, "clean.csv", "x,label\n" + "".join(rows))
    rows[7] = "7,cafe\N{COMBINING ACUTE ACCENT}\n"
    assert load(tmp_path, "mixed.csv", "x,label\n" + "".join(rows)).hash == clean.hash


def test_lifeboats_with_numbers_and_letters_are_categories_despite_a_rare_one(tmp_path):
    boats = [*("1", "2", "3", "A") * 10, "A B", *"?" * 19]
    split = load(tmp_path, "d.csv", "boat,label\n" + "".join(f"{boat},{n % 2}\n" for n, boat in enumerate(boats)))
    assert set(dict(split.shape.categories)["boat"]) >= {"1", "2", "3", "A"}


def test_a_uci_test_file_is_read_below_its_comment(tmp_path):
    rows = "".join(f"{20 + n}, Private, {n % 3}, {('<=50K.', '>50K.')[n % 2]}\n" for n in range(30))
    split = load(tmp_path, "adult.test", "|1x3 Cross validator\n" + rows, header=False, scale="off")
    assert everything(split).x[:, 0].tolist() == list(range(20, 50))
