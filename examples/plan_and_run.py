"""Build a scenario in Python, plan it, run it and read the results: python examples/plan_and_run.py"""

import sidelink

scenario = sidelink.load(
    {
        "data": {"task": "parity", "partition": "dirichlet"},
        "model": {"flops_per_sample": 1e6},
        "training": {"rounds": 10, "learning_rate": 0.05},
        "d2d": {"policy": "mix"},
        "devices": [{"name": "phone", "count": 6, "clock_hz": {"uniform": [0.5e9, 3e9]}, "samples": 1000}],
    }
)

plan = sidelink.plan(scenario)
print(f"planned: {plan.modelled_s:.3f} s, against {plan.baseline_s:.3f} s with no offloading")

run = sidelink.run(scenario, clock="virtual")
print(f"modelled: {run.summary['modelled_s']:.3f} s")
for row in run.rounds[1:]:
    print(f"round {row['round']}: accuracy {row['accuracy']:.3f}")
print(f"The report is {run.folder / 'report.html'}")
