"""Flower projects with loops of their own, partial participation, and the same charges as a native run."""

import json
import re
import time
from types import SimpleNamespace

import numpy as np
import pytest
from flwr.app import ConfigRecord, Message, RecordDict
from flwr.server import Server, SimpleClientManager
from flwr.server.workflow import DefaultWorkflow
from flwr.serverapp.strategy import Strategy, strategy_utils

import sidelink
from hosted import PROBE, SLOWDOWN, busy_s, edit_project, fleet, rows, run_project, statuses
from sidelink.app_setup import app_overrides
from sidelink_server.flower_app.boundaries import Boundary
from sidelink_server.flower_app.hooks import Hooks
from sidelink_shared.transport import flower

RADIO = {"devices.*.uplink_bps": None, "devices.*.downlink_bps": None, "radio.bandwidth_hz": 1e6}


def run_loop(folder, loop, overrides=None, **config):
    run = run_project(folder, overrides, edit_project(folder, "probe:", "loops:"), loop=loop, **config)
    return run, json.loads(re.search("SAW (.*)", (run.folder / "logs" / "server.log").read_text())[1])


def test_late_devices_pay_for_what_they_did_until_each_round_closed(tmp_path):
    run, _ = run_loop(tmp_path, "first_two", {"devices.a.uplink_bps": 1e5, "devices.b.uplink_bps": 5e5})
    for round_ in run.rounds[1:]:
        assert statuses(run, round_["round"]) == ["late", "late", "trained", "trained"]
        late = rows(run, round_["round"])[:2]
        assert list(map(busy_s, late)) == pytest.approx([round_["modelled_s"]] * 2)
        assert round_["wasted_j"] == pytest.approx(sum(row["energy_j"] for row in late))
        assert late[0]["bytes_up"] == pytest.approx(late[0]["upload_s"] * 1e5 / 8, abs=2)
        assert late[0]["energy_j"] == pytest.approx(0.6 * late[0]["compute_s"] + 2 * late[0]["upload_s"])
    assert rows(run, 1)[0]["bytes_down"] > 100_000 > rows(run, 1)[0]["bytes_up"] > 0
    assert "a line at INFO" in (run.folder / "logs" / "a-0.log").read_text()


def test_a_late_reply_that_is_taken_after_all_is_not_wasted(tmp_path):
    run, _ = run_loop(tmp_path, "stale")
    assert statuses(run, 1).count("late") == 3 and statuses(run, 2) == ["trained"] * 4
    assert run.rounds[1]["wasted_j"] > 0 and run.summary["wasted_j"] == pytest.approx(0, abs=1e-9)


def test_times_to_live_sleeps_and_living_workers(tmp_path):
    run, saw = run_loop(tmp_path, "waits", {"runtime.processes": 1})
    assert saw == {"expired": [3] * 8, "in time": 3, "ttl": [9] * 4, "workers": [4, 4]}
    assert statuses(run, 3) == ["missed", "trained", "trained", "trained"]
    assert run.rounds[3]["modelled_s"] == pytest.approx(0.5) and not run.events
    sleeper = rows(run, 4)[0]
    computed_s = sleeper["measured_compute_s"] * SLOWDOWN["a-0"]
    assert sleeper["compute_s"] == pytest.approx(computed_s + 0.25)
    assert sleeper["energy_j"] == pytest.approx(0.6 * computed_s + 2 * sleeper["upload_s"])
    for round_ in (5, 6):  # the worker lives through both
        assert [0.17 < row["measured_compute_s"] < 0.35 for row in rows(run, round_)] == [True, False, False, False]


def test_draws_depend_on_the_seed_and_the_device_alone(tmp_path):
    (stand_in := tmp_path / "installed" / "torch.py").parent.mkdir()  # PyTorch takes seconds to import
    stand_in.write_text(
        "import numpy\n_rng = numpy.random.default_rng()\n"
        "def manual_seed(seed): globals()['_rng'] = numpy.random.default_rng(seed)\n"
        "def rand(size): return _rng.random(size)\n"
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", str(stand_in.parent), prepend=":")
        (_, one), (_, other) = (run_loop(tmp_path / str(n), "draws", {"runtime.processes": n}) for n in (1, 2))
    assert one == other and len(set(one)) == 14


def test_a_loop_that_counts_from_zero_and_scores_its_own_model(tmp_path):
    run, _ = run_loop(tmp_path, "from_zero")
    assert run.summary["rounds"] == 4 and run.rounds[0]["bytes"] == 0 and len(rows(run, 0)) == 4
    assert [row["accuracy"] for row in run.rounds] == [None, 0, 0.5, 0.5, None]
    assert run.summary["metrics_from"] == {"accuracy": "server.accuracy"}


@pytest.mark.parametrize(
    ("messages", "numbers"),
    [
        ("train: train: evaluate:", "122"),
        ("query:0 train:1 evaluate:1 train:2", "0112"),
        ("train:0 train:0 evaluate:0 train:1 evaluate:1", "11122"),
        ("train:round-10 train:round-10 query:round-20 train:round-20", "1122"),
        ("train:fit train:fit", "12"),
        ("query:@1 train:@1 evaluate:@1 query:@2 train:@2", "11122"),
        ("train:1 train:2 evaluate:1", "122"),
    ],
)
def test_where_rounds_begin(messages, numbers):
    flower.take_identity()
    boundary, number, found = Boundary(), 0, ""
    for kind, group, stated in re.findall(r"(\w+):([\w-]*)@?(\d*)", messages):
        config = ConfigRecord({"server-round": int(stated)} if stated else {})
        message = Message(RecordDict({"config": config}), 2, kind, group_id=group)
        if boundary.is_crossed_by(message, number):
            boundary, number = Boundary(), number + 1
        boundary.note(message)
        found += str(number)
    assert found == numbers


def test_messages_sent_one_by_one_share_the_band(tmp_path):
    run, _ = run_loop(tmp_path, "pooled", RADIO | {"devices.*.positions_m": [[100, 0]]})
    band_hz, received_w = 1e6 / 3, 2 * 10**-1.53 * 100**-3.76
    rate_bps = band_hz * np.log2(1 + received_w / (10**-20.4 * band_hz))
    for round_ in (1, 2):
        assert [row["device"] for row in rows(run, round_)] == ["b-0", "c-0", "d-0"]
        assert [8 * row["bytes_up"] / row["upload_s"] for row in rows(run, round_)] == pytest.approx([rate_bps] * 3)


@pytest.mark.parametrize("downlink", ["broadcast", "unicast"])
def test_a_project_is_charged_as_a_native_run_is(tmp_path, small, downlink):
    (tmp_path / "down.csv").write_text("mbps\n0.5\n")
    world = {"fading": "rayleigh", "coherence_s": 1e9, "latency_s": 0.02, "dropout": 0.2}
    both = RADIO | {"world": world, "radio.downlink": downlink, "devices.b.downlink_trace": str(tmp_path / "down.csv")}
    scenario = {"data": small["data"], "devices": fleet()["devices"], "runtime": {"clock": "virtual"}}
    settings = {"training.rounds": 6, "selection.devices": 2, "d2d.policy": "off", "runtime.transport": "memory"}
    settings |= {"model.bits": 8e6, "model.flops_per_sample": 1e-9}
    native = sidelink.run(scenario, overrides=both | settings, out=tmp_path / "native", report=False)
    cohorts = [[list(SLOWDOWN).index(row["device"]) for row in rows(native, n)] for n in range(1, 7)]
    hosted, _ = run_loop(tmp_path, "cohorts", both | {"app.host_flops_per_s": 1e-9}, cohorts=json.dumps(cohorts))
    keys = ("round", "download_s", "upload_s", "waiting_s", "energy_j")
    for ours, theirs in zip(hosted.devices, native.devices, strict=True):
        assert (ours["device"], ours["status"]) == (theirs["device"], theirs["status"])
        assert [ours[key] for key in keys] == pytest.approx([theirs[key] for key in keys], rel=2e-3, abs=5e-3)
    for key in ("modelled_s", "energy_j", "idle_device_s"):
        assert hosted.summary[key] == pytest.approx(native.summary[key], rel=2e-3)


def test_devices_come_and_go_in_modelled_time(tmp_path):
    spells = {"devices.b.availability": [[0, 5], [30, 99]], "devices.c.availability": [[20, 99]]}
    run, saw = run_loop(tmp_path, "comings_and_goings", spells)
    assert saw == [3, [None, 5, 5, None]] and statuses(run, 1) == ["trained", "left", "absent", "trained"]
    assert busy_s(rows(run, 1)[1]) == pytest.approx(5) and run.rounds[1]["modelled_s"] < 20
    assert statuses(run, 2) == ["trained"] * 4
    assert run.summary["modelled_s"] == pytest.approx(30 + max(map(busy_s, rows(run, 2))))


@pytest.mark.parametrize("style", ["probe:", "older:"])
def test_a_strategy_waits_for_its_minimum_of_nodes_in_modelled_time(tmp_path, style):
    spells = {
        f"devices.{name}.availability": [[at_s, 1e6]] for name, at_s in zip("abcd", (1, 500, 900, 9e3), strict=True)
    }
    run = run_project(tmp_path, spells, edit_project(tmp_path, "probe:", style), rounds=1)
    assert [row["device"] for row in rows(run, 1)] == ["a-0", "b-0"] and 500 < run.summary["modelled_s"] < 510


def test_secure_aggregation_yields_its_accuracy_and_model(tmp_path):
    run = run_project(tmp_path, project=edit_project(tmp_path, "probe:", "older:secure_"))
    assert [row["accuracy"] for row in run.rounds] == pytest.approx([0, 0.3, 0.6], abs=1e-3)
    assert [row["devices"] for row in run.rounds] == [0, 4, 4] and run.summary["model_from"] == "DefaultWorkflow"
    np.testing.assert_allclose(run.weights, [6] * 3, atol=1e-2)


def test_whatever_pyproject_flower_accepts_is_accepted(tmp_path):
    project = edit_project(tmp_path, "probe:", "2nd-app.größe:")
    (project / "2nd-app").mkdir()
    (project / "probe.py").rename(project / "2nd-app" / "größe.py")
    file = project / "pyproject.toml"
    file.write_text(file.read_text().replace("weights = 1000 }", "\n  weights = 7,\n}"))  # TOML 1.1
    assert run_project(tmp_path, project=project, rounds=1).weights.size == 7


def test_the_app_option_drops_what_a_project_cannot_use():
    native = {"selection": {"devices": 2}, "compression": {"method": "top-k"}, "runtime": {"transport": "memory"}}
    native |= {"devices": fleet()["devices"], "methods": [{"name": "mine", "set": {"training.rounds": 2}}]}
    assert sidelink.load(native, app_overrides(PROBE)) == sidelink.load(
        {"devices": native["devices"]}, app_overrides(PROBE)
    )


def test_every_patch_is_undone():
    def patched():
        loops = (Strategy.start, Server.fit, DefaultWorkflow.__call__)
        return (*loops, SimpleClientManager.wait_for, strategy_utils.sleep, time.sleep)

    before = patched()
    with pytest.raises(KeyError), Hooks(*[SimpleNamespace()] * 3, 4).installed():
        assert not set(patched()) & set(before)
        raise KeyError
    assert patched() == before
