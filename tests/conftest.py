import gc
import os
import signal

# Tests run side by side, and BLAS threads that spin while they wait for a core slow them all tenfold.
os.environ |= dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")

import numpy as np
import pytest

import sidelink
from sidelink_server import experiment
from sidelink_server.record.recorder import Recorder
from sidelink_shared.config import scenario_file
from support import cli, small_scenario, write_blobs

# A shell's background job ignores Ctrl-C, and so would every command that a test interrupts.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_collection_modifyitems(items):
    """Files that mostly wait for real processes start first, so that the others fill the cores meanwhile."""
    waiting = ("test_deployment", "test_faults", "test_resume", "test_tutorial", "test_host_clock", "test_run")
    items.sort(key=lambda item: waiting.index(item.path.stem) if item.path.stem in waiting else len(waiting))
    gc.freeze()  # or every collection would visit all that the tests import, PyTorch included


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
    """Run the small scenario in a new folder each time: in memory, unless `runtime.transport` says otherwise."""
    folders = (tmp_path / f"run-{number}" for number in range(100))

    def run(overrides=()):
        settings = {"runtime.transport": "memory", **dict(overrides)}
        return sidelink.run(small, overrides=settings, out=next(folders), report=False)

    return run


@pytest.fixture
def run_real(run_small):
    """The same, with real processes."""
    return lambda overrides=(): run_small({"runtime.transport": "grpc", **dict(overrides)})


@pytest.fixture
def interrupt_small(run_small):
    """The folder of a run in memory that got Ctrl-C in the round after a checkpoint."""

    def run(overrides, after_round):
        add_round, folders = Recorder.add_round, []

        def add_and_stop(recorder, done):
            add_round(recorder, done)
            if done.round > after_round:
                folders.append(recorder.folder)
                raise KeyboardInterrupt

        with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(experiment, "_CHECKPOINT_EVERY_S", 0)
            patch.setattr(experiment, "_CHECKPOINT_SHARE", np.inf)
            patch.setattr(Recorder, "add_round", add_and_stop)
            run_small(overrides)
        return folders[0]

    return run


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
