"""The network's file, training, evaluation and the reproduction of Meng's simulation."""

import csv
import hashlib
import io
import itertools
import json
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

from sidelink import scenarios
from sidelink.cli.commands import app
from sidelink.offloader import evaluation, runs, training
from sidelink.offloader.tasks import meng_tasks
from sidelink.reproduce import meng2019
from sidelink_shared import seeds
from sidelink_shared.errors import InputError
from sidelink_shared.offload import network, q_learning, rules
from sidelink_shared.offload.policies import load_policy, network_hash


def sidelink(*arguments):
    result = CliRunner().invoke(app, [str(argument) for argument in arguments], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def with_network(path):
    return scenarios.load("cai2019", {"edge.policy": "learned", "edge.network": str(path)})


def changed(**arrays):
    with np.load(network.SHIPPED) as shipped:
        buffer = io.BytesIO()
        np.savez(buffer, **{name: array for name, array in (dict(shipped) | arrays).items() if array is not None})
    return buffer.getvalue()


@pytest.fixture(scope="module")
def scores():
    return json.loads(sidelink("offloader", "evaluate", "--json"))


def test_mengs_tasks_give_the_reference_totals(scores):
    reference = {"local": 1159, "random": 710, "all": 552, "exact": 512}
    assert {name: scores["meng"][name]["cost"] for name in reference} == pytest.approx(reference, rel=0.02)


@pytest.mark.parametrize("name", ["q-learning", "learned"])
def test_within_one_percent_of_exact_on_mengs_tasks(scores, name):
    assert scores["tasks"] == 10_000
    assert 0 <= scores["meng"][name]["above_exact"] < 0.01
    assert scores["meng"][name]["saved"] == pytest.approx(0.558, abs=0.005)


def test_within_two_percent_of_exact_in_every_kind_of_run(scores):
    assert len(scores["runs"]) == 4 * len(runs.VARIANTS)
    for run in scores["runs"]:
        assert run["above_exact"]["learned"]["mean"] < 0.02, run
        assert run["run_above_exact"] < 0.02, run


def test_a_run_with_nothing_offloaded_is_charged_its_compute():
    case = runs.case_of("one", scenarios.load({"devices": [{"clock_hz": 1e9, "samples": 100}]}))
    drift = seeds.stream(0, "drift", 0).lognormal(0, runs.DRIFT_SIGMA, (10, 2))[:, 0]
    round_s = 5 * 100 * case.job.flops_per_sample / 8e9
    assert runs.play(case, rules.local)[1] == pytest.approx(round_s * (2 * 40 + 4 * (1 / drift).sum()))


def test_evaluate_scores_a_users_policy_on_their_scenario(monkeypatch):
    monkeypatch.chdir(Path(__file__).parents[1] / "examples")
    text = sidelink("offloader", "evaluate", "cai2019", "--set", "edge.policy=edge_policy:largest_first", "--tasks", 20)
    assert text.count("edge_policy:") == 2
    assert "greedy" in text


def test_a_scenario_with_no_decisions_is_refused():
    with pytest.raises(InputError, match="no decision to score"):
        evaluation.evaluate(scenario=scenarios.load("cai2019", {"devices.*.uses_edge": False}))


def test_the_order_of_the_components_does_not_matter():
    rng = np.random.default_rng(0)
    tasks, learned = meng_tasks(100, rng), network.load().learned
    order = rng.random((100, 9)).argsort(axis=1)
    expected = np.take_along_axis(learned(tasks, rng), order, axis=1)
    np.testing.assert_array_equal(learned(tasks.reordered(order), rng), expected)
    np.testing.assert_array_equal(learned(replace(tasks, fixed_s=100.0).reordered(order), rng), expected)


def test_a_users_network_is_used_and_read_once(tmp_path):
    path = tmp_path / "own.npz"
    path.write_bytes(changed(biases_3=np.where(np.arange(512) < 4, 6e4, 0).astype(np.float16)))
    rng = np.random.default_rng(0)
    assert load_policy(with_network(path))(meng_tasks(50, rng), rng).sum(axis=1).max() == 2
    assert network_hash(with_network(path)) == hashlib.sha256(path.read_bytes()).hexdigest()
    assert network.load(path) is network.load(path)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (lambda: b"", "not a zip"),
        (lambda: network.SHIPPED.read_bytes()[:5000], "not a zip"),
        (lambda: changed(offloader_format=None), "no offloader_format"),
        (lambda: changed(offloader_format=2), "its format is 2"),
        (lambda: changed(weights_1=None, biases_1=None), "weights_1 should be"),
        (lambda: changed(weights_3=None, biases_3=None), "192 placements, not 512"),
        (lambda: changed(weights_0=np.zeros((192, 9))), "layer 0 has shapes"),
        (lambda: changed(biases_0=np.full(192, np.nan)), "finite"),
        (lambda: changed(biases_0=np.array([{}])), "Object arrays"),
        (lambda: bytes(network.MAX_BYTES + 1), "past the limit"),
    ],
)
def test_a_wrong_network_file_is_refused_by_name(tmp_path, content, cause):
    (tmp_path / "wrong.npz").write_bytes(content())
    with pytest.raises(InputError, match=rf"edge\.network: .*wrong\.npz: .*{cause}"):
        load_policy(with_network(tmp_path / "wrong.npz"))


def test_a_missing_network_file_is_refused_by_name(tmp_path):
    with pytest.raises(InputError, match=r"edge\.network: .*absent\.npz: No such file"):
        load_policy(with_network(tmp_path / "absent.npz"))


def test_a_quick_training_comes_close_to_the_optimum(tmp_path):
    pytest.importorskip("torch")
    sidelink("offloader", "train", "--out", tmp_path / "new" / "quick.npz", "--tasks", 4000, "--epochs", 30)
    tasks, rng = evaluation.unseen_tasks(500, 0), np.random.default_rng(0)
    cost = tasks.cost(load_policy(with_network(tmp_path / "new" / "quick.npz"))(tasks, rng))
    assert cost.sum() < 1.02 * tasks.tabulate().cost.min(axis=1).sum()


def test_the_network_learns_what_the_q_table_says_and_not_the_optimum(tmp_path, monkeypatch):
    pytest.importorskip("torch")
    monkeypatch.setattr(q_learning, "follow", lambda table: 0)
    tasks = evaluation.unseen_tasks(100, 0)
    assert not training.train(tmp_path / "local.npz", 0, 500, 20).single_pass(tasks, None).any()


def test_the_seed_decides_the_trained_network(tmp_path):
    pytest.importorskip("torch")
    first, again, other = (training.train(tmp_path / f"{n}.npz", seed, 50, 2) for n, seed in enumerate((1, 1, 2)))
    assert first.sha256 == again.sha256 != other.sha256


def test_training_overwrites_nothing():
    before = network.SHIPPED.read_bytes()
    with pytest.raises(InputError, match="already exists"):
        training.train(network.SHIPPED, tasks=10, epochs=1)
    assert network.SHIPPED.read_bytes() == before


@pytest.mark.parametrize("option", [{"seed": -1}, {"tasks": 0}, {"tasks": 10**9}, {"epochs": 0}])
def test_training_refuses_bad_numbers(tmp_path, option):
    with pytest.raises(InputError, match=f"{next(iter(option))}: should be from"):
        training.train(tmp_path / "new.npz", **option)


def test_training_without_torch_says_what_to_install(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(InputError, match="pip install torch"):
        training.train(tmp_path / "new.npz")


def test_johnsons_order_is_the_quickest_of_all():
    for send_s, edge_s in np.random.default_rng(0).random((20, 2, 5)):
        ends = []
        for order in itertools.permutations(range(5)):
            uploaded = computed = 0
            for task in order:
                uploaded += send_s[task]
                computed = max(computed, uploaded) + edge_s[task]
            ends.append(computed)
        assert meng2019.makespan_s(send_s, edge_s) == pytest.approx(min(ends))


def test_reproduce_without_torch_does_the_rest_and_says_so(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    text = sidelink("reproduce", "meng2019", "--out", tmp_path)
    assert "1,156.3" in text
    assert "The paper's network is missing" in text
    figures = {f"{name}.{suffix}" for name in ("delay", "energy", "cost") for suffix in ("png", "pdf")}
    assert {path.name for path in tmp_path.iterdir()} == figures | {"curves.csv", "summary.json"}
    ours = json.loads((tmp_path / "summary.json").read_text())["ours"]
    assert ours["local"]["delay_s"] == pytest.approx(876.0, rel=0.02)
    rows = csv.DictReader((tmp_path / "curves.csv").read_text().splitlines())
    ends = {row["method"]: float(row["cost"]) for row in rows if row["tasks"] == "10000"}
    assert ends == {name: totals["cost"] for name, totals in ours.items()}
    with pytest.raises(InputError, match="already exists"):
        meng2019.reproduce(tmp_path)


def test_the_papers_network_learns_to_beat_random(tmp_path, monkeypatch):
    pytest.importorskip("torch")
    monkeypatch.setattr(meng2019, "TRAINING_TASKS", 1500)
    result = json.loads(sidelink("reproduce", "meng2019", "--out", tmp_path, "--json"))
    cost = {name: totals["cost"] for name, totals in result["ours"].items()}
    assert not result["missing"]
    assert cost["exact"] < cost["learned"] < cost["papers-network"] < 0.9 * cost["random"]
