"""Compare methods on a fleet from a spreadsheet, then sweep one key: python examples/compare_and_sweep.py"""

from pathlib import Path

import sidelink

scenario = sidelink.load("default", {"fleet": Path(__file__).with_name("phones.csv"), "training.rounds": 5})

own = {"name": "D2D, half the budget", "set": {"edge.policy": "off", "d2d.budget": 0.5}}
methods = sidelink.compare(scenario, methods=["fedavg", "deadline", "d2d+edge", own], tune_seeds=0, report=False)
for row in methods.table:  # pandas.DataFrame takes this list as it is
    seconds = row["time_to_target_s_median"]  # None if the method missed the target
    print(f"{row['label']}: {'missed' if seconds is None else f'{seconds:.2f} s to'} {methods.target:.1%}")

budgets = sidelink.sweep(scenario, {"d2d.budget": [0.1, 1.0]}, report=False)
budgets.raise_if_unfinished()  # a failed run raises nothing by itself
for row in budgets.table:
    print(f"budget {row['d2d.budget']}: {row['modelled_s']:.2f} s")

print(f"The report is {sidelink.write_report([methods.folder, budgets.folder], 'both.html')}")
