"""Tune the methods of `sidelink reproduce race`, all by one search, on seeds that the race does not use.

    python benchmarks/tune_race.py OUT.toml [--only TEXT] [--fashion DIR]

The search is coordinate descent on the geometric mean of the time to the target. A knob is one or more ladders of
settings. It tries the rungs next to its own and the marked rung of every other ladder, and moves while that gains 2%.
A single rival turns the rate, the passes and its own knob. The best rival and Sidelink turn every knob, from each of
the same starts that mostly reaches the target, and Sidelink alone may move samples. In another world, each starts from
whichever side's settings on `phones` serve it better, and turns the rate, the passes and how many devices are at work.
With half the samples private, Sidelink turns every knob, and meets the rival of `phones`.
Results are added to OUT.toml, in the form of race.toml. It takes hours.
"""

import argparse
import json
import math
import os
import statistics
import tempfile
import tomllib
from pathlib import Path

os.environ["OMP_NUM_THREADS"] = "1"  # start one of these for each core, with different --only
import tomli_w

import sidelink
from sidelink.reproduce.race_design import BEST, OURS, PLAIN, WORLDS, overrides_of

SEEDS = (1_000_000, 1_000_001, 1_000_002)
GAIN, HOPELESS, ABANDONED = 0.98, 1.35, 1.7  # against the best so far: to replace it, to drop a setting, to stop a run
MISS_S = 1e4
RATE, PASSES = "training.learning_rate", "training.local_steps"


def ladder(key, values, marked, **fixed):
    fixed = {name.replace("__", "."): value for name, value in fixed.items()}
    return [fixed | {key: value} for value in values], values.index(marked)


NONE = ([{}], 0)
LADDERS = {
    "rate": ladder(RATE, [0.02, 0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.7, 1.0, 1.5], 0.4),
    "passes": ladder(PASSES, [1, 2, 3, 5, 8, 12], 3),
    "FedAvgM": ladder(
        "strategy.options.server_momentum", [0.15, 0.3, 0.5, 0.6, 0.7, 0.8, 0.9], 0.7, strategy__name="FedAvgM"
    ),
    "FedAdam": ladder("strategy.options.eta", [0.003, 0.01, 0.02, 0.03, 0.06, 0.1], 0.02, strategy__name="FedAdam"),
    "FedProx": ladder("strategy.options.proximal_mu", [0.001, 0.01, 0.1, 1.0], 0.01, strategy__name="FedProx"),
    "Over-selection": ladder("selection.extra", [0.1, 0.3, 0.6, 1.0, 2.0, 4.0, 9.0], 1.0),
    "FedBuff": ladder("selection.concurrency", [10, 15, 20, 30, 45, 60, 80, 100], 60, training__rounds=450),
    "Deadline": ladder("training.deadline_s", [0.3, 0.45, 0.6, 0.8, 1.1, 1.5, 2.0, 3.0], 1.5),
    "Partial work": ladder(
        "training.deadline_s", [0.3, 0.45, 0.6, 0.8, 1.1, 1.5, 2.0, 3.0], 1.1, training__partial_work=True
    ),
    "Oort": ([{"selection.policy": "oort"}], 0),
    "FedNova": ([{"training.algorithm": "fednova"}], 0),
    "SCAFFOLD": ([{"training.algorithm": "scaffold"}], 0),
    "Quantising": ladder("compression.bits", [1, 2, 3, 4, 6, 8], 4, compression__method="quantise"),
    "Top-k": ladder("compression.share", [0.003, 0.01, 0.03, 0.1, 0.25], 0.1, compression__method="top-k"),
    "momentum": ladder("training.momentum", [0.3, 0.5, 0.7, 0.9], 0.5),
    "decay": ladder("training.learning_rate_decay", [0.9, 0.95, 0.98, 0.99], 0.98),
    "FedAvg": NONE,
    "none": NONE,
}
KNOBS = [
    ["passes"],
    ["rate"],
    ["Over-selection", "none", "FedBuff"],
    ["none", "Oort"],
    ["Quantising", "Top-k", "none"],
    ["FedAvgM", "FedAdam", "none"],
    ["none", "FedNova", "SCAFFOLD"],
    ["none", "Partial work", "Deadline"],
    ["none", "momentum"],
    ["none", "decay"],
]
STARTS = [
    {PASSES: 2, RATE: 0.3, "selection.extra": 1.0} | LADDERS["Quantising"][0][3] | LADDERS["FedAvgM"][0][4],
    {PASSES: 5, RATE: 0.4} | LADDERS["FedBuff"][0][5] | LADDERS["Quantising"][0][3],
    {PASSES: 3, RATE: 0.4, "selection.extra": 4.0, "training.momentum": 0.5, "training.learning_rate_decay": 0.98}
    | LADDERS["Quantising"][0][2],
]
SINGLES = [name for name in LADDERS if name[0].isupper()]


class TooSlow(Exception):
    pass


class Limit(sidelink.Watcher):
    def __init__(self, limit_s):
        self.left_s = limit_s

    def round_ended(self, row):
        self.left_s -= row["modelled_s"]
        if self.left_s < 0:
            raise TooSlow


def time_s(settings, seed, limit_s):
    """A miss counts as very slow, and the slower the further its last rounds are from the target."""
    overrides = settings | {"seed": seed, "runtime.transport": "memory", "runtime.clock": "virtual"}
    with tempfile.TemporaryDirectory() as scratch:
        try:
            run = sidelink.run(
                "phones", overrides=overrides, out=f"{scratch}/run", report=False, watcher=Limit(limit_s)
            )
        except TooSlow, sidelink.RunError:
            return math.inf
        if run.summary["reached_target"]:
            return run.summary["modelled_s"]
        accuracy = statistics.fmean(row["accuracy"] for row in run.rounds[-10:])
        return MISS_S * (1 + 20 * (run.scenario.training.target_accuracy - accuracy))


def settings_of(position):
    return {key: value for name, rung in position for key, value in LADDERS[name][0][rung].items()}


def search(base, knobs, position, may_drop=False):
    tried = {}

    def times_s(candidate, best):
        if (key := json.dumps(settings_of(candidate), sort_keys=True)) not in tried:
            tried[key] = found = []
            for n, seed in enumerate(SEEDS):
                found.append(time_s(base | settings_of(candidate), seed, ABANDONED * best[n]))
                if statistics.geometric_mean(found) > HOPELESS ** (1 / len(found)) * statistics.geometric_mean(
                    best[: n + 1]
                ):
                    found.append(math.inf)
                    break
            print(f"  {[round(each, 1) for each in found]} {key}", flush=True)
        return tried[key]

    best, moved = times_s(position, [math.inf] * len(SEEDS)), True
    if may_drop and statistics.median(best) >= MISS_S:
        return math.inf, {}
    while moved:
        moved = False
        for number, knob in enumerate(knobs):
            while True:
                name, rung = position[number]
                moves = [(name, near) for near in (rung + 1, rung - 1) if 0 <= near < len(LADDERS[name][0])]
                for move in moves + [(other, LADDERS[other][1]) for other in knob if other != name]:
                    found = times_s(candidate := [*position[:number], move, *position[number + 1 :]], best)
                    if statistics.geometric_mean(found) < GAIN * statistics.geometric_mean(best):
                        position, best, moved = candidate, found, True
                        break
                else:
                    break
    return statistics.geometric_mean(best), settings_of(position)


def start(knobs, stored):
    """The marked rungs, or those of some settings."""
    position = [(knob[0], LADDERS[knob[0]][1]) for knob in knobs]
    for number, knob in enumerate(knobs if stored else ()):
        rungs = [
            (name, n) for name in knob for n, rung in enumerate(LADDERS[name][0]) if rung.items() <= stored.items()
        ]
        position[number] = max(rungs, key=lambda found: len(LADDERS[found[0]][0][found[1]]))
    return position


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("out", type=Path)
    parser.add_argument("--only", action="append", help='tune those whose "world/method" starts so; may be repeated')
    parser.add_argument("--fashion", type=Path, help="the folder of FashionMNIST's files")
    options = parser.parse_args()

    def stored():
        return tomllib.loads(options.out.read_text()) if options.out.exists() else {}

    jobs = [(world, name) for world, design in WORLDS.items() for name in (BEST, OURS) if name in design.tuned]
    for world, name in [*jobs, *(("phones", name) for name in (*SINGLES, "Centralised"))]:
        wanted = not options.only or any(f"{world}/{name}".startswith(text) for text in options.only)
        if not wanted or name in stored().get(world, {}):
            continue
        print(f"{world}/{name}", flush=True)
        fixed = {OURS: {"d2d.policy": "mix"}, "Centralised": {"training.centralised": True}}.get(name, {})
        knobs = KNOBS if name in (BEST, OURS) else [["rate"]] if fixed else [["rate"], ["passes"], [name]]
        base = overrides_of(world, options.fashion) | PLAIN | fixed
        if world == "phones":
            positions = [start(knobs, settings) for settings in (STARTS if knobs is KNOBS else [None])]
        else:
            own, other = (start(knobs, stored()["phones"][side]) for side in (name, {BEST: OURS, OURS: BEST}[name]))
            own_s = time_s(base | settings_of(own), SEEDS[0], math.inf)
            positions = [other if time_s(base | settings_of(other), SEEDS[0], min(own_s, 60)) < own_s else own]
            knobs = [[own] for own, _ in positions[0][:3]] if BEST in WORLDS[world].tuned else knobs
        results = [search(base, knobs, position, len(positions) > 1) for position in positions]
        best_s, found = min(results, key=lambda result: result[0])
        everything = stored()
        everything.setdefault(world, {})[name] = fixed | found
        options.out.write_text(tomli_w.dumps(everything))
        print(f"{world}/{name}: {best_s:.3g} s with {found}", flush=True)


if __name__ == "__main__":
    main()
