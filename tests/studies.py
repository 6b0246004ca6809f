"""What the tests of studies share."""

import csv
import time

from sidelink import StudyWatcher

LOCAL = {"d2d.policy": "off", "runtime.processes": 1}
# A D2D policy that moves nothing. It says which process it is in, and waits for `gate` to go.
GATED = """
import os, pathlib, time
def plan(problem, rng):
    here = pathlib.Path({folder!r})
    (here / f"pid-{{os.getpid()}}").touch()
    while (here / "gate").exists():
        time.sleep(0.01)
    return []
"""


class Log(StudyWatcher):
    def __init__(self):
        self.ran, self.told, self.plans = [], [], []

    def planned(self, folder, runs, done):
        self.plans.append((runs, done))

    def run_began(self, label, seed):
        self.ran.append((label, seed))
        self.told.append("run")

    def began(self, folder, rounds):
        self.told.append("folder")

    def round_ended(self, row):
        self.told.append(row["round"])

    def run_ended(self, error):
        self.told.append(error or "done")


def gated(folder):
    """Overrides under which every run waits in its planner, for as long as folder/gate exists."""
    name = f"gated_{abs(hash(folder))}"
    (folder / f"{name}.py").write_text(GATED.format(folder=str(folder)))
    (folder / "gate").touch()
    return {"d2d.policy": f"{name}:plan", "python_path": [str(folder)], "runtime.processes": 1}


def waiting_pids(folder):
    return {int(path.name.removeprefix("pid-")) for path in folder.glob("pid-*")}


def until(condition):
    deadline = time.monotonic() + 45
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return found


def read_csv(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


def results(study):
    """All that does not depend on the host."""
    return [{key: row[key] for key in row if key not in ("measured_s", "folder")} for row in study.runs]
