"""How time and memory grow with devices and rounds, on the virtual clock.

    python benchmarks/scale.py [TEXT]      only the cases whose name holds TEXT

Fleets have cai2019's radio and model, drawn positions and clocks, eight neighbours, and 60 MNIST samples a device.
Time is the whole command's, with the report. Memory is the PSS of all its processes, sampled once a second:
its peak, and its level a quarter and three quarters of the way through.
"""

import sys
import tempfile
from pathlib import Path

import sidelink
from sidelink_shared.config import scenario_file
from watching import SIDELINK, drawn_fleet, watch

EDGE = {"edge.policy": "learned", "edge.energy_weight": 0.0}
CASES = {  # name: devices, rounds, settings
    "100 devices in 100 processes, 40 rounds": (100, 40, {}),
    "100 devices in 8 processes, 40 rounds": (100, 40, {"runtime.processes": 8}),
    "100 devices in 8 processes, 400 rounds": (100, 400, {"runtime.processes": 8}),
    "1,000 devices, 40 rounds": (1000, 40, {}),
    "1,000 devices, 400 rounds": (1000, 400, {}),
    "1,000 devices, 40 rounds, mix and edge": (1000, 40, EDGE | {"d2d.policy": "mix"}),
    "9 devices, 2,000 rounds, edge": (9, 2000, EDGE),
}


def measure(name):
    devices, rounds, settings = CASES[name]
    shared = {"devices": drawn_fleet(devices, 60), "training.rounds": rounds, "d2d.neighbours": 8}
    with tempfile.TemporaryDirectory() as scratch:
        (file := Path(scratch, "s.toml")).write_text(scenario_file.dumps(sidelink.load("cai2019", shared | settings)))
        command = [*SIDELINK, "run", file, "--clock", "virtual", "--out", f"{scratch}/run"]
        _, took_s, memory = watch(command, every_s=1)
        run = sidelink.read_run(f"{scratch}/run")
        ends_s = [row["wall_s"] for row in run.rounds]
    early, late = (memory[int(share * len(memory))] / 2**20 for share in (0.25, 0.75))
    round_ms = 1000 * (ends_s[-1] - ends_s[0]) / rounds
    print(
        f"{name:<40}{took_s:>8.1f}{ends_s[0]:>11.1f}{round_ms:>10.1f}{max(memory) / 2**20:>10.0f}"
        f"{early:>8.0f}{late:>7.0f}{run.summary['samples_moved']:>9,}",
        flush=True,
    )


if __name__ == "__main__":
    print(" " * 40 + " total s to round 1  round ms  peak MiB   early   late    moved")
    for case in CASES:
        if "".join(sys.argv[1:]) in case:
            measure(case)
