"""When only some devices train: who shares the radio, who pays, who is online, and what a gain is measured against."""

import math

import numpy as np
import pytest

import sidelink
from live import assert_each_sample_trained_once
from reference import reference_weights
from sidelink_server.rounds.selection import oort
from sidelink_server.rounds.selection.base import Candidate, History
from support import shards

OFF = {"d2d.policy": "off"}
NOISE_W_PER_HZ = 10 ** (-17.4 - 3)


def shannon_bps(band_hz, power_w, device):
    received_w = power_w * 10**-1.53 * math.hypot(*device["position_m"]) ** -3.76
    return band_hz * math.log2(1 + received_w / (NOISE_W_PER_HZ * band_hz))


@pytest.mark.parametrize("downlink", ["broadcast", "unicast"])
def test_the_radio_and_the_edge_are_divided_among_the_invited(run_small, downlink):
    run = run_small(OFF | {"selection.devices": 2, "radio.downlink": downlink})
    fleet = {device["name"]: device for device in run.fleet["devices"]}
    for round_ in range(1, 7):
        rows = [row for row in run.devices if row["round"] == round_]
        own_s = [640 / shannon_bps(100e6, 50, fleet[row["device"]]) for row in rows]
        assert [row["download_s"] for row in rows] == pytest.approx(
            own_s if downlink == "unicast" else [max(own_s)] * 2
        )
        assert [row["upload_s"] for row in rows] == pytest.approx(
            [640 / shannon_bps(50e6, 2, fleet[r["device"]]) for r in rows]
        )
    waiting_s = sum(row["waiting_s"] for row in run.devices if row["round"])
    assert run.summary["idle_device_s"] == pytest.approx(waiting_s)
    assert run.summary["idle_device_s"] + run.summary["busy_device_s"] == pytest.approx(2 * run.summary["modelled_s"])
    with_edge = run_small(OFF | {"selection.devices": 2, "edge.policy": "all", "edge.task": "round"})
    assert {round(row["offload_s"], 3) for row in with_edge.devices if row["round"] > 1} == {1e8 / (8e8 / 2)}


def test_fraction_train_is_a_share_of_the_whole_fleet(run_small):
    run = run_small(OFF | {"strategy.options.fraction_train": 0.5, "devices.fast.samples": 0})
    assert {row["devices"] for row in run.rounds[1:]} == {2}


WORLDS = [
    {"selection.devices": 2},
    {"selection.devices": 2, "selection.extra": 0.5, "world.cpu_jitter": 0.3, "world.dropout": 0.2},
    {"selection.devices": 2, "selection.concurrency": 3, "world.fading": "rayleigh", "devices.*.uplink_bps": 5e3},
    {"devices.*.availability": {"online_s": 3, "offline_s": 1}, "compression.method": "quantise"},
    {"world.changes": [{"device": "fastest", "round": 3, "cpu_factor": 0.1}], "training.deadline_s": 0.9},
    {"strategy": {"name": "FedAvgM", "options": {"fraction_train": 0.5}}, "training.algorithm": "scaffold"},
]


@pytest.mark.parametrize("world", WORLDS)
def test_the_baseline_is_a_real_run_with_offloading_off(run_small, world):
    on, off = run_small(world | {"edge.policy": "learned"}), run_small(world | OFF)
    assert on.summary["baseline_s"] == pytest.approx(off.summary["modelled_s"], rel=1e-9)
    assert off.summary["baseline_s"] == off.summary["modelled_s"]


@pytest.mark.parametrize("unknowable", [{"selection.policy": "oort"}, {"training.target_accuracy": 0.6}])
def test_no_baseline_is_given_where_time_depends_on_learning(run_small, unknowable):
    assert run_small({"selection.devices": 2} | unknowable).summary["baseline_s"] is None


@pytest.mark.parametrize("hold", [1, 3])
def test_a_run_stops_once_its_target_has_held(run_small, hold):
    settings = {"training.rounds": 30, "training.learning_rate": 0.02}
    accuracies = [row["accuracy"] for row in run_small(settings).rounds]
    target = accuracies[10]
    expected = next(n for n in range(hold, 31) if min(accuracies[n - hold + 1 : n + 1]) >= target)
    run = run_small(settings | {"training.target_accuracy": target, "training.target_rounds": hold})
    assert (run.summary["status"], run.summary["rounds_done"], run.summary["reached_target"]) == (
        "complete",
        expected,
        True,
    )


def test_scoring_less_often_changes_nothing_else(run_small):
    every, some = run_small(), run_small({"training.score_every": 4})
    assert [row["round"] for row in some.rounds if row["accuracy"] is not None] == [0, 4, 6]
    assert some.summary["accuracy"] == every.summary["accuracy"]
    np.testing.assert_array_equal(some.weights, every.weights)


@pytest.mark.parametrize("more", [{}, {"selection.devices": 3}, {"selection.concurrency": 4}])
def test_a_deadline_that_nobody_meets_is_an_error(run_small, more):
    with pytest.raises(sidelink.RunError, match=r"training\.deadline_s: .* 0\.01 s.*the quickest needs 0\.125"):
        run_small(OFF | {"training.deadline_s": 0.01} | more)


def test_offline_devices_are_not_invited_and_one_that_leaves_loses_its_work(run_small, blobs):
    online = {"devices.*.availability": [[2, 100]], "devices.slow.availability": [[2, 3.5], [5, 100]]}
    run = run_small(OFF | online)
    slow = {row["round"]: row for row in run.devices if row["device"] == "slow-0"}
    assert [row["modelled_s"] for row in run.rounds[1:]] == pytest.approx([2 + 1, 0.5, 0.5, 0.5, 0.5, 1], rel=1e-3)
    assert {n: row["status"] for n, row in slow.items()} == {0: "idle", 1: "trained", 2: "left", 6: "trained"}
    assert slow[2]["energy_j"] == run.summary["wasted_j"] == pytest.approx(0.6 * 0.5, rel=1e-3)
    np.testing.assert_allclose(run.weights, reference_weights(blobs, run), atol=1e-5, rtol=0)


def test_a_long_absence_returns_loans_to_their_owners(run_small, blobs):
    away = {"devices.fastest.availability": [[0, 0.6]], "d2d.recall_after_s": 0.5, "training.rounds": 16}
    run = run_small(away)
    (recall,) = [event for event in run.events if event["kind"] == "loans_recalled"]
    assert 1.1 <= sum(row["modelled_s"] for row in run.rounds[: recall["round"]]) < 1.4
    assert set(shards(run, "after")["fastest-0"]) <= set(shards(run, "before")["fastest-0"])
    assert_each_sample_trained_once(run)
    np.testing.assert_allclose(run.weights, reference_weights(blobs, run), atol=1e-5, rtol=0)


def test_a_device_that_is_offline_neither_lends_nor_borrows(run_small):
    run = run_small({"devices.slow.availability": [[1e6, 2e6]], "devices.fastest.availability": [[1e6, 2e6]]})
    assert {(row["from"], row["to"]) for row in run.transfers} == {("medium-0", "fast-0")}


def test_a_fleet_that_never_returns_is_an_error(run_small):
    with pytest.raises(sidelink.RunError, match="ever online again"):
        run_small(OFF | {"devices.*.availability": [[0, 1.5]]})


def test_a_downlink_trace_slows_the_broadcast_only_when_its_device_is_invited(run_small, tmp_path):
    (tmp_path / "down.csv").write_text("320,bits/sec\n" * 5)
    run = run_small(OFF | {"devices.fast.downlink_trace": str(tmp_path / "down.csv"), "selection.devices": 2})
    for round_ in range(1, 7):
        rows = [row for row in run.devices if row["round"] == round_]
        expected_s = 2 * any(row["device"] == "fast-0" for row in rows)
        assert [row["download_s"] for row in rows] == pytest.approx([expected_s] * 2, abs=1e-4)


def candidate(name, loss_rms=None, time_s=1.0, last_round=1):
    tried = History(1, 0, last_round, [time_s], [1.0], loss_rms)
    return Candidate(name, None, 10, time_s, tried if loss_rms else History())


def test_oort_scores_as_its_paper_does():
    tried = [candidate(str(n), loss_rms=n + 1.0, last_round=n + 1) for n in range(11)]
    utility = np.minimum(np.arange(11), 9) / 9  # the 90th percentile is the tenth of eleven
    assert oort.scores(tried, 20) == pytest.approx(utility + np.sqrt(0.1 * np.log(20) / np.arange(1, 12)))


def test_oort_prefers_high_losses_shuns_slow_devices_and_keeps_exploring():
    known = [candidate(f"low-{n}", 0.1) for n in range(20)] + [candidate(f"high-{n}", 2.0) for n in range(7)]
    known += [candidate(f"slow-{n}", 2.0, time_s=5) for n in range(7)]
    fleet = known + [candidate(f"new-{n}") for n in range(20)]
    for round_, new in ((1, 9), (200, 3)):
        kinds = [c.name[:-2].strip("-") for c in oort.Oort().select(fleet, 10, round_, np.random.default_rng(0), {})]
        assert sorted(kinds) == ["high"] * (10 - new) + ["new"] * new


def test_oort_accepts_slower_devices_once_utility_stands_still():
    state, percentiles = {}, []
    for round_ in range(1, 83):
        loss_rms = 0.9 ** min(round_, 20)
        percentiles.append(oort.pace([candidate("a", loss_rms, last_round=round_ - 1)], round_, state))
    assert [percentiles[n] for n in (39, 40, 59, 60, 80)] == [30, 30, 30, 35, 40]
