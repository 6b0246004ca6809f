"""Users' unchanged Flower projects on the emulated fleet, with real processes."""

import csv
import json
import re
import signal
from functools import partial
from pathlib import Path

import numpy as np
import psutil
import pytest

import sidelink
from hosted import (
    MEAN_SHARE,
    SLOWDOWN,
    UPLINK_BPS,
    WORST_DOWNLINK_BPS,
    busy_s,
    edit_project,
    fleet,
    rows,
    run_project,
    statuses,
)
from live import Live, assert_all_end
from support import cli

EXAMPLE = Path(__file__).parents[1] / "examples" / "flower_app"


@pytest.fixture
def run_app(tmp_path):
    return partial(run_project, tmp_path)


@pytest.fixture
def edited(tmp_path):
    return partial(edit_project, tmp_path)


def test_the_example_runs_on_the_default_fleet_and_is_labelled_an_estimate(tmp_path):
    result = cli("run", "--app", EXAMPLE, "--clock", "virtual", "--out", tmp_path / "run")
    assert result.returncode == 0, result.stderr
    assert "an estimate: compute is CPU time here times 1.15 to 4" in result.stdout
    run = sidelink.read_run(tmp_path / "run")
    assert run.summary["compute_is_estimate"] is True and run.summary["rounds"] == 10 and not run.events
    assert run.rounds[0]["accuracy"] < 0.5 < 0.9 < run.summary["accuracy"]
    assert run.summary["metrics_from"]["accuracy"] == "server.accuracy"
    assert run.scenario.app.run_config["local.steps"] == 50
    assert [device["samples"] for device in run.fleet["devices"]] == [300] * 9


def test_a_strategy_gets_its_own_results_and_the_stated_timings(run_app):
    run = run_app({"world.latency_s": 0.05, "app.run_config.work.weights": 2000})
    assert run.summary["slowdown"] == pytest.approx(SLOWDOWN)
    np.testing.assert_allclose(run.weights, np.full(2000, 3 * MEAN_SHARE))
    for round_ in run.rounds[1:]:
        assert (round_["accuracy"], round_["loss"], round_["train_loss"]) == pytest.approx((0.3, MEAN_SHARE, 0.4))
        assert round_["modelled_s"] >= max(map(busy_s, rows(run, round_["round"]))) - 1e-9
        for row in rows(run, round_["round"]):  # the model goes down twice and up once, with latency on all four
            assert 32_000 < row["bytes_down"] < 33_000 and 16_000 < row["bytes_up"] < 17_000
            assert row["download_s"] == pytest.approx(8 * row["bytes_down"] / WORST_DOWNLINK_BPS + 0.1)
            assert row["upload_s"] == pytest.approx(8 * row["bytes_up"] / UPLINK_BPS + 0.1)
            assert row["measured_compute_s"] >= 0.01
            assert row["compute_s"] == pytest.approx(row["measured_compute_s"] * SLOWDOWN[row["device"]])
            assert row["energy_j"] == pytest.approx(0.6 * row["compute_s"] + 2 * (row["upload_s"] - 0.1))
    with (run.folder / "metrics.csv").open() as file:
        metrics = {(int(row["round"]), row["metric"]): float(row["value"]) for row in csv.DictReader(file)}
    assert [metrics[round_, "train.calls"] for round_ in (1, 2, 3)] == [1, 2, 3]
    assert metrics[1, "train.partitions"] == 4


def test_devices_that_share_a_process_keep_their_contexts_and_wait_for_the_clock(run_app):
    run = run_app({"runtime.clock": "emulated", "runtime.speed": 2.0, "runtime.processes": 2})
    assert "3,train.calls,3.0" in (run.folder / "metrics.csv").read_text()
    assert all(row["measured_s"] >= row["modelled_s"] / 2 > 0.2 for row in run.rounds[1:])


def test_the_older_style_runs_its_clients_side_by_side(run_app, edited):
    run = run_app(project=edited("probe:", "older:"))
    np.testing.assert_allclose(run.weights, [9] * 6 + [10] * 2)
    assert np.load(run.folder / "model.npz")["array.0"].shape == (2, 3)
    assert [row["loss"] for row in run.rounds] == pytest.approx([0, 3, 6, 9])  # the server's own comes first
    assert run.summary["accuracy"] == pytest.approx(0.3) and run.rounds[1]["train_loss"] == pytest.approx(0.4)
    assert sum(row["bytes_up"] > 0 for row in rows(run, 0)) == 1  # one client gave the first parameters
    for round_ in run.rounds[1:]:
        busy = [busy_s(row) for row in rows(run, round_["round"])]
        assert round_["devices"] == 4 and round_["modelled_s"] < min(2 * max(busy), sum(busy))


def test_devices_that_are_asked_in_turn_add_up(run_app):
    run = run_app(loop="cyclic", rounds=2)
    assert [row["devices"] for row in run.rounds] == [0, 4, 4]
    assert run.rounds[1]["modelled_s"] == pytest.approx(sum(map(busy_s, rows(run, 1))))
    assert run.summary["model_from"] == "the last evaluation"
    np.testing.assert_allclose(run.weights, 20)


@pytest.mark.parametrize("clock", ["virtual", "emulated"])
def test_a_loop_that_pushes_and_pulls(run_app, clock):
    run = run_app({"runtime.clock": clock}, loop="polling", rounds=2, work={"cpu-s": 0.02})
    assert [row["devices"] for row in run.rounds] == [0, 4, 4]
    assert run.rounds[2]["modelled_s"] == pytest.approx(max(map(busy_s, rows(run, 2))))
    assert run.summary["accuracy"] is None and not (run.folder / "model.npz").exists()
    if clock == "virtual":
        assert re.findall(r"answered (\d)", (run.folder / "logs" / "server.log").read_text()) == list("43214321")
    else:
        assert run.summary["measured_s"] >= run.summary["modelled_s"]


def test_an_asynchronous_loop_keeps_every_device_busy(run_app):
    run = run_app(loop="asynchronous", rounds=15)
    assert [row["devices"] for row in run.rounds] == [0] + [1] * 15 + [0]
    for round_ in run.rounds[1:-1]:
        assert sorted(statuses(run, round_["round"])) == ["trained", "working", "working", "working"]
        assert list(map(busy_s, rows(run, round_["round"]))) == pytest.approx([round_["modelled_s"]] * 4)
        assert round_["wasted_j"] == 0
    assert run.summary["idle_device_s"] == pytest.approx(0)


def test_the_world_applies(run_app, tmp_path):
    (tmp_path / "trace.csv").write_text("mbps\n" + "0.1\n" * 5)
    world = {"dropout": 0.3, "fading": "rayleigh", "changes": [{"device": "b", "round": 1, "cpu_factor": 0.5}]}
    run = run_app({"world": world, "devices.a.uplink_trace": str(tmp_path / "trace.csv")}, rounds=8)
    trained = [row for row in run.devices if row["status"] == "trained"]
    absent = [row for row in run.devices if row["status"] == "absent"]
    assert absent and len(absent) + len(trained) == 32 and not any(map(busy_s, absent))
    rates = {name: [8 * r["bytes_up"] / r["upload_s"] for r in trained if r["device"] == name] for name in SLOWDOWN}
    assert rates["a-0"] and rates["a-0"] == pytest.approx([1e5] * len(rates["a-0"]))
    assert np.std(rates["c-0"]) > 0.1 * UPLINK_BPS
    assert {round(r["compute_s"] / r["measured_compute_s"]) for r in trained if r["device"] == "b-0"} == {40}


def test_the_apps_timeout_is_in_modelled_time(run_app):
    run = run_app(timeout=3.0, rounds=1, work={"cpu-s": 0.1})
    assert statuses(run, 1) == ["missed", "trained", "trained", "trained"]
    np.testing.assert_allclose(run.weights, (4 + 9 + 16) / 9)
    assert 3 < run.rounds[1]["modelled_s"] < 3.5


def test_a_stuck_client_misses_the_timeout(run_app):
    fault = {"kind": "stick", "partitions": "3", "round": 1}
    run = run_app({"runtime.heartbeat_timeout_s": 2.0}, timeout=1.0, rounds=1, fault=fault)
    assert statuses(run, 1) == ["trained", "trained", "trained", "missed"]
    assert ("no_reply", "d-0") in [(row["kind"], row["device"]) for row in run.events]


@pytest.mark.parametrize(("kind", "event", "later"), [("raise", "client_error", 4), ("die", "device_lost", 3)])
def test_the_run_goes_on_without_a_client_that_fails(run_app, kind, event, later):
    run = run_app(fault={"kind": kind, "partitions": "1", "round": 2})
    assert [row["devices"] for row in run.rounds] == [0, 4, 3, later]
    assert [(row["kind"], row["device"], row["round"]) for row in run.events] == [(event, "b-0", 2)]


@pytest.mark.parametrize(
    ("style", "config", "message"),
    [
        ("probe:", {"fault": {"partitions": "0123", "round": 2}}, "every device .* round 2; a-0: ValueError: no such"),
        ("probe:", {"fault": {"kind": "die", "partitions": "012", "round": 1}}, "1 of the fleet's 4 are connected"),
        ("probe:", {"loop": "cyclic", "fault": {"partitions": "2", "round": 1}}, "(?s)ServerApp failed.*c-0: Value"),
        ("older:", {"loop": "greedy"}, "waited 2 s for more nodes, but 4 of the fleet's 4"),
    ],
)
def test_a_run_that_cannot_go_on_says_why(run_app, edited, tmp_path, style, config, message):
    with pytest.raises(sidelink.RunError, match=message):
        run_app({"runtime.heartbeat_timeout_s": 2.0}, edited("probe:", style), **config)
    assert sidelink.read_run(tmp_path / "run").summary["status"] == "failed"


def test_a_crashed_server_leaves_no_child_behind(run_app):
    with pytest.raises(sidelink.RunError, match=r"KeyError: 'child \d+ in flower_project'") as caught:
        run_app(loop="crash")
    pid = int(re.search(r"child (\d+)", str(caught.value))[1])
    assert_all_end([process for process in psutil.process_iter() if process.pid == pid])


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("probe:client", "absent:client", "clientapp: cannot load absent:client: .*No module named 'absent'"),
        ("probe:server", "probe:client", "serverapp: probe:client should be a ServerApp, not ClientApp"),
        ("clientapp =", "client =", 'should hold clientapp = "module:attr"'),
        ("rounds = 3", "rounds = [3]", "config.rounds: should be a number"),
        ("[project]", "[project", "not a readable TOML file"),
    ],
)
def test_a_faulty_project_is_named(run_app, edited, old, new, message):
    with pytest.raises(sidelink.InputError, match=message):
        run_app(project=edited(old, new))


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("d2d.policy", "balance", "model interface"),
        ("edge.policy", "exact", "model interface"),
        ("runtime.clock", "host", "emulated or the virtual clock"),
        ("app.run_config.round", 2, "app.run_config.round: not in .* it holds loop, rounds"),
        ("app.path", "nowhere", "nowhere/pyproject.toml: No such file"),
    ],
)
def test_what_a_project_cannot_do_is_refused_before_it_starts(run_app, tmp_path, key, value, message):
    with pytest.raises(sidelink.InputError, match=message):
        run_app({key: value})
    assert not (tmp_path / "run").exists()


def test_the_scenarios_data_is_never_loaded(run_app):
    run = run_app({"data.source": "nowhere.npz", "selection.devices": 2, "compression.method": "top-k"}, rounds=1)
    assert [row["detail"] for row in run.events] == [
        "the Flower project replaces the scenario's [data], [selection], [compression]"
    ]


def test_an_interrupted_run_can_be_read_but_not_resumed_planned_or_compared(tmp_path):
    with Live(fleet(rounds=1000) | {"runtime": {"clock": "emulated"}}, tmp_path) as live:
        live.until_round(1)
        live.launcher.send_signal(signal.SIGINT)
        assert live.finish() == 130 and "resume" not in live.stderr
    assert json.loads(live.text("summary.json"))["status"] == "interrupted" and live.run().summary["rounds_done"] >= 1
    for command, source in (
        (sidelink.resume, live.folder),
        (sidelink.plan, tmp_path / "scenario.toml"),
        (partial(sidelink.compare, out=tmp_path / "study"), tmp_path / "scenario.toml"),
    ):
        with pytest.raises(sidelink.InputError, match=r"cannot be resumed|model interface"):
            command(source)
