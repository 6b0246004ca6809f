"""On the host clock, the plan follows what the devices measure and not what the scenario states."""

import numpy as np
import pytest

from sidelink_client import measure
from support import as_recorded, numpy_run

BRIEF_TIMING = """
from sidelink_client import measure
from sidelink_shared.learning.models.ssvm import SSVM

measure._WINDOW_S = measure._LINK_S = 0.02
"""


@pytest.mark.parametrize("bps", [1e5, 2e6, 1e9])
@pytest.mark.parametrize("stalled_probe", range(8))
def test_one_lost_packet_does_not_skew_a_links_rate(monkeypatch, bps, stalled_probe):
    spent_s = []
    monkeypatch.setattr("sidelink_shared.system.clock.now", lambda: sum(spent_s))

    def carry(size):
        spent_s.append(8 * size / bps + 0.2 * (len(spent_s) == stalled_probe))

    assert measure._rate_bps(carry) == pytest.approx(bps)


def test_the_plan_and_the_model_use_measured_speeds(run_with_plugin, small, blobs):
    for device in small["devices"]:  # as stated, a round would take years
        device |= {"clock_hz": 1.0, "uplink_bps": 1.0, "downlink_bps": 1.0, "d2d_bps": 1.0}
    run = run_with_plugin(BRIEF_TIMING, {"runtime.clock": "host", "edge.policy": "learned", "edge.clock_hz": 1.0})

    devices = {device["name"]: device for device in run.fleet["devices"]}
    for name, device in devices.items():
        assert min(device["flops_per_s"], device["uplink_bps"], device["downlink_bps"]) > 1e3
        assert device["measured_d2d_bps"].keys() == devices.keys() - {name}
        assert min(device["measured_d2d_bps"].values()) > 1e3
    flops = run.scenario.model.flops_per_sample * run.scenario.training.local_steps
    for row in run.devices:
        if row["round"] == 1 and row["status"] == "trained" and not row["components_offloaded"]:
            assert row["compute_s"] == pytest.approx(flops * row["samples"] / devices[row["device"]]["flops_per_s"])
    assert run.summary["planned_s"] < 1e3
    assert run.summary["late_rounds"] == []
    np.testing.assert_allclose(run.weights, numpy_run(blobs, as_recorded(run), run.scenario), atol=1e-5)
