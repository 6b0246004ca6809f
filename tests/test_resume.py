"""A run that is cut short leaves no process and no half-written file, and finishes as if unbroken."""

import resource
import signal
import time

import numpy as np
import pytest

import sidelink
from live import Live, assert_each_sample_trained_once, wait_for
from support import cli, small_scenario


@pytest.fixture(scope="module")
def scenario(blobs_file):
    scenario = small_scenario(blobs_file)
    scenario["runtime"] = {"clock": "emulated", "speed": 4}
    scenario["training"]["rounds"] = 24
    scenario["d2d"] = {"policy": "mix"}
    scenario["edge"]["policy"] = "learned"
    scenario["world"] = {"cpu_jitter": 0.05, "changes": [{"device": "fastest", "round": 4, "cpu_factor": 0.1}]}
    return scenario


@pytest.fixture(scope="module")
def unbroken(scenario, tmp_path_factory):
    in_memory = {"runtime.transport": "memory", "runtime.clock": "virtual"}
    run = sidelink.run(scenario, overrides=in_memory, out=tmp_path_factory.mktemp("unbroken"), report=False)
    assert run.summary["event_counts"]["replanned"] >= 1
    return run


def assert_resumes(live, unbroken):
    assert live.run().summary["status"] in ("interrupted", "failed")
    assert not list(live.folder.glob(".*")) and live.text("devices.csv")[-1:] in "\n"
    run = sidelink.resume(live.folder, report=False)
    np.testing.assert_array_equal(run.weights, unbroken.weights)
    for key in ("round", "accuracy", "modelled_s"):
        assert [row[key] for row in run.rounds] == [row[key] for row in unbroken.rounds]
    assert len(run.devices) == len(unbroken.devices)
    assert (run.summary["status"], run.summary["error"]) == ("complete", None)
    assert run.summary["samples_moved"] == unbroken.summary["samples_moved"]
    assert_each_sample_trained_once(run)


@pytest.mark.parametrize(
    ("victim", "number", "after_round", "status"),
    [
        ("launcher", signal.SIGINT, 2, 130),
        ("launcher", signal.SIGINT, None, 130),
        ("launcher", signal.SIGKILL, 12, -signal.SIGKILL),
        ("supervisor", signal.SIGKILL, 5, 1),
        ("server", signal.SIGKILL, 8, 1),
    ],
)
def test_resuming_after_a_signal(scenario, unbroken, tmp_path, victim, number, after_round, status):
    with Live(scenario, tmp_path, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)) as live:
        live.until(live.pids, "the processes") if after_round is None else live.until_round(after_round)
        live.launcher.send_signal(number) if victim == "launcher" else live.send(victim, number)
        assert live.finish() == status
    assert not list(live.temporary.iterdir())
    assert_resumes(live, unbroken)


@pytest.mark.parametrize("victim", ["server", "supervisor"])
def test_a_frozen_process_ends_the_run(scenario, tmp_path, victim):
    with Live(scenario | {"runtime": {"speed": 1, "heartbeat_timeout_s": 1}}, tmp_path) as live:
        live.until_round(0)
        live.send(victim, signal.SIGSTOP)
        assert live.finish() == 1
    assert f"error: the {victim} was frozen for 1 s" in live.stderr
    assert live.run().summary["status"] == "interrupted"


def test_a_suspend_of_every_process_is_no_freeze(scenario, unbroken, tmp_path):
    with Live(scenario | {"runtime": {"speed": 4, "heartbeat_timeout_s": 2}}, tmp_path) as live:
        live.until_round(2)
        everyone = [live.launcher, *live.seen.values()]
        for process in everyone:
            process.send_signal(signal.SIGSTOP)
        time.sleep(2.5)
        for process in everyone:
            process.send_signal(signal.SIGCONT)
        assert live.finish() == 0, live.stderr
    np.testing.assert_array_equal(live.run().weights, unbroken.weights)


def test_resuming_over_a_short_table(scenario, unbroken, tmp_path):
    with Live(scenario, tmp_path) as live:
        live.until_round(3)
        live.launcher.kill()
        live.finish()
    (live.folder / "devices.csv").write_text(live.text("devices.csv").partition("\n")[0] + "\n")
    assert_resumes(live, unbroken)
    assert live.run().events[0]["kind"] == "restarted"


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs Linux")
def test_resuming_after_a_full_disk(scenario, unbroken, tmp_path):
    """The kernel cuts the server's write short in the middle of a row, as a full disk does."""
    with Live(scenario, tmp_path) as live:
        live.until_round(10)
        limit = len(live.text("devices.csv")) + 3000
        resource.prlimit(live.pids()["server"], resource.RLIMIT_FSIZE, (limit, limit))
        assert live.finish() == 1
    assert "File too large" in live.stderr
    assert_resumes(live, unbroken)


def test_a_run_that_is_still_going_says_so_and_cannot_be_resumed(scenario, tmp_path):
    with Live(scenario | {"runtime": {"speed": 0.01}}, tmp_path) as live:
        live.until_round(0)
        result = cli("resume", live.folder)
        assert result.returncode == 2 and "still going" in result.stderr
        assert live.launcher.poll() is None and live.run().events == []
        assert live.run().summary["status"] == "running"
        assert not list(live.temporary.iterdir())  # so no kill can leave a shard behind
        live.launcher.kill()
        live.send("supervisor")
        live.finish()
    wait_for(lambda: live.run().summary["status"] == "interrupted", "the last process to let go of the folder", 5)


def test_a_run_whose_data_has_changed_cannot_be_resumed(small, blobs, tmp_path):
    small["data"]["source"], small["runtime"] = str(tmp_path / "data.npz"), {"speed": 0.01}
    np.savez(tmp_path / "data.npz", **blobs)
    with Live(small, tmp_path) as live:
        live.until_round(0)
    np.savez(tmp_path / "data.npz", **blobs | {"x_train": blobs["x_train"] // 2})
    with pytest.raises(sidelink.InputError, match="the data has changed"):
        sidelink.resume(live.folder)
