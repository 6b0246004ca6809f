"""Sidelink beside stock Flower's fastest runtime, on the same job.

    python benchmarks/against_flower.py [--repeats 5] [--rounds 200]

Nine client processes, the cai2019 shards, no offloading, no waiting. The runs alternate, and the table gives medians.
A round is timed from one round's start to the next, so it includes scoring on the test set and, for Sidelink, writing
the run folder. Memory is sampled in separate runs, since sampling it disturbs the timing.
"""

import argparse
import statistics
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

import numpy as np

import sidelink
from sidelink.setup import set_up
from sidelink_shared.config import scenario_file
from watching import SIDELINK, watch

TINY_SAMPLES = 10
# Sidelink starts its own stopwatch once Python is up, so the time that Python takes to get there is added.
INTERPRETER_S = statistics.median(watch([sys.executable, "-c", "import sidelink"])[1] for _ in range(5))


def write_job(folder, overrides):
    """The scenario for Sidelink, and the same shards as files for Flower."""
    scenario = sidelink.load("cai2019", {"d2d.policy": "off", "runtime.clock": "virtual"} | overrides)
    split = set_up(scenario).split
    folder.mkdir()
    (folder / "scenario.toml").write_text(scenario_file.dumps(scenario))
    for name, part in [("test", split.test), *((f"shard-{n}", shard) for n, shard in enumerate(split.shards))]:
        np.savez(folder / f"{name}.npz", x=part.x, y=part.labels)
    return split


def ours(folder, every_s=None):
    with tempfile.TemporaryDirectory() as out:
        _, _, memory = watch([*SIDELINK, "run", folder / "scenario.toml", "--out", out, "--no-report"], every_s)
        run = sidelink.read_run(out)
        ends = [row["wall_s"] for row in run.rounds]
        return np.median(np.diff(ends[1:])), ends[0] + INTERPRETER_S, max(memory, default=0), run.weights


def flowers(folder, every_s=None, flags=()):
    training = sidelink.load(folder / "scenario.toml").training
    script = Path(__file__).with_name("stock_flower.py")
    began, _, memory = watch([sys.executable, script, folder, training.rounds, training.local_steps, *flags], every_s)
    result = np.load(folder / "result.npz")
    return (
        np.median(np.diff(result["starts"][1:])),
        result["starts"][0] - began,
        max(memory, default=0),
        result["weights"],
    )


def flowers_with_our_gradient(folder, every_s=None):
    return flowers(folder, every_s, ["--our-gradient"])


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--rounds", type=int, default=200)
    options = parser.parse_args()
    figures = defaultdict(list)
    with tempfile.TemporaryDirectory() as scratch:
        full, tiny, tiny_data = Path(scratch, "full"), Path(scratch, "tiny"), Path(scratch, "tiny.npz")
        split = write_job(full, {"training.rounds": options.rounds})
        train, test = split.test[: 9 * TINY_SAMPLES], split.test[-TINY_SAMPLES:]
        np.savez(tiny_data, x_train=train.x, y_train=train.labels, x_test=test.x, y_test=test.labels)
        few = {"data.source": str(tiny_data), "data.partition": "iid", "devices.*.samples": TINY_SAMPLES}
        write_job(tiny, few | {"training.rounds": 2 * options.rounds, "training.local_steps": 1})
        for runner in (ours, flowers):  # warms the bytecode and the page cache
            figures["memory", runner].append(runner(full, every_s=0.5)[2] / 2**20)
        for _ in range(options.repeats):
            weights = []
            for runner in (ours, flowers, flowers_with_our_gradient):
                round_s, first_s, _, final = runner(full)
                figures["training", runner].append(1000 * round_s)
                figures["start", runner].append(first_s)
                weights.append(final)
            np.testing.assert_allclose(weights[0], weights[1], atol=1e-5, rtol=0)
            for runner in (ours, flowers):
                figures["empty", runner].append(1000 * runner(tiny)[0])
                figures["memory", runner].append(runner(full, every_s=0.5)[2] / 2**20)
    show(figures)


def show(figures):
    median = {key: statistics.median(values) for key, values in figures.items()}
    print(f"{'':<40}{'Flower':>10}{'Sidelink':>10}{'ratio':>8}{'target':>8}")
    for key, label, target in [
        ("empty", "a round with next to no training (ms)", "-"),
        ("training", "a training round (ms)", 2),
        ("start", "command to first round (s)", 3),
        ("memory", "peak memory of all processes (MiB)", 2),
    ]:
        theirs, mine = median[key, flowers], median[key, ours]
        print(f"{label:<40}{theirs:>10.4g}{mine:>10.4g}{theirs / mine:>8.2f}{target:>8}")
    stock, between, mine = (median["training", runner] for runner in (flowers, flowers_with_our_gradient, ours))
    print(
        f"\nFlower with Sidelink's gradient code takes {between:.4g} ms a training round: of the {stock - mine:.3g} ms "
        f"saved, {stock - between:.3g} are the gradient code and {between - mine:.3g} the harness.\n"
        "The final weights agree within 1e-5."
    )


if __name__ == "__main__":
    main()
