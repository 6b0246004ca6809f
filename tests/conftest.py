import signal

import numpy as np
import pytest

import sidelink
from sidelink_shared.config import scenario_file
from support import cli, small_scenario, write_blobs

# A shell's background job ignores Ctrl-C, and so would every command that a test interrupts.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def blobs_file(tmp_path_factory):
    return write_blobs(tmp_path_factory.mktemp("data") / "blobs.npz")


@pytest.fixture(scope="session")
def blobs(blobs_file):
    return dict(np.load(blobs_file))


@pytest.fixture
def small(blobs_file):
    return small_scenario(blobs_file)


@pytest.fixture
def run_small(small, tmp_path):
    """Run the small scenario with real processes, in a new folder each time."""
    folders = (tmp_path / f"run-{number}" for number in range(100))
    return lambda overrides=None: sidelink.run(small, overrides=overrides, out=next(folders), report=False)


@pytest.fixture
def run_with_plugin(small, tmp_path):
    """Run the small scenario with a module that every process imports. It must define or import `SSVM`."""

    def run(source, overrides=()):
        (tmp_path / "plugin.py").write_text(source)
        scenario = sidelink.load(
            small, {"model.kind": "plugin:SSVM", "python_path": [str(tmp_path)], **dict(overrides)}
        )
        (tmp_path / "scenario.toml").write_text(scenario_file.dumps(scenario))
        result = cli("run", tmp_path / "scenario.toml", "--out", tmp_path / "run", "--no-report")
        if result.returncode:
            raise sidelink.RunError(result.stderr)
        return sidelink.read_run(tmp_path / "run")

    return run
