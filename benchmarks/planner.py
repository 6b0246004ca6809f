"""The planner's time and memory on large fleets, each case in a process of its own.

    python benchmarks/planner.py [TEXT]      only the cases whose name holds TEXT

Fleets have `cai2019`'s radio and model, drawn positions and clocks, and MNIST's 60,000 samples shared evenly.
Peak memory is the whole process's, data set and libraries included.
"""

import multiprocessing
import resource
import sys
import time

from sidelink.planning import first_problem
from sidelink_server.planning.planner import make_plan, warm_up
from watching import drawn_fleet

NEAR = {"d2d.neighbours": 8}
EDGE = {"edge.policy": "learned", "edge.energy_weight": 0.0}
MIX = {"d2d.policy": "mix"}
CASES = {  # name: devices, settings, target in seconds
    "100 balance": (100, {}, 0.2),
    "100 balance, 8 neighbours": (100, NEAR, 0.2),
    "100 balance, edge": (100, EDGE, 0.2),
    "100 balance, 8 neighbours, edge": (100, NEAR | EDGE, 0.2),
    "1,000 balance": (1000, {}, 3),
    "1,000 balance, 8 neighbours": (1000, NEAR, 3),
    "1,000 balance, edge": (1000, EDGE, 3),
    "1,000 balance, 8 neighbours, edge": (1000, NEAR | EDGE, 3),
    "100 mix": (100, MIX, 5),
    "100 mix, Dirichlet": (100, MIX | {"data.partition": "dirichlet"}, 5),
    "100 mix, 8 neighbours": (100, MIX | NEAR, 5),
    "100 mix, edge": (100, MIX | EDGE, 5),
    "100 mix, 8 neighbours, 10 a round": (100, MIX | NEAR | {"selection.devices": 10}, 1),
    "5,000 off, 10 a round": (5000, {"d2d.policy": "off", "selection.devices": 10}, 0.1),
    "1,000 mix, 8 neighbours": (1000, MIX | NEAR, None),
}


def measure(name: str) -> str:
    devices, settings, target_s = CASES[name]
    asked = first_problem("cai2019", settings | {"devices": drawn_fleet(devices, 60_000 // devices)})
    warm_up(asked.job.scenario)
    started = time.process_time()
    plan = make_plan(asked)
    cpu_s, peak_mib = time.process_time() - started, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    return (
        f"{name:<34} {plan.solve_s:7.3f} {cpu_s:7.3f} {target_s or '-':>8} {peak_mib:8.0f}"
        f" {plan.baseline_s / plan.modelled_s:6.2f} {plan.gap:8.2%} {plan.samples_moved:7,}"
    )


if __name__ == "__main__":
    print(f"{'case':<34} {'solve_s':>7} {'cpu_s':>7} target_s peak_MiB {'gain':>6} {'gap':>8} {'moved':>7}")
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        for line in pool.imap(measure, [name for name in CASES if "".join(sys.argv[1:]) in name]):
            print(line, flush=True)
