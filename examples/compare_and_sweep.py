"""Compare methods on a fleet from a spreadsheet, tune one, and sweep a key: python examples/compare_and_sweep.py"""

from pathlib import Path

import sidelink

scenario = sidelink.load("default", {"fleet": Path(__file__).with_name("phones.csv"), "training.rounds": 5})

methods = sidelink.compare(scenario, report=False)
for arm in methods.arms:
    print(f"{arm.label}: {arm.spreads['modelled_s'].mean:.2f} s")

own = {"name": "Mixing", "set": {"edge.policy": "off"}, "tune": {"training.learning_rate": [0.02, 0.05]}}
tuned = sidelink.compare(scenario, methods=[own], tune_seeds=1, out="tuned", report=False)
print(f"Tuning chose {tuned.methods[0].set}")

budgets = sidelink.sweep(scenario, {"d2d.budget": [0.1, 1.0]}, report=False)
budgets.raise_if_unfinished()  # a failed run raises nothing by itself
for row in budgets.table:  # pandas.DataFrame takes this list as it is
    print(f"budget {row['d2d.budget']}: {row['modelled_s']:.2f} s")

print(f"The report is {sidelink.write_report([methods.folder, budgets.folder], 'both.html')}")
