"""A fleet of four for the Flower projects in flower_project/, and readers of their runs."""

import shutil
from pathlib import Path

import sidelink

PROBE = Path(__file__).parent / "flower_project"
SLOWDOWN = {"a-0": 40, "b-0": 20, "c-0": 10, "d-0": 5}
UPLINK_BPS, WORST_DOWNLINK_BPS = 1e6, 2e6
MEAN_SHARE = 3  # of 1, 2, 3 and 4, weighted by themselves
PROJECT = """
[project]
name = "mine"
version = "1.0.0"
[tool.flwr.app]
publisher = "tests"
[tool.flwr.app.components]
serverapp = "mine:server"
clientapp = "mine:client"
"""


def fleet(project=PROBE, **config):
    links = {"uplink_bps": UPLINK_BPS, "flops_per_cycle": 1}
    devices = [
        {"name": name[0], "clock_hz": 4e9 / slowdown, "downlink_bps": WORST_DOWNLINK_BPS * (1 + n), **links}
        for n, (name, slowdown) in enumerate(SLOWDOWN.items())
    ]
    app = {"path": str(project), "host_flops_per_s": 4e9, "run_config": config}
    return {"app": app, "runtime": {"clock": "virtual"}, "devices": devices}


def run_project(folder, overrides=None, project=PROBE, **config):
    return sidelink.run(fleet(project, **config), overrides=overrides, out=folder / "run", report=False)


def edit_project(folder, old, new):
    """A copy of the probe with some text of its pyproject.toml replaced."""
    project = shutil.copytree(PROBE, folder / "project")
    (project / "pyproject.toml").write_text((PROBE / "pyproject.toml").read_text().replace(old, new))
    return project


def busy_s(row):
    return row["download_s"] + row["compute_s"] + row["upload_s"]


def rows(run, round_):
    return [row for row in run.devices if row["round"] == round_]


def statuses(run, round_):
    return [row["status"] for row in rows(run, round_)]
