"""Bad input gets a short message and the right exit status, and loses nothing."""

import json
import os
import resource
import signal
import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
import pytest
import tomli_w
import typer.main
from typer.testing import CliRunner

import sidelink
from sidelink.cli.commands import app
from sidelink.scenarios import BUILT_IN
from support import SIDELINK, cli


@pytest.mark.parametrize(
    ("setting", "words"),
    [
        ("training.learning_rat=0.1", "training.learning_rat: unknown key; did you mean learning_rate?"),
        ("devices.slow.clock_hz=-1", "devices[0].clock_hz: should be greater than 0"),
        ("devices.slow.clock_hz=1e18", "clock_hz"),
        ("devices.slow.clock_hz=1e-300", "clock_hz"),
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


@pytest.mark.parametrize("name", BUILT_IN)
def test_init_writes_any_built_in_scenario(tmp_path, name):
    assert CliRunner().invoke(app, ["init", "--from", name, str(tmp_path)]).exit_code == 0
    assert sidelink.load(tmp_path / "scenario.toml") == sidelink.load(name)
    assert name in CliRunner().invoke(app, ["init", "--help"]).output


def test_init_names_the_built_in_scenarios(tmp_path):
    result = cli("init", "--from", "tablets", cwd=tmp_path)
    assert result.returncode == 2 and "phones" in result.stderr and not list(tmp_path.iterdir())


def commands(command, words=()):
    yield words
    for name, inner in getattr(command, "commands", {}).items():
        yield from commands(inner, (*words, name))


def test_no_help_has_a_backslash():
    pages = [CliRunner().invoke(app, [*words, "--help"]).output for words in commands(typer.main.get_command(app))]
    assert all("Usage" in page and "\\" not in page for page in pages) and "[default: default]" in pages[1]


def run_limited(small, place, kind, limits):
    (place / "s.toml").write_text(tomli_w.dumps(small))
    return subprocess.run(
        [*SIDELINK, "run", "s.toml", "--out", "run", "--no-report"],
        cwd=place,
        env=os.environ | {"TMPDIR": str(place)},
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(kind, limits),
    )


@pytest.mark.parametrize(
    ("kind", "limit", "words"),
    [
        (resource.RLIMIT_FSIZE, 4096, "the temporary folder cannot hold"),  # writes fail, as on a full disk
        (resource.RLIMIT_NOFILE, 6, "ulimit -n"),
        (resource.RLIMIT_NOFILE, 20, "ulimit -n"),
    ],
)
def test_a_host_that_runs_short_gives_one_line_and_no_folder(small, tmp_path, kind, limit, words):
    result = run_limited(small, tmp_path, kind, (limit, limit))
    assert result.returncode in (1, 2) and words in result.stderr and result.stderr.count("\n") == 1
    assert [path.name for path in tmp_path.iterdir()] == ["s.toml"]


def test_a_low_soft_limit_on_open_files_is_raised(small, tmp_path):
    result = run_limited(small, tmp_path, resource.RLIMIT_NOFILE, (16, 48))
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("module", ["sidelink_shared", "typer", "numpy"])
@pytest.mark.parametrize("how", ["interrupt()", "type('Finalised', (), {'__del__': interrupt})(); time.sleep(60)"])
def test_ctrl_c_in_the_first_moment_is_quiet(tmp_path, module, how):
    code = f"""
import signal, sys, time
def interrupt(*_): signal.raise_signal({signal.SIGINT:d})
def hook(event, arguments):
    if event == "import" and arguments[0] == {module!r}: {how}
sys.addaudithook(hook)
from sidelink.cli import main
main()"""
    result = subprocess.run([sys.executable, "-c", code, "run"], cwd=tmp_path, capture_output=True, text=True)
    assert (result.returncode, result.stderr.strip()) == (130, "")


def test_a_folder_from_a_newer_format_is_refused_by_name(tmp_path):
    (tmp_path / "summary.json").write_text(json.dumps({"format": 99, "status": "interrupted"}))
    result = cli("resume", tmp_path)
    assert result.returncode == 2 and "format 99 is newer" in result.stderr
