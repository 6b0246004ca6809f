"""Whether `balance` is ever slower than moving nothing, in worlds that are sampled, noisy or slow.

    python benchmarks/never_slower.py [--scenarios 200] [--first 0] [--seeds 10] [--workers 2]

Each scenario is drawn, and run for real in memory on tiny data, with D2D on and off, so replanning is included. The
figure is the ratio of the two mean modelled times over the seeds. It exits with 1 if any is above 1.02.
"""

import argparse
import multiprocessing
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

import sidelink

MOST_RATIO = 1.02


def drawn(number: int, folder: Path) -> dict:
    """A scenario, whose data and traces are written to `folder`."""
    rng = np.random.default_rng([number, 7])

    def pick(*options):
        return options[rng.integers(len(options))]

    def spread(low, high):
        return float(np.exp(rng.uniform(np.log(low), np.log(high))))

    groups, link_bps = [], spread(1e4, 1e8)
    for name in "abc"[: pick(2, 3)]:
        group = {"name": name, "count": pick(1, 2, 4, 7), "samples": pick(20, 50, 100), "clock_hz": spread(1e8, 3e9)}
        group |= {"d2d_bps": link_bps * spread(0.3, 3), "private_fraction": pick(0, 0, 0, 0.02, 0.5)}
        if rng.random() < 0.25:
            rates = spread(3e5, 3e7) * rng.lognormal(0, pick(0.3, 1.0), 120).repeat(pick(1, 5))
            (folder / f"{name}.csv").write_text("uplink_bps\n" + "\n".join(f"{rate:.0f}" for rate in rates))
            group["uplink_trace"] = str(folder / f"{name}.csv")
        elif rng.random() < 0.5:
            group |= {"uplink_bps": spread(1e5, 3e7), "downlink_bps": spread(1e6, 1e8)}
        groups.append(group)
    count = sum(group["count"] for group in groups)
    cohort = max(1, round(count * pick(0.1, 0.3, 0.6, 1, 1)))
    closing = pick({}, {}, {}, {"extra": 0.3}, {"concurrency": min(count, 2 * cohort)}) if cohort < count else {}
    np.savez(folder / "data.npz", x=rng.normal(size=(3000, 4)).astype(np.float32), y=rng.integers(2, size=3000))
    return {
        "data": {"source": str(folder / "data.npz"), "partition": "iid", "bits_per_sample": 6272},
        "model": {"kind": "softmax", "flops_per_sample": spread(1e5, 3e7), "bits": spread(1e4, 1e6)},
        "training": {"rounds": pick(5, 10, 20, 40), "local_steps": pick(1, 3)},
        "selection": {"devices": cohort} | closing,
        "radio": {"downlink": pick("broadcast", "unicast")},
        "d2d": {"policy": "balance", "shared_radio": pick(False, True)},
        "world": {
            "cpu_jitter": pick(0, 0.1, 0.3, 0.5),
            "dropout": pick(0, 0, 0.1, 0.3),
            "fading": pick("none", "none", "rayleigh"),
            "latency_s": pick(0, 0.02),
        },
        "runtime": {"clock": "virtual", "transport": "memory"},
        "devices": groups,
    }


def compare(number: int, seeds: int) -> tuple[float, int]:
    """The time with `balance` over the time without, and how often it planned again."""
    with tempfile.TemporaryDirectory() as name:
        scenario, on_s, off_s, replans = drawn(number, folder := Path(name)), 0.0, 0.0, 0
        for seed in range(seeds):
            on = sidelink.run(scenario, overrides={"seed": seed}, out=folder / f"on-{seed}", report=False).summary
            settings = {"seed": seed, "d2d.policy": "off"}
            off = sidelink.run(scenario, overrides=settings, out=folder / f"off-{seed}", report=False).summary
            on_s, off_s = on_s + on["modelled_s"], off_s + off["modelled_s"]
            replans += on["event_counts"].get("replanned", 0)
    return on_s / off_s, replans


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for option, default in {"scenarios": 200, "first": 0, "seeds": 10, "workers": 2}.items():
        parser.add_argument(f"--{option}", type=int, default=default)
    arguments, ratios = parser.parse_args(), []
    numbers = range(arguments.first, arguments.first + arguments.scenarios)
    with multiprocessing.get_context("spawn").Pool(arguments.workers) as pool:
        results = pool.imap(partial(compare, seeds=arguments.seeds), numbers)
        for number, (ratio, replans) in zip(numbers, results, strict=True):
            print(f"scenario {number:3}: {ratio:.3f} of the time with D2D off, {replans} new plans", flush=True)
            ratios.append(ratio)
    quicker, slower = sum(ratio < 1 / MOST_RATIO for ratio in ratios), sum(ratio > MOST_RATIO for ratio in ratios)
    print(f"{quicker} quicker and {slower} slower by over 2%; median {np.median(ratios):.3f}, worst {max(ratios):.3f}")
    sys.exit(bool(slower))
