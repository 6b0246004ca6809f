"""Small scenarios and an independent NumPy run, for the tests of the runtime."""

import functools
import subprocess
import sys

import numpy as np

from sidelink_shared.data.mnist import read_part

SIDELINK = [sys.executable, "-m", "sidelink"]


def cli(*arguments, cwd=None):
    return subprocess.run([*SIDELINK, *map(str, arguments)], cwd=cwd, capture_output=True, text=True, timeout=300)


@functools.cache
def mnist():
    train, test = map(read_part, ("train", "test"))
    return {"x_train": train.x, "y_train": train.labels, "x_test": test.x, "y_test": test.labels}


def write_blobs(path, samples=1200, features=20):
    """Four labelled clouds of pixels, which load and train in no time."""
    rng = np.random.default_rng(0)
    centres = rng.uniform(0, 160, (4, features))
    y = np.arange(samples + 200) % 4
    x = np.clip(centres[y] + rng.normal(0, 40, (len(y), features)), 0, 255).astype(np.uint8)
    np.savez(path, x_train=x[:samples], y_train=y[:samples], x_test=x[samples:], y_test=y[samples:])
    return path


def small_scenario(data, samples=200):
    """Four unequal devices. With no offloading, a round takes one modelled second."""
    speeds = {"slow": 1e8, "medium": 2e8, "fast": 4e8, "fastest": 8e8}
    return {
        "data": {"source": str(data), "task": "parity", "partition": "labels", "labels_per_device": 2},
        "model": {"flops_per_sample": 1e8 / (2 * samples)},
        "training": {"rounds": 6, "local_steps": 2, "learning_rate": 0.1},
        "edge": {"cores": 1, "clock_hz": 8e8, "flops_per_cycle": 1},
        "runtime": {"clock": "virtual"},
        "devices": [
            {"name": name, "clock_hz": hz, "flops_per_cycle": 1, "samples": samples} for name, hz in speeds.items()
        ],
    }


def shards(run, when):
    return {key.removeprefix(f"{when}."): rows for key, rows in run.shards.items() if key.startswith(f"{when}.")}


def local_weights(weights, x, y, steps, rate, l2):
    for _ in range(steps):
        slack = np.maximum(0, 1 - y * (x @ weights))
        weights = weights - rate * (l2 * weights - (slack * y) @ x / len(y))
    return weights


def numpy_run(data, held, scenario, combine=None):
    """Federated descent on the parity task, in float64. `held(round)` lists each device's rows."""
    x = data["x_train"].reshape(len(data["x_train"]), -1)
    pixels = functools.lru_cache(64)(lambda rows: x[np.frombuffer(rows, np.int64)] / 255)
    y = np.where(data["y_train"] % 2 == 0, 1.0, -1.0)
    training, weights = scenario.training, np.zeros(x.shape[1])
    for round_ in range(1, training.rounds + 1):
        parts = [rows for rows in held(round_) if len(rows)]
        settings = (training.local_steps, training.learning_rate, scenario.model.l2)
        trained = [local_weights(weights, pixels(np.int64(rows).tobytes()), y[rows], *settings) for rows in parts]
        if parts:
            mean = np.average(trained, axis=0, weights=[len(rows) for rows in parts])
            weights = combine(round_, weights, mean, trained) if combine else mean
    return weights


def as_recorded(run):
    """For `numpy_run`: the rows of the devices that the run folder says were averaged in each round."""
    changes = {int(path.stem.removeprefix("round-")): dict(np.load(path)) for path in run.folder.glob("holdings/*")}

    def held(round_):
        holdings = changes[max(first for first in changes if first <= round_)]
        trained = [row["device"] for row in run.devices if row["round"] == round_ and row["status"] == "trained"]
        return [holdings[f"held.{device}"] for device in trained]

    return held
