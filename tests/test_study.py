import csv
import json
import shutil
import statistics
from pathlib import Path

import numpy as np
import pytest
import tomli_w
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from PIL import Image

import sidelink
from sidelink import compare, read_study, sweep
from sidelink.report import paper_charts
from sidelink.study import identity, tables
from sidelink.study.methods import fair_deadline_s
from sidelink.study.sweeping import parse_vary
from studies import LOCAL, Log, read_csv
from support import cli, small_scenario, write_blobs

RATES = {"training.learning_rate": [0.1, 1e4]}


@pytest.fixture(scope="module")
def comparison(blobs_file, tmp_path_factory):
    folder = tmp_path_factory.mktemp("compare")
    (folder / "small.toml").write_text(tomli_w.dumps(small_scenario(blobs_file) | {"runtime": {"clock": "emulated"}}))
    done = cli("compare", "small.toml", "--out", "out", "--json", cwd=folder)
    assert done.returncode == 0, done.stderr
    return folder / "out", json.loads(done.stdout)


@pytest.fixture(scope="module")
def swept(blobs_file, tmp_path_factory):
    out = tmp_path_factory.mktemp("sweep")
    return sweep(small_scenario(blobs_file), RATES, seeds=2, overrides=LOCAL, out=out)


def test_compare_runs_five_arms_that_differ_only_in_their_method(comparison):
    folder, result = comparison
    runs = [sidelink.read_run(folder.parent / row["folder"]) for row in result["runs"]]
    assert [(run.scenario.d2d.policy, run.scenario.edge.policy) for run in runs] == [
        ("off", "off"),
        ("off", "off"),
        ("balance", "off"),
        ("off", "learned"),
        ("balance", "learned"),
    ]
    methods = {"d2d.policy": "off", "edge.policy": "off", "training.deadline_s": None}
    assert all(sidelink.load(run.scenario, methods) == runs[0].scenario for run in runs)
    assert result["clocks"] == ["virtual clock"]
    assert not any((run.folder / "report.html").exists() for run in runs)
    assert {row["device"] for row in runs[1].devices if row["status"] == "missed"} == {"slow-0"}


def test_the_table_matches_hand_arithmetic(comparison):
    """The four devices take 1, 1/2, 1/4 and 1/8 s for each of six rounds."""
    folder, result = comparison
    nothing, dropping, d2d, _, both = result["table"]
    assert nothing["modelled_s"] == pytest.approx(6, rel=1e-3)
    assert nothing["idle_share"] == pytest.approx(1 - 1.875 / 4, rel=1e-3)
    assert nothing["energy_j"] == pytest.approx(6 * 1.875 * 0.6, rel=1e-3)
    assert nothing["bytes"] == 6 * 4 * 2 * 20 * 4
    assert dropping["modelled_s"] == pytest.approx(6 * 0.5 * 1.01, rel=1e-3)
    assert dropping["wasted_s"] == pytest.approx(dropping["modelled_s"]) and nothing["wasted_j"] == 0
    assert nothing["samples_sent"] == 0 < d2d["samples_sent"] == d2d["samples_sent_to_target"]
    assert d2d["time_gain"] == nothing["time_to_target_s"] / d2d["time_to_target_s"] and nothing["time_gain"] is None
    assert both["modelled_s"] < d2d["modelled_s"] < 6 * 0.28
    assert [float(row["modelled_s"]) for row in read_csv(folder / "table.csv")] == [
        row["modelled_s"] for row in result["table"]
    ]


def test_a_comparison_saves_its_figures(comparison):
    figures = comparison[0] / "report-figures"
    assert Image.open(figures / "paper-time.png").width == 3.4 * 300
    for name in ("comparison", "timeline", "paper-time", "paper-energy", "paper-traffic"):
        assert (figures / f"{name}.png").read_bytes().startswith(b"\x89PNG")
        assert (figures / f"{name}.pdf").read_bytes().startswith(b"%PDF")


def test_every_curve_is_in_the_legend_and_looks_like_no_other(comparison):
    study = read_study(comparison[0])
    for chart in paper_charts.charts(study):
        chart.draw(figure := Figure(figsize=(chart.width_in, chart.height_in)))
        curves = figure.axes[0].lines[: len(study.arms)]
        assert [text.get_text() for text in figure.legends[0].get_texts()] == [arm.label for arm in study.arms]
        assert [line.get_color() for line in figure.legends[0].get_lines()] == [line.get_color() for line in curves]
        for look in (Line2D.get_color, Line2D.get_marker, Line2D.get_markevery):
            assert len(set(map(look, curves))) == len(study.arms)


def test_the_default_deadline_ignores_devices_without_samples(small):
    small["devices"] += [{"name": "empty", "clock_hz": 1e9, "samples": 0, "count": 5}]
    assert fair_deadline_s(sidelink.load(small, LOCAL)) == pytest.approx([0.505], rel=1e-3)


def test_spread_and_time_to_target_come_from_the_run_folders(swept):
    arm = swept.arms[0]
    rounds = [read_csv(trial.folder / "rounds.csv") for trial in arm.trials]
    finals = [float(rows[-1]["accuracy"]) for rows in rounds]
    assert [sidelink.read_run(trial.folder).scenario.seed for trial in arm.trials] == [0, 1]
    assert swept.target == pytest.approx(min(finals), abs=1e-3) and swept.target <= min(finals)
    assert swept.table[0]["accuracy"] == pytest.approx(np.mean(finals))
    assert swept.table[0]["accuracy_sd"] == pytest.approx(np.std(finals, ddof=1))
    firsts = [next(n for n, row in enumerate(rows) if float(row["accuracy"]) >= swept.target) for rows in rounds]
    assert swept.table[0]["time_to_target_s_median"] == swept.table[0]["time_to_target_s"]
    assert swept.table[0]["time_to_target_s"] == pytest.approx(statistics.mean(firsts), rel=1e-3)  # 1 s a round


def test_a_miss_flatters_no_mean_and_a_target_can_be_made_to_hold(swept, tmp_path):
    folder = shutil.copytree(swept.folder, tmp_path / "copy")
    curves = [0.5, 0.9, 0.7, 0.9, 0.9, 0.9, 0.9], [0.5, 0.6, 0.6, 0.7, 0.7, 0.7, 0.7]
    for trial, curve in zip(read_study(folder).arms[0].trials, curves, strict=True):
        rows = [
            row | {"accuracy": each} for row, each in zip(read_csv(trial.folder / "rounds.csv"), curve, strict=True)
        ]
        (trial.folder / "rounds.csv").write_text(tables.as_csv(rows))
    row = read_study(folder, 0.8).table[0]
    assert (row["reached"], row["time_to_target_s"], row["time_to_target_s_median"]) == (1, None, None)
    assert row["time_to_target_s_at_least"] == pytest.approx((1 + 6) / 2, rel=1e-3)
    assert [row["round_reached"] for row in read_study(folder, 0.8, hold=3).runs[:2]] == [5, None]
    assert [row[1:3] for row in tables.to_target(read_study(folder, 0.95)).rows] == [
        ["0 of 2", "> 6.00"],
        ["0 of 2", "never"],
    ]


def test_a_scenarios_target_is_the_default_and_a_studys_own_stops_the_runs(small, tmp_path):
    options = {"overrides": LOCAL | {"training.target_accuracy": 0.6}, "out": tmp_path, "report": False}
    assert sweep(small, **options).target == 0.6
    study = sweep(small, target=0.7, hold=2, **options)
    run = sidelink.read_run(study.runs[0]["folder"])
    assert [row["accuracy"] >= 0.7 for row in run.rounds[1:]][-2:] == [True, True] and len(run.rounds) < 7
    assert study.runs[0]["time_to_target_s"] == pytest.approx(run.summary["modelled_s"])
    assert study.runs[0]["bytes_to_target"] == run.summary["bytes"]
    assert "stopped at an easier target" in tables.warnings(read_study(tmp_path, hold=3))[0]


def test_a_study_of_format_1_opens_with_the_figures_that_it_had(tmp_path):
    folder = shutil.copytree(Path(__file__).parent / "stored" / "format-1" / "study", tmp_path / "study")
    for then, now in zip(read_csv(folder / "table.csv"), read_study(folder).table, strict=True):
        assert then == {key: str(now[key]) for key in then}
        assert now["bytes_to_target"] is None and now["energy_to_target_j"] < now["energy_j"]
    assert 'id="timeline"' in sidelink.write_report(folder).read_text()


def test_a_diverging_cell_is_reported_and_stops_no_other(swept):
    assert [row["status"] for row in read_csv(swept.folder / "runs.csv")] == ["complete"] * 2 + ["failed"] * 2
    assert swept.table[1]["complete"] == 0 and swept.table[1]["accuracy"] is None
    assert "diverged" in (swept.folder / "report.html").read_text()
    with pytest.raises(sidelink.RunError, match=r"2 of 4 runs did not finish:\n.*seed 0: training diverged"):
        swept.raise_if_unfinished()


def test_a_sweep_skips_what_is_done(swept, small, tmp_path):
    out = shutil.copytree(swept.folder, tmp_path / "copy")
    again = {"vary": {"training.learning_rate": np.array([0.1])}, "overrides": LOCAL, "out": out, "report": False}
    study = sweep(small, seeds=3, watcher=(log := Log()), **again)
    assert log.ran == [("learning_rate=0.1", 2)]
    assert study.table[0]["complete"] == 3
    assert [row["measured_s"] for row in study.runs[:2]] == [row["measured_s"] for row in swept.runs[:2]]


def test_a_run_is_not_the_same_once_a_file_that_it_reads_changes(tmp_path):
    data, trace, code = write_blobs(tmp_path / "data.npz"), tmp_path / "trace.csv", tmp_path / "study_policy.py"
    trace.write_text("time_s,mbps\n0,5\n1,6\n")
    code.write_text("def plan(problem, rng):\n    return []\n")
    own = {"devices.0.uplink_trace": trace, "d2d.policy": "study_policy:plan", "python_path": [tmp_path]}
    scenario = sidelink.load(small_scenario(data), own)
    digests = [identity.Checker().check(scenario)]
    assert identity.Checker().check(scenario) == digests[0]
    for change in (
        lambda: write_blobs(data, samples=1204),
        lambda: trace.write_text("time_s,mbps\n0,5\n1,7\n"),
        lambda: code.write_text("def plan(problem, rng):\n    import imported_by_it\n"),
        lambda: (tmp_path / "imported_by_it.py").write_text("RATE = 2\n"),
    ):
        change()
        digests.append(identity.Checker().check(scenario))
    assert len(set(digests)) == len(digests)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"vary": {"training.rounds": [2, -1]}}, "rounds=-1: training.rounds"),
        ({"vary": {"training.runds": [2]}}, "did you mean rounds"),
        ({"vary": {"devices.slow.samples": [10, 100_000]}}, "devices.slow.samples=100000"),
        ({"vary": {"model.l2": [1, 1.0]}}, "the same scenario"),
        ({"vary": {"d2d.policy": "off"}}, "should be a list"),
        ({"vary": {"training.rounds": range(1, 200)}, "seeds": 100}, "past the limit"),
        ({"seeds": 0}, "at least 1"),
        ({"target": 85}, "such as 0.85"),
        ({"hold": 0}, "hold: should be at least 1"),
        ({"workers": 0}, "workers: should be at least 1"),
    ],
)
def test_a_bad_cell_is_refused_before_any_runs(small, tmp_path, options, message):
    with pytest.raises(sidelink.InputError, match=message):
        sweep(small, out=tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()


def test_a_study_takes_neither_a_users_folder_nor_another_studys(swept, small, tmp_path):
    (tmp_path / "table.csv").write_text("mine")
    with pytest.raises(sidelink.InputError, match="already exists"):
        sweep(small, RATES, out=tmp_path)
    with pytest.raises(sidelink.InputError, match="another study"):
        compare(small, out=swept.folder)
    assert (tmp_path / "table.csv").read_text() == "mine"


def test_vary_reads_numbers_words_and_lists():
    options = ["a.b=0.1, 2", "c.d=off,own:policy", "e=none,3", "f=[1,2],[3,4]"]
    assert parse_vary(options) == {"a.b": [0.1, 2], "c.d": ["off", "own:policy"], "e": [None, 3], "f": [[1, 2], [3, 4]]}
    for bad in (["a.b"], ["a.b="], ["a=1", "a=2"]):
        with pytest.raises(sidelink.InputError, match="--vary"):
            parse_vary(bad)


def test_csv_text_is_never_a_formula():
    written = tables.as_csv([{"=key": "=1+1", "b": "@x,y", "c": -174, "d": "-x", "e": None}])
    assert list(csv.reader(written.splitlines())) == [
        ["'=key", "b", "c", "d", "e"],
        ["'=1+1", "'@x,y", "-174", "'-x", ""],
    ]
