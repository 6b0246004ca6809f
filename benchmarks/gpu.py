"""A round of `phones` with a PyTorch CNN, on the CPU and with `model.device = "cuda"`, in memory.

python benchmarks/gpu.py [--rounds 8]
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from torch import nn

import sidelink

HERE = Path(__file__).parent
MODELS = {"examples/small_cnn.py": "small_cnn:network", "the FedAvg paper's CNN": "gpu:large"}


def large():
    """McMahan et al. (2017), 1.66 million weights."""
    first = [nn.Conv2d(1, 32, 5, padding=2), nn.ReLU(), nn.MaxPool2d(2)]
    second = [nn.Conv2d(32, 64, 5, padding=2), nn.ReLU(), nn.MaxPool2d(2)]
    return nn.Sequential(*first, *second, nn.Flatten(), nn.Linear(3136, 512), nn.ReLU(), nn.Linear(512, 10))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rounds", type=int, default=8)
    options = parser.parse_args()
    print(f"{'':<26}{'device':>7}{'round, ms':>11}{'modelled, s':>13}{'accuracy':>10}")
    for name, kind in MODELS.items():
        for device in ("cpu", "cuda"):
            overrides = {
                "python_path": [str(HERE), str(HERE.parent / "examples")],
                "model": {"kind": kind, "device": device, "l2": 0},
                "training": {"rounds": options.rounds, "local_steps": 1, "batch_size": 32, "learning_rate": 0.05},
                "runtime": {"transport": "memory", "clock": "virtual"},
            }
            with tempfile.TemporaryDirectory() as out:
                run = sidelink.run("phones", overrides=overrides, out=out, report=False)
                round_ms = 1e3 * np.median(np.diff([row["wall_s"] for row in run.rounds]))
                figures = f"{round_ms:>11.0f}{run.summary['modelled_s']:>13.3f}{run.summary['accuracy']:>10.3f}"
            print(f"{name:<26}{device:>7}{figures}", flush=True)


if __name__ == "__main__":
    main()
