"""The wall-clock time of each command and API call, on a small input and a large one.

    python benchmarks/commands.py

Small is the default scenario. Large is 300 devices from a CSV, with Dirichlet shards of unequal sizes and ten-class
softmax regression, for 10 rounds. API calls are timed in a process that has made each call once already.
"""

import os
import tempfile
import time
from pathlib import Path

import numpy as np

import sidelink
from watching import SIDELINK, watch

LARGE = """
fleet = "fleet.csv"
data = { partition = "dirichlet" }
model = { kind = "softmax", flops_per_sample = 1e6 }
training = { rounds = 10 }
d2d = { neighbours = 6 }
"""
VIRTUAL = ["--clock", "virtual"]


def write_inputs():
    rng = np.random.default_rng(0)
    rows = (f"phone,{rng.uniform(1e9, 3e9):.0f},{rng.integers(20, 300)}" for _ in range(300))
    Path("fleet.csv").write_text("\n".join(["name,clock_hz,samples", *rows]))
    Path("large.toml").write_text(LARGE)


def commands(scenario, run):
    return {
        "plan": ["plan", scenario],
        "run --no-report": ["run", scenario, *VIRTUAL, "--no-report", "--out", run],
        "report": ["report", run],
        "compare": ["compare", scenario, "--out", f"{run}-compare"],
        "compare, already done": ["compare", scenario, "--out", f"{run}-compare"],
        "sweep, 2 runs": ["sweep", scenario, "--vary", "training.learning_rate=0.01,0.02"],
        "deploy": ["deploy", scenario, "--out", f"{run}-deployment"],
        "offloader evaluate": ["offloader", "evaluate", scenario],
    }


def calls(scenario, run):
    return {
        "load()": lambda: sidelink.load(scenario),
        "plan()": lambda: sidelink.plan(scenario),
        "run(report=False)": lambda: sidelink.run(scenario, clock="virtual", report=False),
        "read_run().devices": lambda: sidelink.read_run(run).devices,
        "write_report()": lambda: sidelink.write_report(run),
    }


def second_call_s(call):
    call()
    began = time.monotonic()
    call()
    return time.monotonic() - began


def main():
    write_inputs()
    inputs = [("default", "small-run"), ("large.toml", "large-run")]
    print(f"{'seconds':<24}{'small':>8}{'large':>8}")
    print(f"{'--help':<24}{np.median([watch([*SIDELINK, '--help'])[1] for _ in range(9)]):>8.2f}")
    print(f"{'init':<24}{watch([*SIDELINK, 'init'])[1]:>8.2f}")
    for table, seconds in ((commands, lambda words: watch([*SIDELINK, *words])[1]), (calls, second_call_s)):
        small, large = (table(*each) for each in inputs)
        for name in small:
            print(f"{name:<24}{seconds(small[name]):>8.2f}{seconds(large[name]):>8.2f}", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        main()
