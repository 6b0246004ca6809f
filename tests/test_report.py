import base64
import csv
import json
import re
import shutil
import subprocess
import sys
from xml.etree import ElementTree

import numpy as np
import pytest

import sidelink
from sidelink.report import activity, fleet, write_report
from sidelink.report.history import History
from sidelink.study import pooling
from sidelink.study.tables import as_csv
from support import cli, small_scenario

FIGURES = {"learning", "timeline", "energy", "map", "labels", "clocks"}


@pytest.fixture(scope="module")
def real(blobs_file, tmp_path_factory):
    """A run with transfers, the edge, dropouts and a missed deadline."""
    rough = {"edge.policy": "exact", "world.dropout": 0.2, "world.cpu_jitter": 0.4, "training.deadline_s": 0.25}
    rough["runtime.transport"] = "memory"
    return sidelink.run(small_scenario(blobs_file), overrides=rough, out=tmp_path_factory.mktemp("real"))


@pytest.fixture
def folder(real, tmp_path):
    return shutil.copytree(real.folder, tmp_path / "copy")


def figures(report):
    """The words in each figure."""
    found = re.findall(r'<section id="([\w-]+)">.*?base64,([^"]+)"', report.read_text(), re.DOTALL)
    return {name: " ".join(ElementTree.fromstring(base64.b64decode(data)).itertext()) for name, data in found}


def edit_json(path, change):
    path.write_text(json.dumps(change(json.loads(path.read_text()))))


def edit_csv(path, change):
    with path.open(newline="") as file:
        rows = list(csv.DictReader(file))
    path.write_text(as_csv(change(rows)))


def test_a_run_ends_with_one_offline_page_of_every_figure(real):
    page = (report := real.folder / "report.html").read_text()
    assert set(figures(report)) == FIGURES
    assert f"{real.summary['accuracy']:.2%}" in page
    assert all(link.startswith("data:") for link in re.findall(r'(?:src|href)="([^"]*)"', page))
    assert "<script" not in page and "url(" not in page
    assert not list(real.folder.rglob("*.png"))


@pytest.mark.parametrize("blocks", [60, 2])
def test_each_devices_phases_fill_the_rounds(real, monkeypatch, blocks):
    monkeypatch.setattr(activity, "MOST_BLOCKS", blocks)
    monkeypatch.setattr(activity, "_ROWS_AT_ONCE", 3)
    found = activity.read_activity(real, History.of(real))
    lengths_s = np.diff([*found.starts_s, real.summary["modelled_s"]])
    assert len(lengths_s) == 1 + min(blocks, 6)
    filled_s, spans = np.zeros((4, len(lengths_s))), found.spans
    cells = spans.device, np.searchsorted(found.starts_s, spans.start_s)
    np.add.at(filled_s, cells, sum(spans.seconds[phase] for phase in activity.PHASES))
    np.testing.assert_allclose(filled_s[:, 1:], np.tile(lengths_s[1:], (4, 1)))
    assert found.totals["energy_j"].sum() == pytest.approx(real.summary["energy_j"])
    for status, phase in (("missed", "discarded"), ("absent", "absent")):
        devices = {row["device"] for row in real.devices if row["status"] == status}
        assert devices and devices == set(np.array(found.names)[found.totals[phase] > 0])


@pytest.mark.parametrize(
    "method",
    [
        {"selection.extra": 0.5},
        {"selection.concurrency": 3, "training.deadline_s": 0.9},
        {"selection.concurrency": 3, "devices.*.availability": {"online_s": 1.5, "offline_s": 0.5}},
    ],
)
def test_a_sampled_runs_timeline_agrees_with_its_summary(run_small, monkeypatch, method):
    monkeypatch.setattr(activity, "_ROWS_AT_ONCE", 5)
    usual = {"runtime.transport": "memory", "d2d.policy": "off", "selection.devices": 2, "training.rounds": 30}
    run = run_small(usual | method)
    found = activity.read_activity(run, History.of(run))
    assert found.asynchronous == ("selection.concurrency" in method)
    assert found.totals["discarded"].sum() == pytest.approx(run.summary["wasted_s"]) and run.summary["wasted_s"] > 0
    assert found.totals["waiting"].sum() == pytest.approx(run.summary["idle_device_s"])
    work_s = sum(found.spans.seconds[phase] for phase in ("download", "compute", "offload", "upload", "discarded"))
    assert work_s.sum() == pytest.approx(run.summary["busy_device_s"])
    for device in range(4):
        own = (found.spans.device == device) & (work_s > 0)
        starts_s, ends_s = np.sort(found.spans.work_start_s[own]), np.sort((found.spans.work_start_s + work_s)[own])
        assert (np.append(starts_s[1:], found.end_s) >= ends_s - 1e-9).all()


def test_a_large_fleets_timeline_shows_the_devices_that_took_part(run_small):
    fleet = {"devices": [{"count": 300, "clock_hz": 1e8, "samples": 4}], "selection.devices": 2, "d2d.policy": "off"}
    run = run_small(fleet | {"runtime.transport": "memory", "training.score_every": 4})
    invited = {row["device"] for row in run.devices if row["round"]}
    assert {word for word in figures(write_report(run.folder))["timeline"].split() if "device-" in word} == invited


def test_runs_that_differ_only_in_their_seed_are_pooled(run_small):
    def run(seed, median_hz):
        drawn = {"devices.slow.clock_hz": {"lognormal": [median_hz, 0.3]}, "seed": seed, "d2d.policy": "off"}
        return run_small(drawn | {"runtime.transport": "memory"})

    runs = [run(0, 1e8), run(1, 2e8), run(1, 1e8), run(0, 2e8), run(0, 1e8)]
    study = pooling.side_by_side([each.folder for each in runs], None, None)
    names = [[trial.folder.name for trial in arm.trials] for arm in study.arms]
    assert names == [["run-0", "run-2"], ["run-1", "run-3"], ["run-4"]]
    assert study.table[0]["modelled_s"] == pytest.approx(np.mean([runs[n].summary["modelled_s"] for n in (0, 2)]))
    assert study.table[2]["time_gain"] == 1


def test_skew_is_the_share_of_samples_to_relabel():
    assert fleet.skew(np.array([[10.0, 0], [0, 10]])) == 0.5
    assert fleet.skew(np.array([[30.0, 10], [3, 1], [0, 0]])) == pytest.approx(0)


def test_users_text_stays_text(folder):
    names = ["<script>alert(1)</script>", r"$\nope$", "猫\x01", "_four"]
    edit_json(folder / "fleet.json", lambda old: old | {"label_names": names})
    edit_json(folder / "summary.json", lambda old: old | {"status": "failed", "error": "<img src=x>"})
    (folder / "events.csv").write_text("round,time,kind,device,detail\n2,now,device_lost,slow-0,lost: <b>gone</b>\n")
    page = (report := write_report(folder)).read_text()
    assert "failed after 6 rounds of 6: &lt;img src=x&gt;" in page and "lost: &lt;b&gt;gone" in page
    assert all(words in figures(report)["labels"] for words in ("<script>", r"$\nope$", "猫", "_four"))


def test_an_app_without_scores_or_labels_is_called_an_estimate(folder):
    edit_json(folder / "summary.json", lambda old: old | {"accuracy": None, "loss": None, "compute_is_estimate": True})
    hidden = {"label_counts": None, "label_counts_after": None}
    edit_json(folder / "fleet.json", lambda old: {"label_names": [], "devices": [d | hidden for d in old["devices"]]})
    edit_csv(folder / "rounds.csv", lambda rows: [r | dict.fromkeys(("accuracy", "loss", "train_loss")) for r in rows])
    for name in ("shards.npz", "model.npz"):
        (folder / name).unlink()
    assert set(figures(report := write_report(folder))) == FIGURES - {"learning", "labels"}
    assert "Compute time is an estimate" in report.read_text()
    twin = shutil.copytree(folder, folder.with_name("twin"))
    assert "Compute time is an estimate" in write_report([folder, twin], folder.parent / "both").read_text()


def test_a_run_that_stopped_before_round_0_has_a_report(small, tmp_path):
    class Interrupt(sidelink.Watcher):
        def began(self, folder, rounds):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        sidelink.run(small, overrides={"runtime.transport": "memory"}, out=tmp_path, watcher=Interrupt())
    assert "interrupted after 0 rounds of 6" in (report := write_report(tmp_path)).read_text()
    assert not figures(report)


def test_a_large_run_makes_a_small_file(folder):
    """300 devices, 200 rounds and 200 labels, copied from the real run's rows."""
    rng, names, rounds = np.random.default_rng(0), [f"phone-{n}" for n in range(300)], range(201)
    edit_csv(folder / "rounds.csv", lambda rows: [rows[-1] | {"round": n} for n in rounds])
    edit_csv(
        folder / "devices.csv",
        lambda rows: [
            rows[4 + rng.integers(len(rows) - 4)] | {"round": n, "device": name} for n in rounds for name in names
        ],
    )
    edit_csv(folder / "transfers.csv", lambda rows: [rows[0] | {"from": a, "to": b} for a in names[:9] for b in names])
    edit_json(folder / "summary.json", lambda old: old | {"rounds": 200, "rounds_done": 200})
    own = [
        {"name": name, "position_m": rng.random(2).tolist()}
        | dict.fromkeys(("label_counts", "label_counts_after"), rng.integers(5, size=200).tolist())
        for name in names
    ]
    labels = list(map(str, range(200)))
    edit_json(
        folder / "fleet.json", lambda old: {"label_names": labels, "devices": [old["devices"][0] | d for d in own]}
    )
    assert set(figures(report := write_report(folder))) == FIGURES
    assert "100 of the 300 devices" in report.read_text() and "sums up to 4 rounds" in report.read_text()
    assert report.stat().st_size < 3e6


def test_several_runs_are_compared_and_their_differences_listed(real, folder, tmp_path):
    scenario = folder / "scenario.toml"
    scenario.write_text(scenario.read_text().replace("learning_rate = 0.1", "learning_rate = 0.2"))
    done = cli("report", real.folder, folder, "--out", tmp_path / "both.html", "--figures", "--json")
    assert json.loads(done.stdout) == {"report": str(tmp_path / "both.html"), "figures": str(tmp_path / "both-figures")}
    assert "<td>training.learning_rate</td><td>0.1</td><td>0.2</td>" in (tmp_path / "both.html").read_text()
    saved = {path.name for path in (tmp_path / "both-figures").iterdir()}
    names = {*figures(tmp_path / "both.html"), "paper-time", "paper-energy", "paper-traffic"}
    assert saved == {f"{n}.{kind}" for n in names for kind in ("png", "pdf")}


def test_a_users_file_is_never_overwritten(folder):
    (folder / "report.html").write_text("my notes")
    with pytest.raises(sidelink.InputError, match="not a Sidelink report"):
        write_report(folder)
    assert (folder / "report.html").read_text() == "my notes"


@pytest.mark.parametrize("name", ["summary.json", "scenario.toml", "rounds.csv", "devices.csv", "fleet.json"])
def test_a_damaged_file_is_named(folder, name):
    (folder / name).write_text("round,what\n1,2\n")
    with pytest.raises(sidelink.InputError, match=name):
        write_report(folder)


def test_a_notebooks_matplotlib_is_left_alone(folder):
    script = """
import sys, matplotlib
from sidelink.report import write_report
matplotlib.rcParams.update({"text.usetex": True, "font.size": 31, "backend": "template"})
before = dict(matplotlib.rcParams)
write_report(sys.argv[1])
assert dict(matplotlib.rcParams) == before and "matplotlib.pyplot" not in sys.modules
"""
    done = subprocess.run([sys.executable, "-c", script, folder], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
