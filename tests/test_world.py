"""A world that changes: traces, fading, jitter, dropout, and planning again."""

import numpy as np
import pytest

import sidelink
from live import assert_each_sample_trained_once
from sidelink_shared.config import fleet
from sidelink_shared.system.trace import Trace
from sidelink_shared.system.world import DeviceWorld
from support import as_recorded, numpy_run


def conditions(overrides, round_=1):
    scenario = sidelink.load("cai2019", {"devices.slow.clock_hz": 1e9 / 8, **overrides})
    return DeviceWorld(scenario, fleet.devices(scenario)[0]).conditions(round_, 9)


@pytest.mark.parametrize("seed", range(20))
def test_a_trace_is_integrated_through_silence_and_its_end(seed):
    rng = np.random.default_rng(seed)
    bps = np.append(rng.choice([0, 0, 100, 5000], 6), 300.0)
    at_ms, bits = rng.integers(0, 20_000), rng.uniform(1, 30_000)
    sent = np.cumsum(np.tile(np.repeat(bps / 1000, 1000), 120)[at_ms:])
    assert Trace(bps).sending_s(bits, at_ms / 1000) == pytest.approx((np.argmax(sent >= bits) + 1) / 1000, abs=1.1e-3)


def test_a_device_knows_only_the_past():
    change = {"world.changes": [{"device": "slow", "round": 3, "cpu_factor": 0.25}]}
    slowed = conditions(change, round_=3)
    assert (speeds := slowed.flops_per_s(5)) == [0.25e9] * 5
    assert [slowed.believed(speeds, step, 0).flops_per_s for step in range(4)] == [1e9, 1e9, 0.25e9, 0.25e9]
    assert [Trace(np.array([8.0, 8, 8, 1, 1, 1])).recent_bps(at_s) for at_s in (0, 3.9, 4.9, 5)] == [8, 8, 8, 1]


def test_jitter_has_its_stated_mean_and_spread():
    factors = 1e9 / np.array(conditions({"world.cpu_jitter": 0.3}).flops_per_s(20_000))
    assert (factors.mean(), np.log(factors).std()) == pytest.approx((1, 0.3), abs=0.01)


def test_a_changing_world_repeats_from_its_seed(run_small, blobs):
    world = {"fading": "rayleigh", "cpu_jitter": 0.2, "dropout": 0.3, "latency_s": 0.01}
    first, again = (run_small({"world": world, "edge.policy": "learned", "training.rounds": 12}) for _ in range(2))
    times = [row["modelled_s"] for row in first.rounds]
    assert times == [row["modelled_s"] for row in again.rounds] and len(set(times)) > 10
    assert {row["status"] for row in first.devices if row["round"]} == {"trained", "absent"}
    np.testing.assert_allclose(first.weights, numpy_run(blobs, as_recorded(first), first.scenario), atol=1e-5, rtol=0)


def test_latency_is_paid_each_way(run_small):
    near, far = (run_small({"d2d.policy": "off", "world.latency_s": latency_s}) for latency_s in (0, 0.05))
    assert far.summary["modelled_s"] - near.summary["modelled_s"] == pytest.approx(6 * 0.1)


def test_the_offloader_retreats_when_the_uplink_fails(run_small, tmp_path):
    (tmp_path / "trace.csv").write_text("10,Mbits/sec\r\n" * 3 + "300,bits/sec\r\n" * 1000)
    trace = {"devices.slow.uplink_trace": str(tmp_path / "trace.csv")}
    run = run_small(trace | {"edge.policy": "learned", "d2d.policy": "off", "training.rounds": 14})
    slow = [row for row in run.devices if row["device"] == "slow-0"]
    assert slow[2]["offloaded_share"] > 0.5 and slow[-1]["offloaded_share"] == 0
    assert slow[-1]["upload_s"] == pytest.approx(32 * 20 / 300)


@pytest.mark.parametrize("policy", ["balance", "mix"])
def test_planning_again_is_within_a_tenth_of_knowing_the_future(tmp_path, policy):
    change = {"world.changes": [{"device": "fast-0", "round": 10, "cpu_factor": 0.25}], "d2d.policy": policy}
    run = sidelink.run(
        "cai2019", overrides=change | {"runtime.transport": "memory"}, clock="virtual", out=tmp_path, report=False
    )
    round_flops, fleet_flops_per_s = 5 * 1229312 * 40_500, 3 * (12e9 + 23.4e9 + 41.6e9)
    # No planner beats perfect balance before and after, with free transfers.
    told_s = round_flops * (9 / fleet_flops_per_s + 31 / (fleet_flops_per_s - 0.75 * 41.6e9))
    assert told_s < run.summary["modelled_s"] < 1.1 * told_s
    assert [(event["kind"], event["round"]) for event in run.events] == [("replanned", 11)]
    assert run.rounds[11]["transfer_s"] > 0
    assert_each_sample_trained_once(run)


def test_no_new_plan_where_the_transfer_costs_more_than_it_gains(run_small):
    change = {"world.changes": [{"device": "slow", "round": 4, "cpu_factor": 0.5}], "devices.*.d2d_bps": 100}
    run = run_small(change)
    assert run.events == [] and run.rounds[-1]["modelled_s"] == pytest.approx(2, rel=1e-3)


def test_staying_is_not_charged_again_for_blocks_that_the_edge_holds(run_small):
    """Uploads take longer than a round here, so only a plan that forgot them would pay for them twice."""
    change = {"world.changes": [{"device": "slow", "round": 6, "cpu_factor": 0.7}], "devices.*.uplink_bps": 2e4}
    settings = change | {"edge.policy": "exact", "edge.cores": 4, "training.rounds": 24}
    replanning, staying = (run_small(settings | {"d2d.replan": replan}) for replan in (True, False))
    assert staying.summary["components_offloaded"] > 0
    assert replanning.summary["modelled_s"] <= staying.summary["modelled_s"]


def test_a_misspelt_name_among_the_intervals_is_reported(run_small, tmp_path):
    (tmp_path / "online.csv").write_text("device,start_s,end_s\nslow,0,900\nslwo-0,900,990\nfast-0,0,1\n")
    run = run_small({"devices.slow.availability": str(tmp_path / "online.csv")})
    note = "Left out the rows of online.csv that name no device or group: slwo-0."
    assert [event["detail"] for event in run.events] == [note]
