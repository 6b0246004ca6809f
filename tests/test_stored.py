"""Scenarios and run folders that a release wrote must keep opening. Add a folder for each format; never edit one."""

import json
import shutil
import tomllib
from pathlib import Path

import numpy as np
import pytest

import sidelink
from live import assert_each_sample_trained_once
from sidelink.setup import set_up
from sidelink_server.record.folder import FORMAT
from sidelink_shared.config import scenario_file
from sidelink_shared.data.privacy import private_mask
from support import as_recorded, mnist, numpy_run, shards


@pytest.fixture(params=range(1, FORMAT + 1))
def stored(request, tmp_path):
    """A scenario as a user wrote it, with one complete run of it and one that was interrupted."""
    return shutil.copytree(Path(__file__).parent / "stored" / f"format-{request.param}", tmp_path / "stored")


def holds(whole, part):
    if isinstance(part, dict):
        return all(key in whole and holds(whole[key], value) for key, value in part.items())
    if isinstance(part, list):
        return len(whole) == len(part) and all(map(holds, whole, part, strict=True))
    return whole == part


@pytest.mark.parametrize("name", ["scenario.toml", "complete/scenario.toml"])
def test_a_scenario_keeps_its_values_and_its_meaning(stored, name):
    loaded = tomllib.loads(scenario_file.dumps(sidelink.load(stored / name)))
    assert holds(loaded, tomllib.loads((stored / name).read_text()))
    summary = json.loads((stored / "complete" / "summary.json").read_text())
    steady = {"world.changes": None} if summary["format"] == 1 else {}  # its baseline left the changes out
    assert sidelink.plan(stored / name, overrides=steady).baseline_s == pytest.approx(summary["baseline_s"])


@pytest.mark.parametrize(("name", "rounds"), [("complete", 6), ("interrupted", 4)])
def test_a_run_folder_opens_whole(stored, name, rounds):
    run = sidelink.read_run(stored / name)
    assert (run.summary["status"], run.scenario.strategy.name, run.weights.shape) == (name, "FedAvgM", (784,))
    assert [row["round"] for row in run.rounds] == list(range(rounds + 1)) and len(run.devices) == 3 * (rounds + 1)
    assert sum(row["samples"] for row in run.transfers) == run.summary["samples_moved"]
    assert [row["kind"] for row in run.events] == ["replanned"]
    assert [device["name"] for device in run.fleet["devices"]] == list(shards(run, "after"))
    assert "fast-0" in sidelink.write_report(run.folder).read_text(encoding="utf-8")


def test_an_interrupted_run_ends_as_numpy_says_it_should(stored):
    """Format 1 chose private samples by position. Its loans of samples that are now private end when it resumes."""
    run, complete = sidelink.resume(stored / "interrupted", report=False), sidelink.read_run(stored / "complete")
    velocity = 0

    def momentum(round_, weights, mean, trained):
        nonlocal velocity
        velocity = 0.5 * velocity + weights - mean
        return weights - velocity

    expected = numpy_run(mnist(), as_recorded(run), run.scenario, momentum)
    np.testing.assert_allclose(run.weights, expected, atol=1e-5, rtol=0)
    assert [row["round"] for row in run.rounds] == list(range(7)) and run.summary["event_counts"]["resumed"] == 1
    assert_each_sample_trained_once(run)
    setup = set_up(run.scenario)
    for spec, shard in zip(setup.devices, setup.split.shards, strict=True):
        assert set(shard.rows[private_mask(spec, shard)]) <= set(shards(run, "after")[spec.name])
    if complete.summary["format"] > 1:
        np.testing.assert_allclose(run.weights, complete.weights, atol=1e-5, rtol=0)
        assert run.summary["modelled_s"] == pytest.approx(complete.summary["modelled_s"])


def test_replies_in_flight_and_the_state_of_methods_resume(tmp_path):
    stored = shutil.copytree(Path(__file__).parent / "stored" / "format-2", tmp_path / "stored")
    run = sidelink.resume(stored / "asynchronous-interrupted", report=False)
    assert run.summary["event_counts"] == {"resumed": 1}
    np.testing.assert_allclose(
        run.weights, sidelink.read_run(stored / "asynchronous-complete").weights, atol=1e-5, rtol=0
    )
