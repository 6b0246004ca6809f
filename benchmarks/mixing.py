"""How much sooner `mix` reaches the accuracy that `balance` has after 40 rounds of `cai2019`, in modelled time.

    python benchmarks/mixing.py [--only STUDY] [--seeds 40]

It uses the product's planner, its choice of samples and its model, in one process. Each policy's best learning rate,
and the ways of choosing samples that `choices` compares, are tried on other seeds than those reported.
"""

import argparse
from collections.abc import Iterator
from functools import cache

import numpy as np

from sidelink.scenarios import load
from sidelink.setup import set_up
from sidelink_server.planning.plan import PlanningProblem
from sidelink_server.planning.planner import make_plan
from sidelink_shared import seeds
from sidelink_shared.data import lending
from sidelink_shared.data.samples import Samples
from sidelink_shared.learning.models import build_model, prepare

RATES = (0.03, 0.05, 0.065, 0.08, 0.1)
TUNING_SEEDS = range(1000, 1005)
MOST_ROUNDS = 60  # a policy that is short of the target after these counts as a gain of 0
POLICIES = {
    "balance": {},
    "mix": {"d2d.policy": "mix"},
    "joint": {"d2d.policy": "mix", "edge.policy": "learned", "edge.energy_weight": 0.0},
}


class Trial:
    """One seed's data, and the plans and shards that policies make of it."""

    def __init__(self, partition: str, seed: int) -> None:
        self.setup = set_up(load("cai2019", {"seed": seed, "data.partition": partition}))
        self.scenario = self.setup.job.scenario
        self.model = build_model(self.scenario, self.setup.job.shape)
        self.test = prepare(self.model, self.scenario, self.setup.split.test)
        self.planned, self.batches, self.target = cache(self._planned), cache(self._batches), cache(self._target)

    def close(self) -> None:
        self.batches.cache_clear()

    def _planned(self, policy):
        job = self.setup.job.model_copy(update={"scenario": load(self.scenario, POLICIES[policy])})
        problem = PlanningProblem(job, self.setup.profiles())
        return problem, make_plan(problem)

    def _batches(self, policy, choose):
        """Each device's samples after the loans. With no way to `choose`, all samples pool in one place."""
        problem, plan = self.planned(policy)
        own = dict(zip(problem.positions, self.setup.split.shards, strict=True))
        free = {name: np.ones(len(shard), bool) for name, shard in own.items()}
        borrowed = {name: [] for name in own}
        rng = seeds.stream(self.scenario.seed, "lending")
        for move in plan.moves if choose else ():
            chosen = choose(own[move.sender], free[move.sender], move.samples, move.by_label, rng)
            free[move.sender][chosen] = False
            borrowed[move.receiver].append(own[move.sender][chosen])
        shards = [Samples.join([own[name][free[name]], *borrowed[name]]) for name in own]
        shards = shards if choose else [Samples.join(shards)]
        return [(len(shard), prepare(self.model, self.scenario, shard)) for shard in shards]

    def accuracies(self, policy, rate, choose=lending.choose) -> Iterator[float]:
        """FedAvg, round by round, until it diverges."""
        batches, weights = self.batches(policy, choose), self.model.initial_weights(np.random.default_rng(0))
        while np.isfinite(weights).all():
            trained = [self._train(weights, count, batch, rate) for count, batch in batches]
            weights = np.average(trained, axis=0, weights=[count for count, _ in batches]).astype(np.float32)
            yield self.model.score(weights, self.test)[1] / len(self.setup.split.test)

    def _train(self, weights, count, batch, rate):
        for _ in range(self.scenario.training.local_steps):
            weights = self.model.step(weights, self.model.gradient(weights, batch)[0] / count, rate)
        return weights

    def _target(self, rate) -> float:
        rounds = self.scenario.training.rounds
        reached = [accuracy for _, accuracy in zip(range(rounds), self.accuracies("balance", rate), strict=False)]
        return reached[-1] if len(reached) == rounds else 0.0

    def gain(self, policy, rate, balance_rate, choose=lending.choose) -> float:
        """The time of `balance`'s whole run, over the time at which this policy first matches its last accuracy."""
        target = self.target(balance_rate)
        for rounds, accuracy in zip(range(1, MOST_ROUNDS + 1), self.accuracies(policy, rate, choose), strict=False):
            if accuracy >= target:
                return self.planned("balance")[1].modelled_s / self._elapsed_s(policy, rounds)
        return 0.0

    def _elapsed_s(self, policy, rounds) -> float:
        """The transfer, the first round, which holds any upload to the edge, and steady rounds after it."""
        problem, plan = self.planned(policy)
        steady_s = max(plan.round_s.values())
        return plan.modelled_s + (rounds - problem.rounds) * steady_s


def trials(partition: str, seed_list) -> Iterator[Trial]:
    for seed in seed_list:
        trial = Trial(partition, seed)
        yield trial
        trial.close()


def show(name: str, gains) -> None:
    low, median, high = np.quantile(gains, [0, 0.5, 1])
    print(f"  {name:<44} median {median:.2f}, range {low:.2f} to {high:.2f}", flush=True)


def compare(partition: str, seed_count: int, policies: list[str], rate: float, balance_rate: float) -> None:
    gains, targets, plans = [], [], []
    for trial in trials(partition, range(seed_count)):
        gains.append([trial.gain(policy, rate, balance_rate) for policy in policies])
        targets.append(trial.target(balance_rate))
        made = [trial.planned(policy)[1] for policy in ("balance", *policies)]
        plans.append([(plan.samples_moved / sum(plan.held.values()), plan.transfer_s) for plan in made])
    print(f"{partition}, {seed_count} seeds: balance at {balance_rate} ends at {np.median(targets):.3f} (median)")
    for policy, column in zip(policies, np.transpose(gains), strict=True):
        show(f"{policy} at {rate}, times sooner", column)
    for policy, (moved, transfer_s) in zip(("balance", *policies), np.median(plans, axis=0), strict=True):
        print(f"  {policy} moves {moved:.0%} of the samples in {transfer_s:.2f} s", flush=True)


def best_rates() -> tuple[float, float]:
    """The rate at which `mix` gets there soonest, and the one at which `balance` ends most accurate."""
    targets = np.median([[trial.target(rate) for rate in RATES] for trial in trials("labels", TUNING_SEEDS)], axis=0)
    balance_rate = RATES[targets.argmax()]
    gains = [[trial.gain("mix", rate, balance_rate) for rate in RATES] for trial in trials("labels", TUNING_SEEDS)]
    print(
        f"rates {RATES}: balance ends at {targets.round(3)}, mix gains {np.median(gains, axis=0).round(2)}", flush=True
    )
    return RATES[np.median(gains, axis=0).argmax()], balance_rate


def by_ink(pick):
    """A way to choose within each label, from its free samples in the order of their pixel sums."""

    def choose(own, free, samples, by_label, rng):
        order = np.argsort(own.x.reshape(len(own), -1).sum(axis=1))
        pools = [(order[(free & (own.labels == label))[order]], count) for label, count in enumerate(by_label)]
        return np.concatenate([pick(pool, count, rng) for pool, count in pools if count])

    return choose


def choices() -> None:
    ways = {
        "at random (the product)": lending.choose,
        "evenly over ink": by_ink(
            lambda pool, n, rng: pool[((np.arange(n) + rng.random()) * len(pool) / n).astype(int)]
        ),
        "faintest first": by_ink(lambda pool, n, rng: pool[:n]),
        "boldest first": by_ink(lambda pool, n, rng: pool[-n:]),
        "all samples in one place": None,
    }
    tried = trials("labels", range(1000, 1016))
    gains = [[trial.gain("mix", 0.05, 0.05, choose) for choose in ways.values()] for trial in tried]
    print(f"choosing samples within a label, at 0.05, {len(gains)} tuning seeds")
    for name, column in zip(ways, np.transpose(gains), strict=True):
        show(name, column)


STUDIES = {
    "headline": lambda seed_count: compare("labels", seed_count, ["mix", "joint"], 0.05, 0.05),
    "slow": lambda seed_count: compare("labels", seed_count, ["mix"], 0.01, 0.01),
    "best": lambda seed_count: compare("labels", seed_count, ["mix"], *best_rates()),
    "dirichlet": lambda seed_count: compare("dirichlet", seed_count, ["mix"], 0.05, 0.05),
    "choices": lambda seed_count: choices(),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", choices=list(STUDIES))
    parser.add_argument("--seeds", type=int, default=40)
    arguments = parser.parse_args()
    np.seterr(all="ignore")  # the highest rates diverge
    for study in [arguments.only] if arguments.only else STUDIES:
        STUDIES[study](arguments.seeds)
