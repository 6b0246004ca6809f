"""The cost of a placement, and the policies that choose one."""

import itertools
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from sidelink import scenarios
from sidelink.offloader.tasks import meng_tasks, mixed_tasks
from sidelink_shared.errors import InputError
from sidelink_shared.offload import q_learning, rules
from sidelink_shared.offload.policies import load_policy, network_hash
from sidelink_shared.offload.task import PLACEMENTS, Task

SEEKING = ["learned", "q-learning", "exact"]
EXAMPLES = Path(__file__).parents[1] / "examples"


def rng(seed=0):
    return np.random.default_rng(seed)


def policy(name, folder=EXAMPLES):
    return load_policy(scenarios.load("cai2019", {"edge.policy": name, "python_path": [str(folder)]}))


def singles(tasks):
    return [tasks.select(row) for row in range(len(tasks.local_s))]


def plain_cost(task, placement):
    moved = [j for j in range(9) if placement[j]]
    local = sum(task.local_s[j] for j in range(9) if j not in moved)
    send = task.call_send_s + sum(task.send_s[j] for j in moved) if moved else 0
    remote = send + task.call_wait_s + sum(task.edge_s[j] for j in moved) if moved else 0
    energy = task.cpu_power_w * (task.fixed_s + local) + task.tx_power_w * send
    return task.fixed_s + max(local, remote) + task.energy_weight * energy


def test_exact_finds_the_cheapest_placement_of_a_plain_search():
    for task in singles(replace(mixed_tasks(20, rng()), fixed_s=0.3)):
        assert task.tabulate().cost == pytest.approx([plain_cost(task, placement) for placement in PLACEMENTS])
        best = min(plain_cost(task, placement) for placement in itertools.product((0, 1), repeat=9))
        assert task.cost(rules.exact(task, rng())) == pytest.approx(best)


def test_greedy_stops_where_no_flip_helps():
    tasks = mixed_tasks(200, rng())
    placements = rules.greedy(tasks, rng())
    assert placements.any()
    for flip in np.eye(9, dtype=bool):
        assert (tasks.cost(placements ^ flip) >= tasks.cost(placements) * (1 - 1e-12)).all()


@pytest.mark.parametrize("name", [*SEEKING, "all", "random", "off", "edge_policy:largest_first"])
def test_a_policy_returns_nine_booleans_and_the_same_ones_on_any_thread(name):
    tasks = singles(mixed_tasks(20, rng()))
    alone = [policy(name)(task, rng(1)) for task in tasks]
    assert {(placement.shape, placement.dtype) for placement in alone} == {((9,), np.dtype(bool))}
    shared = policy(name)
    with ThreadPoolExecutor(4) as pool:
        np.testing.assert_array_equal(list(pool.map(lambda task: shared(task, rng(1)), tasks)), alone)


def test_the_simple_rules():
    tasks = meng_tasks(1000, rng())
    assert policy("all")(tasks, rng()).all()
    assert not policy("off")(tasks, rng()).any()
    assert policy("random")(tasks, rng()).mean() == pytest.approx(0.5, abs=0.02)


@pytest.mark.parametrize("name", SEEKING)
def test_a_task_gets_the_same_answer_alone_as_among_many(name):
    tasks = mixed_tasks(40, rng())
    alone = np.array([policy(name)(task, rng(1)) for task in singles(tasks)])
    assert tasks.cost(policy(name)(tasks, rng(1))) == pytest.approx(tasks.cost(alone))


@pytest.mark.parametrize("name", SEEKING)
def test_near_the_optimum_on_any_hardware_and_never_worse_than_local(name):
    tasks = mixed_tasks(1000, rng(2))
    cost, all_costs = tasks.cost(policy(name)(tasks, rng())), tasks.tabulate().cost
    assert (cost / all_costs.min(axis=1)).mean() < 1.002
    assert (cost <= all_costs[:, 0] * (1 + 1e-9)).all()


@pytest.mark.parametrize("name", SEEKING)
@pytest.mark.parametrize("scale", [2.0**-40, 2.0**40])
def test_the_unit_of_time_changes_no_decision(name, scale):
    tasks = mixed_tasks(50, rng())
    scaled = replace(tasks, **{key: value * scale for key, value in vars(tasks).items() if key.endswith("_s")})
    np.testing.assert_array_equal(policy(name)(scaled, rng()), policy(name)(tasks, rng()))


@pytest.mark.parametrize("name", SEEKING)
def test_extreme_tasks_raise_no_warning_and_stay_near_the_optimum(name):
    sizes = 2.0 ** np.arange(9)
    for edge, send, call, weight in itertools.product((1e-12, 1, 1e12), (0, 1e12), (0, 1e-9, 1e12), (0, 1, 1e9)):
        task = Task(sizes, sizes * send, sizes * edge, 0.0, call, call, 0.5, 2.0, weight)
        with np.errstate(divide="raise", over="raise", invalid="raise"):
            assert task.cost(policy(name)(task, rng())) <= 1.02 * task.tabulate().cost.min()
    with np.errstate(divide="raise", over="raise", invalid="raise"):
        assert not policy(name)(Task(*np.zeros((3, 9)), *np.zeros(6)), rng()).any()


@pytest.mark.parametrize("name", SEEKING)
def test_a_call_that_only_many_components_repay_is_still_made(name):
    task = Task(np.ones(9), np.zeros(9), np.full(9, 0.1), 0.0, 3.0, 0.0, 1.0, 1.0, 1.0)
    assert not rules.greedy(task, rng()).any()
    assert policy(name)(task, rng()).all()


def test_the_q_table_obeys_the_update_rule_and_gives_the_answer():
    task = meng_tasks(1, rng())
    worth = q_learning.utility(task)
    (table,) = q_learning.learn(worth, q_learning.draw(rng(1)))
    after = np.arange(512)[:, None] ^ (1 << np.arange(9))
    target = worth[0][after] - worth[0][:, None] + q_learning.DISCOUNT * np.maximum(table.max(axis=1), 0)[after]
    tried = np.abs(table) > q_learning.TIE_BREAK
    assert tried.mean() > 0.5
    assert (table[tried] <= target[tried] + 1e-15).all()  # values only rise towards their target
    np.testing.assert_array_equal(q_learning.q_learning(task, rng(1))[0], PLACEMENTS[q_learning.follow(table)])
    assert q_learning.follow(q_learning.draw(rng()).table) == 0  # a table that learnt nothing leads nowhere


def test_only_learned_has_a_network_hash():
    assert len(network_hash(scenarios.load("cai2019", {"edge.policy": "learned"}))) == 64
    assert network_hash(scenarios.load("cai2019", {"edge.policy": "exact"})) is None


def test_deciding_imports_neither_torch_nor_scipy():
    code = """
import sys, numpy as np
from sidelink_shared.offload import policies
from sidelink_shared.offload import task
from sidelink_shared.config.scenario import Scenario
scenario = Scenario(edge={"policy": "learned"}, devices=[{"clock_hz": 1e9}])
policies.load_policy(scenario)(task.Task(*np.ones((3, 9)), *np.ones(6)), np.random.default_rng(0))
print(sorted({"torch", "scipy"} & set(sys.modules)))
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"


@pytest.fixture
def own(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))

    def load(source):
        (tmp_path / "own_edge.py").write_text(source)
        return policy("own_edge:place", tmp_path)

    yield load
    sys.modules.pop("own_edge", None)


def test_a_users_policy_may_return_a_list_and_cannot_change_the_task(own):
    task = meng_tasks(1, rng()).select(0)
    place = own("def place(task, rng):\n    task.local_s[:] = 0\n    return [1, 0, 0] * 3")
    assert place(task, rng()).tolist() == [True, False, False] * 3
    assert task.local_s.all()


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("place = lambda task, rng: None", "should return 9 booleans, not None"),
        ("place = lambda task, rng: [True] * 8", "should return 9 booleans"),
        ("place = lambda task, rng: [0.5] * 9", "should return 9 booleans"),
        ("place = lambda task, rng: ['1'] * 9", "should return 9 booleans"),
        ("place = lambda task, rng: 1 / 0", "failed: ZeroDivisionError"),
        ("place = lambda task: 0", "failed: TypeError"),
        ("place = 3", "should be a function"),
        ("", "cannot load"),
    ],
)
def test_a_users_faulty_policy_is_named(own, source, message):
    with pytest.raises(InputError, match=f"edge.policy: .*{message}") as caught:
        own(source)(meng_tasks(1, rng()).select(0), rng())
    assert "own_edge:place" in str(caught.value)
