"""Whether a round's cost follows its cohort and not the fleet, in memory.

    python benchmarks/cohort.py [--repeats 3]

`phones` trains ten a round for 100 rounds, with 12 samples a phone in either fleet. Only the last round is scored.
The fleets alternate, and the table gives medians.
"""

import argparse
import statistics
import tempfile
import time
from collections import defaultdict

import numpy as np

import sidelink

SHARED = {
    "devices.phone.samples": 12,
    "training.rounds": 100,
    "training.score_every": 100,
    "training.learning_rate": 0.05,
    "training.target_accuracy": None,
    "strategy": {"name": "FedAvg"},
    "runtime": {"transport": "memory", "clock": "virtual"},
}
CASES = {
    "no offloading": {"d2d.policy": "off"},
    "mix": {},
    "edge, each round": {"d2d.policy": "off", "edge.policy": "learned", "edge.task": "round"},
    "edge, each step": {"d2d.policy": "off", "edge.policy": "learned"},
}
FLEETS = (100, 5000)


def measure(settings, devices):
    with tempfile.TemporaryDirectory() as out:
        began, overrides = time.monotonic(), SHARED | settings | {"devices.phone.count": devices}
        run = sidelink.run("phones", overrides=overrides, out=out, report=False)
        took_s, round_ms = time.monotonic() - began, 1e3 * np.median(np.diff([row["wall_s"] for row in run.rounds]))
        rows = [row for row in run.devices if row["round"]]
        return took_s, round_ms, len(rows), sum(row["samples"] for row in rows) / run.summary["rounds_done"]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--repeats", type=int, default=3)
    repeats = parser.parse_args().repeats
    print(f"{'':<18}{'devices':>8}{'run, s':>8}{'round, ms':>11}{'rows after round 0':>20}{'samples a round':>17}")
    for name, settings in CASES.items():
        figures = defaultdict(list)
        for devices in FLEETS * repeats:
            figures[devices].append(measure(settings, devices))
        for devices, runs in figures.items():
            took_s, round_ms, rows, samples = map(statistics.median, zip(*runs, strict=True))
            print(f"{name:<18}{devices:>8,}{took_s:>8.2f}{round_ms:>11.2f}{rows:>20,}{samples:>17.0f}", flush=True)


if __name__ == "__main__":
    main()
