"""Bad input gets a short message and the right exit status, and loses nothing."""

import json
import tomllib
from pathlib import Path

import numpy as np
import pytest
import tomli_w

import sidelink
from support import cli


@pytest.mark.parametrize(
    ("setting", "words"),
    [
        ("training.learning_rat=0.1", "training.learning_rat: unknown key; did you mean learning_rate?"),
        ("devices.slow.clock_hz=-1", "devices[0].clock_hz: should be greater than 0"),
        ("devices.*.samples=7000", "63,000"),
        ("training.rounds=2000000", "training.rounds"),
        ("strategy.name=FedNothing", "strategy.name"),
        ("devices.slow.uplink_trace=missing.csv", "missing.csv"),
        ("edge.policy=nowhere:policy", "edge.policy"),
        ("model.kind=__main__:Mine", "put it in a module"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(tmp_path, setting, words):
    result = cli("run", "cai2019", "--set", setting, cwd=tmp_path)
    assert (result.returncode, result.stdout) == (2, "")
    assert words in result.stderr and len(result.stderr.splitlines()) <= 3
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("rate", [5, 1e15])
def test_a_diverging_run_fails_and_saves_no_nan(small, tmp_path, rate):
    (tmp_path / "s.toml").write_text(tomli_w.dumps(small))
    result = cli("run", "s.toml", "--set", f"training.learning_rate={rate}", "--out", "run", cwd=tmp_path)
    assert result.returncode == 1
    assert "lower training.learning_rate" in result.stderr and "Traceback" not in result.stderr
    run = sidelink.read_run(tmp_path / "run")
    assert run.summary["status"] == "failed" and np.isfinite(run.weights).all()


def test_a_run_never_overwrites_a_folder(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    result = cli("run", "--out", tmp_path)
    assert result.returncode == 2 and "never overwrites" in result.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]


def test_a_run_that_cannot_fit_in_memory_is_refused(small, tmp_path):
    (tmp_path / "huge.py").write_text(
        "import numpy\nfrom sidelink_shared.learning.models.ssvm import SSVM\n"
        "class Huge(SSVM):\n"
        "    def initial_weights(self, rng): return numpy.zeros(40_000_000, 'float32')\n"
        "    def gradient(self, weights, batch): return weights, 0.0\n"
        "    def score(self, weights, batch): return 0.0, 0\n"
    )
    small["devices"] = [{"count": 5000, "clock_hz": 1e9, "samples": 0}, *small["devices"]]
    overrides = {"devices.0.count": 4996, "model.kind": "huge:Huge", "python_path": [str(tmp_path)]}
    with pytest.raises(sidelink.InputError, match="GiB of memory"):
        sidelink.run(small, overrides=overrides, out=tmp_path / "run")


def test_the_version_is_the_projects():
    project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
    assert cli("--version").stdout == f"sidelink {project['version']}\n"


def test_init_writes_the_default_scenario_once(tmp_path):
    assert cli("init", cwd=tmp_path).returncode == 0
    assert sidelink.load(tmp_path / "scenario.toml") == sidelink.load()
    assert cli("init", cwd=tmp_path).returncode == 2


def test_a_folder_from_a_newer_format_is_refused_by_name(tmp_path):
    (tmp_path / "summary.json").write_text(json.dumps({"format": 99, "status": "interrupted"}))
    result = cli("resume", tmp_path)
    assert result.returncode == 2 and "format 99 is newer" in result.stderr
