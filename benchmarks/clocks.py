"""How closely the emulated clock follows the model, and how soon a dead client is noticed.

python benchmarks/clocks.py [TEXT]      only the cases whose name holds TEXT
"""

import json
import os
import signal
import sys
import tempfile
import time
from datetime import datetime

import sidelink
from watching import drawn_fleet

FIFTY = {"devices": drawn_fleet(50, 1200), "model.flops_per_sample": 8e6}
SAMPLED = {"d2d.policy": "off", "selection.devices": 4, "training.rounds": 20}
CASES = {  # name: scenario, settings, the most that measured time may exceed modelled time
    "cai2019, no offloading": ("cai2019", {"d2d.policy": "off"}, 0.01),
    "cai2019": ("cai2019", {}, 0.01),
    "default: mix and edge": ("default", {}, 0.03),
    "over-selection": ("cai2019", SAMPLED | {"selection.extra": 0.5}, 0.01),
    "FedBuff": ("cai2019", SAMPLED | {"selection.concurrency": 6}, 0.01),
    "50 processes": ("cai2019", FIFTY, 0.02),
}


def measure(name):
    scenario, settings, target = CASES[name]
    with tempfile.TemporaryDirectory() as out:
        run = sidelink.run(scenario, overrides=settings, out=out, report=False)
        modelled_s, measured_s, rounds = run.summary["modelled_s"], run.summary["measured_s"], run.rounds
    worst = max(row["measured_s"] / row["modelled_s"] - 1 for row in rounds[1:])
    print(
        f"{name:<24}{modelled_s:>11.3f}{measured_s:>11.3f}{measured_s / modelled_s - 1:>8.2%}{target:>8.0%}"
        f"{worst:>13.2%}{rounds[-1]['modelled_s']:>12.3f}{rounds[0]['measured_s'] - rounds[0]['modelled_s']:>16.3f}",
        flush=True,
    )


class Killer(sidelink.Watcher):
    """Kills a client early in a round that lasts longer than the two seconds allowed for noticing."""

    def began(self, folder, rounds):
        self.folder = folder

    def round_ended(self, row):
        if row["round"] == 1:
            pid = json.loads((self.folder / "logs" / "processes.json").read_text())["fast-0"]
            self.killed_at = time.time()
            os.kill(pid, signal.SIGKILL)


def notice():
    with tempfile.TemporaryDirectory() as out:
        settings = {"d2d.policy": "off", "training.rounds": 2}
        run = sidelink.run("cai2019", overrides=settings, out=out, report=False, watcher=(killer := Killer()))
        noticed_s = datetime.fromisoformat(run.events[0]["time"]).timestamp() - killer.killed_at
    print(f"\na killed client is noticed after {noticed_s:.2f} s (target: 2 s)")


if __name__ == "__main__":
    columns = f"{'modelled s':>11}{'measured s':>11}{'over':>8}{'target':>8}{'worst round':>13}"
    print(f"{'':<24}{columns}{'a round, s':>12}{'round 0 over, s':>16}")
    for case in CASES:
        if "".join(sys.argv[1:]) in case:
            measure(case)
    notice()
