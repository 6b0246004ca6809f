"""Does the emulator tell the truth? Run as root, on a quiet machine: python benchmarks/namespaces.py

A server and three devices run a real deployment on the host clock, with none of Sidelink's pacing: once without
D2D and once with it. The emulator then gets the speeds that the devices measured before round 0, and nothing from
the rounds. It exits with status 1 if a target is missed.
"""

import argparse
import os
import statistics
import sys
import time
from pathlib import Path
from typing import Any

import sidelink
import testbed
from sidelink import Run
from sidelink.deploy.submitting import submit
from sidelink.deploy.writing import deploy
from sidelink.setup import set_up
from sidelink_server.record.folder import claim
from sidelink_shared.config import limits
from sidelink_shared.learning.blocks import gradient_s_per_sample
from sidelink_shared.learning.models import build_model

# cpulimit wanders by about four points whatever the limit, so lower ones would measure it and not the emulator.
CPU_PERCENT = {"slow": 25, "medium": 45, "fast": 70}
UPLINK_BPS, D2D_BPS = 20e6, 2e6
SAMPLES = 1000  # few, because real devices would not share a cache as these do
# After a rest, cpulimit lets about 0.4 s of CPU time through unchecked, so a round needs many times that.
ROUND_CPU_S = 8.0
ROUNDS = {"off": 2, "balance": 3}
GAIN_TARGET, ERROR_TARGET = 1.5, 0.15


def workload() -> sidelink.Scenario:
    """The example MLP on MNIST, with as many steps as take this host ROUND_CPU_S. Stated speeds are all equal."""
    tree: dict[str, Any] = {
        "model": {"kind": "numpy_mlp:MLP"},
        "python_path": [str(Path(__file__).resolve().parents[1] / "examples")],
        "d2d": {"replan": False},
        "runtime": {"clock": "host", "min_devices": len(CPU_PERCENT)},
        "devices": [{"name": name, "clock_hz": 1e9, "samples": SAMPLES} for name in CPU_PERCENT],
    }
    setup = set_up(sidelink.load(tree))
    model = build_model(setup.job.scenario, setup.job.shape)
    step_s = SAMPLES * gradient_s_per_sample(model, setup.job, setup.split.shards[0], 1.0, time.process_time)
    return sidelink.load(tree, {"training.local_steps": min(round(ROUND_CPU_S / step_s), limits.LOCAL_STEPS)})


def measure(scenario: sidelink.Scenario, policy: str, server: str, out: Path) -> Run:
    scenario = sidelink.load(scenario, {"d2d.policy": policy, "training.rounds": ROUNDS[policy]})
    written = deploy(scenario, testbed.SCRATCH / policy, server=server, share=True)
    (logs := out / f"{policy}-hosts").mkdir()
    with testbed.running(written.server.parent, {f"{name}-0": limit for name, limit in CPU_PERCENT.items()}, logs):
        return submit(written.server, out=out / f"{policy}-measured", report=False)


def emulate(real: Run, out: Path) -> Run:
    """One step that costs as much as all of a round's steps gives the same modelled times, and ends sooner."""
    scenario = real.scenario
    changes: dict[str, Any] = {
        "training.local_steps": 1,
        "model.flops_per_sample": scenario.model.flops_per_sample * scenario.training.local_steps,
    }
    for index, device in enumerate(real.fleet["devices"]):
        speeds = {key: device[key] for key in ("uplink_bps", "downlink_bps")}
        speeds |= {"clock_hz": device["flops_per_s"], "flops_per_cycle": 1}
        if device["measured_d2d_bps"]:
            speeds["d2d_bps"] = statistics.mean(device["measured_d2d_bps"].values())
        changes |= {f"devices[{index}].{key}": value for key, value in speeds.items()}
    return sidelink.run(scenario, overrides=changes, clock="virtual", out=out, report=False)


def compute_s(run: Run, column: str) -> dict[str, float]:
    """Each device's mean over the rounds."""
    rows = [row for row in run.devices if row["round"]]
    names = [device["name"] for device in run.fleet["devices"]]
    return {name: statistics.mean(row[column] for row in rows if row["device"] == name) for name in names}


def slowest_s(run: Run) -> float:
    rounds = range(1, run.summary["rounds_done"] + 1)
    return statistics.mean(max(row["measured_s"] for row in run.devices if row["round"] == n) for n in rounds)


def compare(policy: str, real: Run, emulated: Run) -> list[float]:
    """Print measured beside predicted times, and return the errors."""
    predicted = compute_s(emulated, "compute_s")
    pairs = {f"compute, {name}": (s, predicted[name]) for name, s in compute_s(real, "measured_compute_s").items()}
    if real.transfers:
        measured_s = max(row["measured_s"] for row in real.transfers)
        pairs[f"transfer, {real.summary['samples_moved']:,} samples"] = (measured_s, emulated.rounds[0]["modelled_s"])
    errors = [predicted_s / measured_s - 1 for measured_s, predicted_s in pairs.values()]
    for (what, (measured_s, predicted_s)), error in zip(pairs.items(), errors, strict=True):
        print(f"{policy:<9}{what:<26}{measured_s:>10.2f}{predicted_s:>13.2f}{error:>+9.1%}")
    return errors


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--out", type=Path, help="where to keep the run folders (default: under runs/)")
    arguments = parser.parse_args()
    testbed.enclose()
    out = claim(arguments.out, "namespaces")
    began, load = time.monotonic(), os.getloadavg()[0]
    server = testbed.connect([f"{name}-0" for name in CPU_PERCENT], UPLINK_BPS, D2D_BPS)
    scenario = workload()
    print(
        f"CPU limits {CPU_PERCENT}; links {UPLINK_BPS / 1e6:g} Mbit/s to the server, {D2D_BPS / 1e6:g} between devices"
    )
    print(
        f"{SAMPLES:,} samples each, {scenario.training.local_steps:,} steps a round; run folders in {out}", flush=True
    )
    real = {policy: measure(scenario, policy, server, out) for policy in ROUNDS}

    print(f"\n{'D2D':<9}{'':<26}{'measured s':>10}{'predicted s':>13}{'error':>9}")
    errors = [e for name, run in real.items() for e in compare(name, run, emulate(run, out / f"{name}-emulated"))]
    before_s, after_s = slowest_s(real["off"]), slowest_s(real["balance"])
    gain, worst = before_s / after_s, max(map(abs, errors))
    overhead_s = statistics.median(row["overhead_s"] for run in real.values() for row in run.rounds[1:])
    print(f"\nslowest device's round: {before_s:.2f} s without D2D, {after_s:.2f} s with it")
    print(f"gain {gain:.2f} times (target: at least {GAIN_TARGET})")
    print(f"largest error {worst:.1%} (target: at most {ERROR_TARGET:.0%})")
    print(f"Flower's delay, apart from device time: {overhead_s:.2f} s a round (median)")
    print(f"took {time.monotonic() - began:.0f} s on {os.cpu_count()} cores; load average before it: {load:.1f}")
    return 0 if gain >= GAIN_TARGET and worst <= ERROR_TARGET else 1


if __name__ == "__main__":
    sys.exit(main())
