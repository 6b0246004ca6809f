"""Sidelink in memory beside FedJAX and pfl, as whole commands on the same FedAvg jobs.

    python benchmarks/simulators.py PYTHON [--repeats 3] [--only TEXT]

PYTHON is an interpreter that has fedjax, pfl and torch. The commands alternate, after a run of each that is not timed,
and the table gives medians. Every runner scores the whole test set after each round, and none draws a report.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import tomli_w

import sidelink
from sidelink_shared.data.mnist import read_part
from watching import SIDELINK

PEERS = Path(__file__).with_name("peers")
KEYS = ("model", "clients", "cohort", "rounds", "batch", "rate")
ROWS = {
    "softmax, 10 of 1,000": ("softmax", 1000, 10, 100, 10, 0.03),
    "softmax, all 1,000": ("softmax", 1000, 1000, 20, 60, 0.1),
    "MLP, 10 of 100": ("mlp", 100, 10, 100, 30, 0.1),
    "MLP, 50 of 500": ("mlp", 500, 50, 60, 20, 0.1),
    "softmax, 30 of 5,000": ("softmax", 5000, 30, 300, 4, 0.03),
    "MLP with its own forward": ("OwnForward", 100, 10, 100, 30, 0.1),
    "CNN, 10 of 100": ("cnn", 100, 10, 15, 30, 0.1),
}
JOBS = {name: dict(zip(KEYS, row, strict=True)) for name, row in ROWS.items()}
RACES = [(name, "fedjax") for name in list(JOBS)[:5]] + [(name, "pfl") for name in (*list(JOBS)[:3], *list(JOBS)[5:])]


def ours(job, peer, scratch):
    scenario = {
        "python_path": [str(PEERS)],
        "model": {"kind": f"networks:{job['model']}" if peer == "pfl" else job["model"], "l2": 0},
        "training": {
            "rounds": job["rounds"],
            "local_steps": 1,
            "batch_size": job["batch"],
            "learning_rate": job["rate"],
        },
        "selection": {"devices": job["cohort"]},
        "d2d": {"policy": "off"},
        "runtime": {"clock": "virtual", "transport": "memory"},
        "devices": [{"count": job["clients"], "clock_hz": 2e9}],
    }
    (file := scratch / "scenario.toml").write_text(tomli_w.dumps(scenario))
    with tempfile.TemporaryDirectory(dir=scratch) as out:
        took_s, _ = timed([*SIDELINK, "run", file, "--out", out, "--no-report"], os.environ)
        run = sidelink.read_run(out)
        return took_s, 1e3 * np.median(np.diff([row["wall_s"] for row in run.rounds])), run.summary["accuracy"]


def theirs(job, peer, scratch, python):
    took_s, output = timed([python, PEERS / f"with_{peer}.py", json.dumps(job)], os.environ | {"MNIST": str(scratch)})
    return took_s, *json.loads(output.splitlines()[-1]).values()


def timed(command, environment):
    began = time.monotonic()
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, env=environment)
    if result.returncode:
        sys.exit(f"{command} failed:\n{result.stderr}")
    return time.monotonic() - began, result.stdout


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("python")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--only", default="")
    options = parser.parse_args()
    print(f"{'':<36}{'command, s':^22}{'round, ms':^16}{'accuracy':^14}")
    print(f"{'':<36}{'peer':>7}{'ours':>7}{'ratio':>8}{'peer':>8}{'ours':>8}{'peer':>7}{'ours':>7}")
    with tempfile.TemporaryDirectory() as folder:
        scratch, warm = Path(folder), set()
        for part in ("train", "test"):  # uncompressed, so that the peers lose no time to unpacking
            np.savez(scratch / f"{part}.npz", x=read_part(part).x, y=read_part(part).labels)
        for name, peer in (race for race in RACES if options.only in " ".join(race)):
            if peer not in warm:
                ours(short := JOBS[name] | {"rounds": 3}, peer, scratch)
                theirs(short, peer, scratch, options.python)
                warm.add(peer)
            runs = [
                (theirs(JOBS[name], peer, scratch, options.python), ours(JOBS[name], peer, scratch))
                for _ in range(options.repeats)
            ]
            other, own = (
                [statistics.median(column) for column in zip(*side, strict=True)] for side in zip(*runs, strict=True)
            )
            print(
                f"{name + ': ' + peer:<36}{other[0]:>7.2f}{own[0]:>7.2f}{other[0] / own[0]:>8.2f}"
                f"{other[1]:>8.1f}{own[1]:>8.1f}{other[2]:>7.3f}{own[2]:>7.3f}",
                flush=True,
            )


if __name__ == "__main__":
    main()
