"""Every placement rule against the exact optimum, by cost: so many nearly tie that label accuracy says little."""

import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from sidelink.offloader import MAX_SEED, TEST_TASKS, Progress, check_range, runs, silent
from sidelink.offloader.tasks import meng_tasks
from sidelink_shared import seeds
from sidelink_shared.config.scenario import Scenario
from sidelink_shared.errors import InputError
from sidelink_shared.offload import network, rules
from sidelink_shared.offload.policies import load_policy
from sidelink_shared.offload.q_learning import q_learning
from sidelink_shared.offload.task import Placement, Policy, Task, concatenate

MAX_TASKS = 1_000_000
TASKS_AT_ONCE = 256
TIMED_TASKS = 200


@dataclass(frozen=True)
class Score:
    """One policy on the paper's tasks. Shares are fractions: 0.01 is 1%."""

    delay_s: float
    energy_j: float
    cost: float
    above_exact: float
    saved: float  # against all-local
    decision_s: float  # CPU time, one task at a time


@dataclass(frozen=True)
class Excess:
    """How much more than the optimum a policy's decisions cost, as fractions."""

    mean: float
    worst: float


@dataclass(frozen=True)
class RunScore:
    scenario: str
    energy_weight: float
    keep_blocks: bool
    decisions: int
    above_exact: dict[str, Excess]  # by policy, on the decisions that `learned` meets
    run_above_exact: float  # all that `learned`'s run is charged, against `exact`'s own run


@dataclass(frozen=True)
class Overall:
    """One policy's excess over all the scenarios, which count equally."""

    mean: float
    worst_scenario: float
    worst_decision: float


@dataclass(frozen=True)
class Evaluation:
    network_hash: str
    seed: int
    tasks: int
    meng: dict[str, Score]
    runs_above_exact: dict[str, Overall]
    runs: list[RunScore]


def evaluate(
    network_file: Path | None = None,
    scenario: Scenario | None = None,
    seed: int = 0,
    tasks: int = TEST_TASKS,
    progress: Progress = silent,
) -> Evaluation:
    """Score the policies on unseen tasks from Meng's distribution, and on the decisions of runs.

    The runs are variants of cai2019, or else `scenario`, whose own network and `module:function` policy are scored.
    """
    check_range("seed", seed, 0, MAX_SEED)
    check_range("tasks", tasks, 1, MAX_TASKS)
    own_network = scenario.edge.network if scenario else None
    model = network.load(network_file, "network") if network_file else network.load(own_network)
    policies = built_in_policies(model)
    if scenario and ":" in scenario.edge.policy:
        policies[scenario.edge.policy] = _one_by_one(load_policy(scenario))
    cases = [runs.case_of("scenario", scenario)] if scenario else list(runs.built_in_cases())
    run_scores = []
    for done, case in enumerate(cases, 1):
        run_scores.append(score_run(case, policies, seed))
        progress("Runs", done, len(cases))
    overall = {name: _overall([run.above_exact[name] for run in run_scores]) for name in policies}
    return Evaluation(model.sha256, seed, tasks, score_meng(policies, tasks, seed, progress), overall, run_scores)


def built_in_policies(model: network.Network) -> dict[str, Policy]:
    return {
        "local": rules.local,
        "random": rules.random,
        "all": rules.everything,
        "greedy": rules.greedy,
        "q-learning": q_learning,
        "single-pass": model.single_pass,
        "learned": model.learned,
        "exact": rules.exact,
    }


def unseen_tasks(count: int, seed: int) -> Task:
    """Tasks from Meng's distribution, on a stream that no training uses, whatever its seed."""
    return meng_tasks(count, seeds.stream(seed, "test tasks"))


def decide(policy: Policy, tasks: Task, seed: int) -> Placement:
    """Placements for a list of tasks, a few at a time so that memory stays small."""
    rng = seeds.stream(seed, "decisions")
    starts = range(0, len(tasks.local_s), TASKS_AT_ONCE)
    return np.concatenate([policy(tasks.select(slice(start, start + TASKS_AT_ONCE)), rng) for start in starts])


def score_meng(policies: Mapping[str, Policy], count: int, seed: int, progress: Progress = silent) -> dict[str, Score]:
    tasks = unseen_tasks(count, seed)
    local, best = (float(tasks.cost(decide(rule, tasks, seed)).sum()) for rule in (rules.local, rules.exact))
    scores = {}
    for done, (name, policy) in enumerate(policies.items(), 1):
        placements = decide(policy, tasks, seed)
        delay_s, energy_j = (float(each.sum()) for each in tasks.delay_and_energy(placements))
        cost = float(tasks.cost(placements).sum())
        scores[name] = Score(delay_s, energy_j, cost, cost / best - 1, 1 - cost / local, _time(policy, tasks, seed))
        progress("Meng's tasks", done, len(policies))
    return scores


def score_run(case: runs.Case, policies: Mapping[str, Policy], seed: int) -> RunScore:
    asked, charged = runs.play(case, policies["learned"])
    if not asked:
        raise InputError("devices: none has samples that may reach the edge, so there is no decision to score")
    tasks = concatenate(asked)
    best = tasks.cost(decide(rules.exact, tasks, seed))
    excess = {name: tasks.cost(decide(policy, tasks, seed)) / best - 1 for name, policy in policies.items()}
    return RunScore(
        scenario=case.name,
        energy_weight=case.job.scenario.edge.energy_weight,
        keep_blocks=case.job.scenario.edge.keep_blocks,
        decisions=len(asked),
        above_exact={name: Excess(float(each.mean()), float(each.max())) for name, each in excess.items()},
        run_above_exact=charged / runs.play(case, rules.exact)[1] - 1,
    )


def _overall(scenarios: list[Excess]) -> Overall:
    means = [excess.mean for excess in scenarios]
    return Overall(sum(means) / len(means), max(means), max(excess.worst for excess in scenarios))


def _time(policy: Policy, tasks: Task, seed: int) -> float:
    singles = [tasks.select(row) for row in range(min(len(tasks.local_s), TIMED_TASKS))]
    rng = seeds.stream(seed, "decisions")
    start_s = time.process_time()
    for task in singles:
        policy(task, rng)
    return (time.process_time() - start_s) / len(singles)


def _one_by_one(policy: Policy) -> Policy:
    """A user's policy takes single tasks only."""

    def many(tasks: Task, rng: np.random.Generator) -> Placement:
        if tasks.local_s.ndim == 1:
            return policy(tasks, rng)
        return np.array([policy(tasks.select(row), rng) for row in range(len(tasks.local_s))])

    return many
