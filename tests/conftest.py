import numpy as np
import pytest
from support import small_scenario, write_blobs

import sidelink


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
