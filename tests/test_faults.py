"""Devices and the edge die, freeze and return. Every signal is real."""

import signal
import time
from datetime import datetime

import numpy as np
import pytest

import sidelink
from live import Live, assert_each_sample_trained_once
from support import as_recorded, numpy_run, shards, small_scenario, write_blobs


@pytest.fixture
def paced(small):
    small["runtime"] = {"clock": "emulated", "speed": 2, "heartbeat_timeout_s": 2}
    small["training"]["rounds"] = 12
    return small


@pytest.fixture(scope="module")
def wide_file(tmp_path_factory):
    """Samples so large that a loan takes several chunks."""
    return write_blobs(tmp_path_factory.mktemp("wide") / "wide.npz", features=15_000)


def events(run):
    return [(event["kind"], event["device"]) for event in run.summary["events"]]


def assert_weights_follow_the_record(run, data):
    np.testing.assert_allclose(run.weights, numpy_run(data, as_recorded(run), run.scenario), atol=1e-5, rtol=0)


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP])
@pytest.mark.parametrize("victim", ["slow-0", "fastest-0"])
@pytest.mark.parametrize("delay_s", [0, 0.6])
def test_losing_a_sender_or_a_receiver_in_round_zero(wide_file, tmp_path, number, victim, delay_s):
    scenario = small_scenario(wide_file)
    scenario["runtime"] = {"clock": "emulated", "speed": 1, "heartbeat_timeout_s": 2}
    scenario["training"] |= {"rounds": 3, "learning_rate": 1e-4}
    scenario["model"]["bits"] = 1000
    for device in scenario["devices"]:
        device["d2d_bps"] = 1.25e7
        device["lends_to"] = ["fastest", "fast"] if device["name"] == "medium" else ["fastest"]
    with Live(scenario, tmp_path) as live:
        live.until_transfers()
        time.sleep(delay_s)
        live.send(victim, number)
        assert live.finish() == 0
    run = live.run()
    assert ("device_lost", victim) in events(run)
    assert len(shards(run, "after")[victim]) == 0 and run.rounds[-1]["devices"] == 3
    assert_each_sample_trained_once(run)
    assert_weights_follow_the_record(run, np.load(wide_file))


def test_owners_take_back_what_they_lent_a_dead_device(paced, blobs, tmp_path):
    with Live(paced, tmp_path) as live:
        live.until_round(2)
        live.send("fastest-0")
        assert live.finish() == 0
    run = live.run()
    assert events(run) == [("device_lost", "fastest-0"), ("replanned", None)]
    held = [len(rows) for rows in shards(run, "after").values()]
    assert held == pytest.approx([600 / 7, 1200 / 7, 2400 / 7, 0], abs=2)
    assert_each_sample_trained_once(run)
    assert_weights_follow_the_record(run, blobs)


def test_a_death_is_noticed_while_the_round_still_runs(paced, tmp_path):
    paced["runtime"]["speed"] = 0.002
    paced["d2d"] = {"policy": "off"}
    with Live(paced, tmp_path) as live:
        live.until_round(0)
        live.send("fast-0")
        live.until_event("device_lost")
        run = live.run()
        assert len(run.rounds) == 1 and datetime.fromisoformat(run.events[0]["time"])


@pytest.mark.parametrize("how", ["thaw", "restart"])
def test_a_device_that_comes_back_rejoins(paced, blobs, tmp_path, how):
    paced["training"]["rounds"] = 30
    paced["runtime"]["restart_after_s"] = 0.3
    paced["edge"]["policy"] = "exact"
    with Live(paced, tmp_path) as live:
        live.until_round(1)
        live.send("fastest-0", signal.SIGSTOP if how == "thaw" else signal.SIGKILL)
        live.until_event("device_lost")
        live.send("fastest-0", signal.SIGCONT) if how == "thaw" else None
        assert live.finish() == 0
    run = live.run()
    assert ("device_joined", "fastest-0") in events(run)
    assert run.rounds[-1]["devices"] == 4 and len(shards(run, "after")["fastest-0"]) > 200
    assert_each_sample_trained_once(run)
    assert_weights_follow_the_record(run, blobs)


def test_a_client_that_is_slow_but_alive_is_not_dropped(run_real, tmp_path):
    (tmp_path / "sluggish.py").write_text(
        "import ctypes, numpy\n"
        "def policy(task, rng):\n"
        "    if task.cpu_power_w == 9 and 'sidelink_server.app' not in __import__('sys').modules:\n"
        "        ctypes.PyDLL(None).sleep(3)  # holds the interpreter's lock throughout\n"
        "    return numpy.zeros(9, bool)\n"
    )
    settings = {"edge.policy": "sluggish:policy", "python_path": [str(tmp_path)], "devices.fast.cpu_power_w": 9}
    run = run_real(settings | {"runtime.heartbeat_timeout_s": 1, "training.rounds": 1, "training.local_steps": 1})
    assert run.events == [] and run.rounds[1]["devices"] == 4 and run.rounds[1]["measured_s"] > 3


def test_too_few_devices_end_the_run_with_a_readable_folder(paced, tmp_path):
    paced["runtime"]["min_devices"] = 4
    with Live(paced, tmp_path) as live:
        live.until_round(2)
        live.send("slow-0")
        assert live.finish() == 1
    assert "too few devices: 3 of 4" in live.stderr
    run = live.run()
    assert run.summary["status"] == "failed" and "slow-0" in run.summary["error"]
    assert len(run.rounds) >= 3 and np.isfinite(run.weights).all()


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP])
def test_without_the_edge_clients_compute_the_same_weights(paced, tmp_path, number):
    paced["edge"]["policy"] = "exact"
    with Live(paced, tmp_path) as live:
        live.until_round(2)
        live.send("edge", number)
        assert live.finish() == 0
    run = live.run()
    paced["runtime"]["transport"] = "memory"
    unbroken = sidelink.run(paced, clock="virtual", out=tmp_path / "unbroken", report=False)
    np.testing.assert_array_equal(run.weights, unbroken.weights)
    assert {kind for kind, _ in events(run)} == {"edge_lost"}
    assert run.rounds[-1]["modelled_s"] > unbroken.rounds[-1]["modelled_s"]


POISON = """
import numpy as np
from sidelink_client.device import Device
from sidelink_shared.learning.models.ssvm import SSVM

honest, faults = Device.handle, iter([np.full(20, np.nan), np.full(20, np.inf), np.zeros(21), np.zeros((20, 1))])

def handle(self, order):
    reply = honest(self, order)
    if order.KIND == "train" and self._spec.name == "fast-0" and (fault := next(faults, None)) is not None:
        reply.arrays["weights"] = fault.astype(np.float32)
    return reply

Device.handle = handle
"""


def test_a_reply_with_nan_infinity_or_the_wrong_shape_is_never_averaged(run_with_plugin, blobs):
    run = run_with_plugin(POISON)
    assert [row["devices"] for row in run.rounds[1:]] == [3, 3, 3, 3, 4, 4]
    assert events(run) == [("reply_rejected", "fast-0")] * 4
    assert_weights_follow_the_record(run, blobs)


def test_a_model_that_keeps_crashing_ends_the_run(run_with_plugin):
    crash = (
        "from sidelink_client.training.work import Work\nfrom sidelink_shared.learning.models.ssvm import SSVM\n"
        "Work.held = lambda *_: 1 / 0"
    )
    with pytest.raises(sidelink.RunError, match="ZeroDivisionError"):
        run_with_plugin(crash)
