"""What `edge.task = "round"` gains for a real model on `phones`, with D2D off and half the samples private.

    python benchmarks/edge_round.py [--seeds 3] [--rounds 30]

The model is examples/small_cnn.py, with five passes a round. Accuracy is the mean of the last five rounds.
"""

import argparse
import statistics
import tempfile
from pathlib import Path

import sidelink

SETTINGS = {
    "python_path": [str(Path(__file__).parents[1] / "examples")],
    "model.kind": "small_cnn:network",
    "training.local_steps": 5,
    "training.learning_rate": 0.05,
    "training.target_accuracy": None,
    "d2d.policy": "off",
    "edge.task": "round",
    "devices.phone.private_fraction": 0.5,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--rounds", type=int, default=30)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as out:
        settings, policies = (
            SETTINGS | {"training.rounds": options.rounds},
            {"edge.policy": ["off", "learned", "exact"]},
        )
        study = sidelink.sweep("phones", policies, seeds=options.seeds, overrides=settings, out=out, report=False)
        study.raise_if_unfinished()
        print(f"{'':<24}{'seed':>5}{'modelled s':>12}{'gain':>7}{'accuracy':>10}{'energy J':>10}{'samples sent':>14}")
        for row in study.runs:
            run = sidelink.read_run(row["folder"])
            summary, accuracy = run.summary, statistics.fmean(each["accuracy"] for each in run.rounds[-5:])
            print(
                f"{row['label']:<24}{row['seed']:>5}{summary['modelled_s']:>12.1f}"
                f"{summary['baseline_s'] / summary['modelled_s']:>7.3f}{accuracy:>10.4f}"
                f"{summary['energy_j']:>10.0f}{summary['samples_sent']:>14,}"
            )


if __name__ == "__main__":
    main()
