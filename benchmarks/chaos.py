"""Random faults in many short runs, with real processes and signals.

    python benchmarks/chaos.py [--runs 100] [--seed 0]

Each run draws its policies, its way of sampling and closing rounds, its algorithm, its codec and up to three faults
from the seed. It passes if it ends, leaves no process, has each present device's samples on exactly one device in every
round, and has the weights that NumPy gets from its own record.
"""

import argparse
import shutil
import signal
import sys
import tempfile
import time
import traceback
from collections import Counter
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from live import Live, assert_each_sample_trained_once
from reference import reference_weights
from support import cli, small_scenario, write_blobs

DEVICES = ["slow-0", "medium-0", "fast-0", "fastest-0"]
FAULTS = {"kill": 4, "freeze": 2, "pause": 2, "kill edge": 1, "freeze edge": 1, "kill launcher": 1, "kill server": 1}
SELECTIONS = [
    {},
    {"devices": 3},
    {"devices": 2, "policy": "oort"},
    {"devices": 2, "extra": 0.5},
    {"devices": 3, "concurrency": 4},
]
CODECS = [{}, {"method": "top-k", "share": 0.5}, {"method": "quantise", "bits": 16}]


def draw_scenario(rng, data):
    scenario = small_scenario(data)
    scenario["seed"] = int(rng.integers(1000))
    scenario["training"]["rounds"] = 8
    scenario["d2d"] = {"policy": str(rng.choice(["balance", "mix"]))}
    scenario["edge"]["policy"] = str(rng.choice(["off", "learned", "random"]))
    scenario["selection"] = SELECTIONS[rng.integers(len(SELECTIONS))]
    scenario["compression"] = CODECS[rng.integers(len(CODECS))]
    scenario["training"] |= {
        "algorithm": str(rng.choice(["sgd", "fednova", "scaffold"])),
        "momentum": float(rng.choice([0, 0.3])),
    }
    scenario["runtime"] = {"clock": "emulated", "speed": 2, "heartbeat_timeout_s": 1}
    if rng.random() < 0.5:
        scenario["runtime"]["restart_after_s"] = float(rng.uniform(0, 0.5))
    for device in scenario["devices"]:
        device |= {"d2d_bps": 4e4, "private_fraction": float(rng.choice([0, 0.2]))}
    return scenario


def inject(live, fault, rng):
    """False once the run has been cut short."""
    victim = "edge" if fault.endswith("edge") else str(rng.choice(DEVICES))
    if fault == "kill launcher":
        live.launcher.kill()
    elif fault == "kill server":
        live.send("server")
    elif victim in live.pids():
        live.send(victim, signal.SIGKILL if fault.startswith("kill") else signal.SIGSTOP)
        if fault == "pause":  # sometimes shorter than the heartbeat's timeout, sometimes longer
            time.sleep(rng.uniform(0.1, 2))
            live.send(victim, signal.SIGCONT)
    return fault not in ("kill launcher", "kill server")


def one_run(rng, data, place, counts):
    odds = np.array(list(FAULTS.values())) / sum(FAULTS.values())
    with Live(draw_scenario(rng, data), place) as live:
        live.until(  # a plan may move nothing
            lambda: "ordering" in live.text("logs/server.log") or live.text("rounds.csv").count("\n") > 1, "round 0"
        )
        unbroken = True
        for fault in rng.choice(list(FAULTS), rng.integers(1, 4), p=odds):
            time.sleep(rng.exponential(0.3))
            if unbroken and live.launcher.poll() is None:
                counts[f"fault: {fault}"] += 1
                counts["faults in round 0"] += live.text("rounds.csv").count("\n") < 2
                unbroken = inject(live, fault, rng)
        assert live.finish() == 0 or not unbroken, live.stderr
    if not unbroken:
        resumed = cli("resume", live.folder, "--no-report")
        assert resumed.returncode == 0, resumed.stderr
    run = live.run()
    counts.update({f"event: {kind}": count for kind, count in run.summary["event_counts"].items()})
    assert run.summary["status"] == "complete" and [row["round"] for row in run.rounds] == list(range(9))
    assert_each_sample_trained_once(run)
    tolerance = 1e-4 if run.scenario.compression.method == "quantise" else 1e-5
    np.testing.assert_allclose(run.weights, reference_weights(np.load(data), run), atol=tolerance, rtol=0)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--runs", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0, help="of the first run; each later run takes the next")
    options = parser.parse_args()
    scratch, counts, failed = Path(tempfile.mkdtemp(prefix="chaos-")), Counter(), []
    data = write_blobs(scratch / "blobs.npz")
    for seed in range(options.seed, options.seed + options.runs):
        try:
            one_run(np.random.default_rng(seed), data, scratch / str(seed), counts)
        except Exception:
            failed.append(seed)
            print(f"seed {seed} failed; its files are in {scratch / str(seed)}\n{traceback.format_exc()}", flush=True)
    for name, count in sorted(counts.items()):
        print(f"{name:<28}{count:>5}")
    print(f"{options.runs - len(failed)} passed, {len(failed)} failed")
    if not failed:
        shutil.rmtree(scratch)
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
