"""Resuming mends a damaged folder or refuses it, and never damages one."""

import csv
import io
import json
import os
import shutil
import threading
from pathlib import Path

import numpy as np
import pytest
from pydantic import BaseModel

import sidelink
from sidelink import inputs
from sidelink.following import Tail
from sidelink.setup import set_up
from sidelink_server.record import checkpoint, files, origin, recorder
from sidelink_server.record import folder as run_folder
from sidelink_server.record.recorder import Position, Recorder
from sidelink_shared.config import fleet

STORED = Path(__file__).parent / "stored" / "format-1"


class Saved(BaseModel):
    position: Position


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def begin(scenario, folder):
    setup = set_up(sidelink.load(scenario))
    run_folder.begin(run_folder.claim(folder), setup.job, inputs.digests(setup.job.scenario, setup.devices))
    return Recorder(folder, setup.job.scenario.runtime, 0.0)


def save(record):
    checkpoint.write(record.folder, Saved(position=record.position()), {"weights": np.ones(3)})


def reopen(folder):
    saved = checkpoint.read(folder, Saved)
    return Recorder(folder, sidelink.read_run(folder).scenario.runtime, 0.0, saved[0].position if saved else None)


@pytest.fixture(params=["format 1", "today's"])
def folder(request, tmp_path):
    """A run that was interrupted after round 4."""
    folder = shutil.copytree(STORED / "interrupted", tmp_path / "run")
    if request.param == "today's":
        save(reopen(folder))
    return folder


def as_a_spreadsheet(data):
    def cell(text):
        return f"{float(text):.6g}" if text.replace(".", "", 1).isdigit() else text

    saved = io.StringIO()
    csv.writer(saved).writerows(map(cell, row) for row in csv.reader(io.StringIO(data.decode())))
    return saved.getvalue().encode()


DAMAGE = {
    "short": lambda data: data[: len(data) // 2],
    "empty": lambda data: b"",
    "zeroed": lambda data: data[:-200] + bytes(200),
    "saved again": as_a_spreadsheet,
    "semicolons": lambda data: data.replace(b",", b";"),
    "UTF-16": lambda data: data.decode().encode("utf-16"),
    "a note added": lambda data: data.replace(b"\n", b",a note of mine\n"),
    "missing": None,
}


@pytest.mark.parametrize("name", ["rounds.csv", "devices.csv"])
@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_table_starts_the_run_again_and_loses_no_file(folder, name, damage):
    path = folder / name
    path.write_bytes(DAMAGE[damage](path.read_bytes())) if DAMAGE[damage] else path.unlink()
    before = contents(folder)
    assert reopen(folder).totals.rounds_done == 0
    after = contents(folder)
    assert all(data in (after.get(path), after.get("superseded/001" / path)) for path, data in before.items())
    run = sidelink.read_run(folder)
    assert run.rounds == run.devices == [] and [row["kind"] for row in run.events] == ["restarted"]
    assert name in run.events[0]["detail"]


@pytest.mark.parametrize("size", [0, 100])
def test_a_damaged_checkpoint_starts_the_run_again(folder, size):
    os.truncate(folder / checkpoint.NAME, size)
    assert checkpoint.read(folder, Saved) is None
    assert (folder / "superseded/001/rounds.csv").read_text().count("\n") == 6


def test_other_line_ends_and_a_torn_last_row_are_mended_from_the_checkpoint(folder):
    rows = sidelink.read_run(folder).rounds
    (folder / "rounds.csv").write_bytes(b"\xef\xbb\xbf" + (folder / "rounds.csv").read_bytes().replace(b"\n", b"\r\n"))
    with (folder / "devices.csv").open("ab") as file:
        file.write(b"5,slow-0,trai\0\0\0")
    assert reopen(folder).totals.rounds_done == 4
    run = sidelink.read_run(folder)
    assert len(run.devices) == 15 and not (folder / "superseded").exists()
    assert all(new.items() >= old.items() for old, new in zip(rows, run.rounds, strict=True))


def test_a_resumed_table_gains_new_columns_and_still_matches_its_checkpoint(folder, monkeypatch):
    rows, tail = sidelink.read_run(folder).rounds, Tail(folder / "rounds.csv")
    monkeypatch.setitem(recorder._COLUMNS, "rounds", recorder._COLUMNS["rounds"].replace(" ", " novel ", 1))
    assert reopen(folder).totals.rounds_done == reopen(folder).totals.rounds_done == 4
    now = sidelink.read_run(folder).rounds
    assert all(new.items() >= (old | {"novel": None}).items() for old, new in zip(rows, now, strict=True))
    files.Table(folder / "rounds.csv", list(now[0]), keep=True).append([{"round": 5, "novel": 7}])
    assert [(row["round"], row["novel"]) for row in tail.new_rows()] == [(5, 7)]


def test_a_table_holds_any_cell(tmp_path):
    rng = np.random.default_rng(0)
    plain = [None, 0, -3, 2**70, 0.1, 1e-7, 1e22, np.float64(0.3), np.int64(4), "null", "a b", "[x]", "é", "", "007"]
    table, rows = files.Table(tmp_path / "t.csv", "abc"), []
    for values in [plain, [*plain, "a,b", 'a"b', "],[", ",null", "a\\b", "a\nb"]] * 200:
        batch = [{key: values[rng.integers(len(values))] for key in "abc"} for _ in range(rng.integers(3))]
        table.append(batch)
        rows += batch
    with (tmp_path / "t.csv").open(encoding="utf-8", newline="") as file:
        for row, found in zip(rows, csv.DictReader(file), strict=True):
            assert all(found[k] == "" if v is None else type(v)(found[k]) == v for k, v in row.items())


def test_resume_waits_for_a_run_that_is_about_to_end_and_leaves_it_alone(tmp_path):
    folder = shutil.copytree(STORED / "complete", tmp_path / "run")
    before = contents(folder)
    shutil.copy(STORED / "interrupted" / "summary.json", folder)
    lock = run_folder.lock(folder)
    assert sidelink.read_run(folder).summary["status"] == "running"

    def end():
        shutil.copy(STORED / "complete" / "summary.json", folder)
        os.close(lock)

    threading.Timer(0.3, end).start()
    assert sidelink.resume(folder, report=False).summary["status"] == "complete"
    assert contents(folder) == before


@pytest.fixture
def with_files(small, tmp_path):
    (tmp_path / "up.csv").write_text("time_s,mbps\n0,5\n1,6\n")
    (tmp_path / "online.csv").write_text("start_s,end_s\n0,1000\n")
    (tmp_path / "policy_to_resume.py").write_text("def place(task):\n    from its_helper import RULE\n")
    (tmp_path / "its_helper.py").write_text("RULE = 1\n")
    (tmp_path / "plot.py").write_text("RULE = 1\n")
    small["devices"][0] |= {"uplink_trace": str(tmp_path / "up.csv"), "availability": str(tmp_path / "online.csv")}
    small["devices"][1] |= {"downlink_trace": str(shutil.copy(tmp_path / "up.csv", tmp_path / "down.csv"))}
    small["edge"]["policy"], small["python_path"] = "policy_to_resume:place", [str(tmp_path)]
    return begin(small, tmp_path / "run").folder


def replace(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new, 1))


@pytest.mark.parametrize(
    ("name", "old", "new", "words"),
    [
        ("run/scenario.toml", "seed = 0", "seed = 1", "seed was 0 and is now 1"),
        ("run/scenario.toml", "learning_rate = 0.1", "learning_rate = 0.2", "training.learning_rate was 0.1"),
        ("run/scenario.toml", "[training]", "[training]\nbatch_size = 8", "training.batch_size was None"),
        ("run/scenario.toml", "clock_hz = 200000000.0", "clock_hz = 1e9", "devices have changed"),
        ("run/inputs.json", "{", "", "inputs.json: missing or damaged"),
        ("up.csv", "1,6", "1,7", "up.csv has changed"),
        ("down.csv", "1,6", "1,7", "down.csv has changed"),
        ("online.csv", "1000", "2000", "online.csv has changed"),
        ("policy_to_resume.py", "task", "job", "policy_to_resume.py has changed"),
        ("its_helper.py", "1", "2", "its_helper.py has changed"),
    ],
)
def test_a_changed_input_is_refused(with_files, tmp_path, name, old, new, words):
    replace(tmp_path / name, old, new)
    before = contents(with_files)
    with pytest.raises(sidelink.InputError, match=words):
        sidelink.resume(with_files)
    assert contents(with_files) == before


def test_what_changes_no_result_may_change(with_files, tmp_path):
    (tmp_path / "moved").mkdir()
    replace(
        with_files / "scenario.toml",
        str(tmp_path / "up.csv"),
        str(shutil.move(tmp_path / "up.csv", tmp_path / "moved")),
    )
    replace(with_files / "scenario.toml", "[runtime]", "# mine\n[runtime]\nprocesses = 2")
    replace(tmp_path / "plot.py", "1", "2")
    run = sidelink.read_run(with_files)
    digests = inputs.digests(run.scenario, fleet.devices(run.scenario))
    assert set(digests) == {"up.csv", "down.csv", "online.csv", "policy_to_resume.py", "its_helper.py"}
    origin.check(with_files, run.summary, set_up(run.scenario).job, digests)


def test_format_1_is_checked_as_far_as_it_can_be(tmp_path):
    folder = shutil.copytree(STORED / "interrupted", tmp_path / "run")
    replace(folder / "scenario.toml", "rounds = 6", "rounds = 7")
    with pytest.raises(sidelink.InputError, match="rounds was 6 and is now 7"):
        sidelink.resume(folder)


def test_a_checkpoint_reaches_the_disk_after_what_it_relies_on(small, tmp_path, monkeypatch):
    record, synced = begin(small, tmp_path / "run"), []
    monkeypatch.setattr(os, "fsync", lambda descriptor: synced.append(os.fstat(descriptor).st_ino))
    monkeypatch.setattr(run_folder, "_YOUNG_S", 1e9)
    save(record)
    record.write_summary()
    assert not synced

    def inodes(*names):
        return [(record.folder / name).stat().st_ino for name in names]

    monkeypatch.setattr(run_folder, "_YOUNG_S", -1)
    save(record)
    assert set(synced[:-2]) >= set(inodes("rounds.csv", "devices.csv", "scenario.toml", "inputs.json", "summary.json"))
    assert synced[-2:] == inodes(checkpoint.NAME, ".")
    synced.clear()
    record.event("replanned", None, "once more")
    record.write_summary("complete")
    assert inodes("events.csv")[0] in synced[:-2] and synced[-2:] == inodes("summary.json", ".")
    assert inodes("rounds.csv")[0] not in synced


def test_a_summary_that_lacks_a_key_is_a_plain_error(tmp_path):
    whole = json.loads((STORED / "complete" / "summary.json").read_text())
    for key in whole.keys() - {"format", "compute_is_estimate"}:
        for summary in ({name: value for name, value in whole.items() if name != key}, whole | {key: [[]]}):
            (tmp_path / "summary.json").write_text(json.dumps(summary))
            with pytest.raises(sidelink.InputError, match=rf"summary\.json: damaged: .*{key}"):
                sidelink.read_run(tmp_path)
