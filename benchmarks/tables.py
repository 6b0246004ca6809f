"""How long tables take to load, as CPU time in a new process, imports included.

    python benchmarks/tables.py [--against CHECKOUT] [--rows N] [--repeats N] [TEXT]

With --against, another checkout of Sidelink loads the same files in turn, and the last column says whether both made
the same samples. TEXT picks the cases whose name holds it. Each figure is the least of the repeats.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

LOAD = """
import hashlib, importlib, importlib.util, sys, time
from pathlib import Path
import sidelink_shared
package = "sidelink_shared" + (".config" if importlib.util.find_spec("sidelink_shared.config") else "")
fleet, scenario_file = (importlib.import_module(f"{package}.{name}") for name in ("fleet", "scenario_file"))
from sidelink_shared.data.split import load_split
tree = {"data": {"source": sys.argv[1]}, "devices": [{"clock_hz": 1e9, "count": 10}]}
scenario = scenario_file.build(tree, {}, Path.cwd(), "benchmark")
split = load_split(scenario, fleet.devices(scenario))
took_s, digest = time.process_time(), hashlib.sha256(split.hash.encode())
for part in (*split.shards, split.test):
    digest.update(part.x.tobytes() + part.labels.tobytes() + part.rows.tobytes())
print(took_s, digest.hexdigest())
"""


def numbers(rows, columns=10):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(50, 20, (rows, columns))).add_prefix("c")
    return frame.assign(label=rng.choice(["sitting", "walking", "running"], rows))


def mixed(rows):
    rng = np.random.default_rng(1)
    frame = numbers(rows, 6).round(2)
    return frame.assign(c0=frame.c0.mask(rng.random(rows) < 0.1), job=rng.choice(["cook", "pilot", "?"], rows))


def pixels(rows):
    return pd.DataFrame(np.random.default_rng(0).integers(0, 256, (rows // 100, 784))).assign(label=lambda f: f[0] % 10)


CASES = {
    "10 numbers a row": lambda rows, path: numbers(rows).round(4).to_csv(path, index=False),
    "10 numbers of 17 digits": lambda rows, path: numbers(rows).to_csv(path, index=False),
    "2 numbers and an id": lambda rows, path: numbers(rows, 2).round(2).to_csv(path, index_label="id"),
    "decimal commas": lambda rows, path: numbers(rows).round(2).to_csv(path, index=False, sep=";", decimal=","),
    "784 pixels, a hundredth of the rows": lambda rows, path: pixels(rows).to_csv(path, index=False),
    "a unique name a row, in a column id": lambda rows, path: (
        numbers(rows, 4).round(2).rename(index="row {}".format).to_csv(path, index_label="id")
    ),
    "text and gaps": lambda rows, path: mixed(rows).to_csv(path, index=False),
}


def load(checkout, path):
    """The seconds and a digest of the samples, or None if this checkout refuses the file."""
    environment = os.environ | {"PYTHONPATH": str(checkout / "shared"), "OPENBLAS_NUM_THREADS": "1"}
    done = subprocess.run([sys.executable, "-c", LOAD, path], env=environment, capture_output=True, text=True)
    if done.returncode and "InputError" not in done.stderr:
        sys.exit(done.stderr)
    return None if done.returncode else (float(done.stdout.split()[0]), done.stdout.split()[1])


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("text", nargs="?", default="")
    parser.add_argument("--against", type=Path)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    checkouts = [Path(__file__).absolute().parent.parent, *filter(None, [options.against])]
    print(f"| {options.rows:,} rows | this checkout |" + " the other | same samples |" * (len(checkouts) - 1))
    print("|---" * (2 * len(checkouts)) + "|")
    with tempfile.TemporaryDirectory() as scratch:
        for name in (name for name in CASES if options.text in name):
            CASES[name](options.rows, path := Path(scratch, "table.csv"))
            turns = [[load(checkout, path) for checkout in checkouts] for _ in range(options.repeats)]
            best = [min(each) if all(each) else None for each in zip(*turns, strict=True)]
            cells = [f"{result[0]:.2f} s" if result else "refused" for result in best]
            if options.against:
                cells.append("" if not all(best) else "yes" if best[0][1] == best[1][1] else "no")
            print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
