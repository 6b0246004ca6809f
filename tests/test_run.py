"""Whole runs with real processes, against a plain NumPy run."""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tomli_w

import sidelink
from live import assert_each_sample_trained_once
from support import cli, mnist, numpy_run, shards


def expected_weights(data, run):
    return numpy_run(data, lambda _: shards(run, "after").values(), run.scenario)


@pytest.fixture(scope="module")
def main_job(tmp_path_factory):
    folder = tmp_path_factory.mktemp("main") / "run"
    result = cli("run", "--clock", "virtual", "--out", folder, "--json")
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout), sidelink.read_run(folder)


def test_the_main_job_trains_as_numpy_does(main_job):
    summary, run = main_job
    np.testing.assert_allclose(run.weights, expected_weights(mnist(), run), atol=1e-5, rtol=0)
    outputs = mnist()["x_test"].reshape(10_000, -1) / 255 @ run.weights
    assert summary["accuracy"] == pytest.approx(np.mean((outputs >= 0) == (mnist()["y_test"] % 2 == 0)), abs=2e-4)
    assert summary["accuracy"] > 0.85


def test_the_main_job_moves_samples_and_work(main_job):
    summary, run = main_job
    before, after = shards(run, "before"), shards(run, "after")
    assert [len(rows) for rows in before.values()] == [4500] * 9
    assert_each_sample_trained_once(run)
    assert summary["samples_moved"] == sum(len(np.setdiff1d(after[name], before[name])) for name in after) > 0
    assert sum(row["bytes"] for row in run.transfers) > 784 * summary["samples_moved"]
    assert all(row["bytes_edge"] > 0 for row in run.devices if row["round"] > 0)
    assert np.median([row["modelled_s"] for row in run.rounds[1:]]) <= 0.70
    assert summary["modelled_s"] == pytest.approx(summary["planned_s"], rel=1e-9)


def test_the_main_job_leaves_a_whole_run_folder(main_job):
    summary, run = main_job
    assert (summary["status"], summary["format"], summary["events"]) == ("complete", 2, [])
    assert [row["round"] for row in run.rounds] == list(range(41))
    for key in ("modelled_s", "measured_s", "energy_j"):
        assert summary[key] == pytest.approx(sum(row[key] for row in run.rounds))
    assert all(summary["hashes"].values())
    assert (run.folder / "report.html").stat().st_size > 0
    assert len(set(json.loads((run.folder / "logs/processes.json").read_text()).values())) == 12
    assert len(list(run.folder.glob("logs/*.log"))) == 11


@pytest.mark.parametrize(("policy", "total_s"), [("off", 92.2004), ("balance", 43.1776)])
def test_cai2019_takes_its_reference_time(tmp_path, policy, total_s):
    settings = {"d2d.policy": policy, "runtime.transport": "memory"}
    run = sidelink.run("cai2019", overrides=settings, clock="virtual", out=tmp_path, report=False)
    assert run.summary["modelled_s"] == pytest.approx(total_s, rel=1e-6 if policy == "off" else 1e-3)
    assert 0.82 < run.summary["accuracy"] < 0.87
    if policy == "off":
        first = {row["device"]: row for row in run.devices if row["round"] == 1}
        computes = [first[f"{kind}-0"]["compute_s"] for kind in ("slow", "medium", "fast")]
        assert computes == pytest.approx([2.30496, 1.18203, 0.66489], abs=1e-5)
        assert first["slow-0"]["download_s"] == pytest.approx(4.6058e-6, rel=1e-4)
        assert first["slow-0"]["energy_j"] == pytest.approx(0.48 * 2.30496 + 2 * 6272 / 152.2695e6)


@pytest.mark.parametrize("policy", ["off", "learned", "q-learning", "exact", "all", "random"])
def test_an_edge_policy_changes_time_and_never_the_weights(run_small, blobs, policy):
    run = run_small({"edge.policy": policy, "devices.slow.private_fraction": 0.1})
    np.testing.assert_allclose(run.weights, expected_weights(blobs, run), atol=1e-5, rtol=0)
    assert (run.summary["components_offloaded"] > 0) == (policy != "off")
    assert run.summary["modelled_s"] == pytest.approx(run.summary["planned_s"], rel=1e-9)


def test_without_keep_blocks_every_step_uploads_again(run_small, blobs):
    run = run_small({"edge.policy": "all", "edge.keep_blocks": False, "d2d.policy": "off"})
    np.testing.assert_allclose(run.weights, expected_weights(blobs, run), atol=1e-5, rtol=0)
    assert all(row["bytes_edge"] > 2 * 200 * 20 for row in run.devices if row["round"])


@pytest.mark.parametrize("keep", [True, False])
def test_mini_batches_do_not_depend_on_placement(run_small, keep):
    settings = {"training.batch_size": 32, "d2d.policy": "off", "training.rounds": 2}
    local = run_small(settings)
    offloaded = run_small(settings | {"edge.policy": "random", "edge.keep_blocks": keep})
    np.testing.assert_allclose(offloaded.weights, local.weights, atol=1e-5, rtol=0)
    assert offloaded.summary["components_offloaded"] > 0
    assert local.rounds[1]["modelled_s"] == pytest.approx(1, rel=1e-3)


def test_weights_do_not_depend_on_arrival_order_clock_or_processes(run_real):
    settings = {"d2d.policy": "off", "edge.policy": "all", "training.rounds": 3}
    paced = {"runtime.clock": "emulated", "runtime.speed": 10}
    reversed_speeds = {"devices.slow.uplink_bps": 1e9, "devices.fastest.uplink_bps": 1e4, "runtime.processes": 2}
    first, *others = [
        run_real(settings | extra) for extra in ({}, paced, paced | reversed_speeds, {"runtime.processes": 1})
    ]
    for other in others:
        np.testing.assert_array_equal(other.weights, first.weights)


def test_the_emulated_clock_never_runs_ahead_of_the_model(run_real):
    run = run_real({"runtime.clock": "emulated", "runtime.speed": 4, "devices.*.d2d_bps": 3e4})
    assert run.rounds[0]["modelled_s"] > 0.2
    assert all(row["measured_s"] > row["modelled_s"] / 4 for row in run.rounds)


def test_a_host_that_cannot_keep_up_says_so(run_real):
    run = run_real({"runtime.clock": "emulated", "runtime.speed": 1e6})
    assert (run.events[0]["kind"], run.events[0]["round"]) == ("host_too_slow", 0)
    assert set(range(1, 7)) <= set(run.summary["late_rounds"])


def test_a_deadline_drops_the_straggler(run_small, blobs):
    run = run_small({"d2d.policy": "off", "training.deadline_s": 0.6})
    assert {(row["modelled_s"], row["devices"]) for row in run.rounds[1:]} == {(0.6, 3)}
    others = [rows for name, rows in shards(run, "after").items() if name != "slow-0"]
    np.testing.assert_allclose(run.weights, numpy_run(blobs, lambda _: others, run.scenario), atol=1e-5, rtol=0)


def test_a_device_with_nothing_sits_out_or_borrows(run_small):
    idle, borrowing = (run_small({"devices.fastest.samples": 0, "d2d.policy": p}) for p in ("off", "balance"))
    assert [run.rounds[1]["devices"] for run in (idle, borrowing)] == [3, 4]
    assert_each_sample_trained_once(borrowing)


def test_the_stored_scenario_repeats_the_run_and_two_runs_do_not_collide(run_real, tmp_path):
    first = run_real({"edge.policy": "learned", "d2d.policy": "mix", "devices.fast.clock_hz": {"uniform": [3e8, 5e8]}})
    with ThreadPoolExecutor() as pool:
        again = pool.map(lambda n: sidelink.run(first.folder / "scenario.toml", out=tmp_path / n, report=False), "ab")
    for run in again:
        np.testing.assert_array_equal(run.weights, first.weights)
        assert run.summary["modelled_s"] == first.summary["modelled_s"]


def test_a_client_loads_no_solver_plotter_or_torch(small, tmp_path):
    (tmp_path / "spy.py").write_text(
        "import sys, numpy\n"
        "def policy(task, rng):\n"
        "    print('loaded:', sorted({'highspy', 'matplotlib', 'torch', 'grpc'} & set(sys.modules)))\n"
        "    return numpy.ones(9, bool)\n"
    )
    (tmp_path / "s.toml").write_text(tomli_w.dumps(small))
    result = cli("run", "s.toml", "--set", "edge.policy=spy:policy", "--out", "run", "--no-report", cwd=tmp_path)
    assert result.returncode == 0
    lines = (tmp_path / "run/logs/fast-0.log").read_text().splitlines()
    assert {line for line in lines if line.startswith("loaded")} == {"loaded: ['grpc']"}


def test_a_script_needs_no_main_guard_and_may_run_twice(small, tmp_path):
    (tmp_path / "study.py").write_text(
        f"import sidelink\nfor _ in range(2):\n    print(sidelink.run({small!r}, report=False).summary['status'])\n"
    )
    result = subprocess.run([sys.executable, "study.py"], cwd=tmp_path, capture_output=True, text=True)
    assert (result.stdout.split(), result.stderr) == (["complete"] * 2, "")
    assert len(list(tmp_path.glob("runs/*"))) == 2


def test_a_hundred_client_processes(run_real, small):
    small["devices"] = [{"count": 100, "clock_hz": {"uniform": [1e7, 1e8]}, "samples": 12}]
    run = run_real({"d2d.neighbours": 4, "data.partition": "iid", "training.rounds": 3})
    assert len(list(run.folder.glob("logs/device-*.log"))) == 100
    assert run.events == [] and run.summary["samples_moved"] > 0
    assert_each_sample_trained_once(run)
