"""Flower's strategies, chosen from the scenario, against their formulas in plain NumPy."""

import signal
import sys

import numpy as np
import pytest

import sidelink
from support import as_recorded, cli, numpy_run

FIXED_DP = "flwr.serverapp.strategy:DifferentialPrivacyServerSideFixedClipping"
ADAPTIVE_DP = "DifferentialPrivacyServerSideAdaptiveClipping"
ROUNDS = 12

OWN = """
import collections, time
import numpy as np
from flwr.app import Array, ArrayRecord
from flwr.serverapp.strategy import DifferentialPrivacyClientSideFixedClipping, FedAvg

class Shaken(FedAvg):
    def __init__(self):
        super().__init__(train_metrics_aggr_fn=lambda *_: None)
        self.rng, self.history = np.random.default_rng(1), []

    def factor(self):
        self.history.append(self.rng.uniform(0.9, 1))
        return np.mean(self.history)

    def aggregate_train(self, server_round, replies):
        arrays, metrics = super().aggregate_train(server_round, replies)
        return ArrayRecord({"weights": Array(arrays["weights"].numpy() * self.factor())}), metrics

class Hidden(Shaken):
    def __init__(self):
        super().__init__()
        self.recent = collections.deque(maxlen=100)

    def factor(self):
        self.recent.append(1)
        return 1 - len(self.recent) / 1000

class Misshapen(Shaken):
    def factor(self):
        return np.ones((2, 1))

class Broken(Shaken):
    def factor(self):
        raise KeyError("oops")

class Waiting(FedAvg):
    def configure_train(self, server_round, arrays, config, grid):
        while len(grid.get_node_ids()) < 100:
            time.sleep(0.1)

class Nosy(FedAvg):
    def configure_train(self, server_round, arrays, config, grid):
        config["lr"] = 0.5
        messages = super().configure_train(server_round, arrays, config, grid)
        return sorted(messages, key=lambda message: message.metadata.dst_node_id)[:2]

    def aggregate_train(self, server_round, replies):
        told = {r.content["device"]["name"]: r.content["device"]["round_time_s"] for r in replies if r.has_content()}
        codes = [r.error.code for r in replies if r.has_error()]
        news = np.float32([told["medium-0"], *codes] + [0] * (19 - len(codes)))
        return ArrayRecord({"weights": Array(news / 100)}), None

def client_side():
    return DifferentialPrivacyClientSideFixedClipping(FedAvg(), 1.0, 1.0, 4)
"""


def momentum(rate, beta):
    velocity = 0

    def combine(round_, weights, mean, trained):
        nonlocal velocity
        velocity = beta * velocity + weights - mean
        return weights - rate * velocity

    return combine


def adaptive(second_moment, eta, beta_1, correction=lambda round_: 1):
    """Reddi et al. (2021), algorithm 2."""
    m = v = 0

    def combine(round_, weights, mean, trained):
        nonlocal m, v
        m, v = beta_1 * m + (1 - beta_1) * (mean - weights), second_moment(v, (mean - weights) ** 2)
        return weights + eta * correction(round_) * m / (np.sqrt(v) + 1e-3)

    return combine


def adam():
    """Flower corrects the bias with the round's number plus one."""
    return adaptive(
        lambda v, d: 0.99 * v + 0.01 * d, 0.02, 0.9, lambda t: (1 - 0.99 ** (t + 1)) ** 0.5 / (1 - 0.9 ** (t + 1))
    )


def krum(count):
    def combine(round_, weights, mean, trained):
        scores = [sum(sorted(np.sum((one - other) ** 2) for other in trained)[1:3]) for one in trained]
        return np.mean([trained[n] for n in np.argsort(scores)[:count]], axis=0)

    return combine


def clipped(round_, weights, mean, trained):
    return weights + np.mean(
        [(one - weights) * min(1, 0.05 / np.linalg.norm(one - weights)) for one in trained], axis=0
    )


def of_trained(function):
    return lambda: lambda round_, weights, mean, trained: function(np.array(trained))


FORMULAS = {
    "FedAvg": ({}, lambda: None),
    "FedAvgM": ({"server_momentum": 0.7, "server_learning_rate": 0.8}, lambda: momentum(0.8, 0.7)),
    "FedAdam": ({"eta": 0.02}, adam),
    "FedMedian": ({}, of_trained(lambda trained: np.median(trained, axis=0))),
    "FedYogi": ({}, lambda: adaptive(lambda v, d: v - 0.01 * d * np.sign(v - d), 0.01, 0.9)),
    "FedAdagrad": ({"eta": 0.02}, lambda: adaptive(lambda v, d: v + d, 0.02, 0)),
    "FedTrimmedAvg": ({"beta": 0.25}, of_trained(lambda trained: np.sort(trained, axis=0)[1:-1].mean(axis=0))),
    "Krum": ({}, lambda: krum(1)),
    "MultiKrum": ({"num_nodes_to_select": 2}, lambda: krum(2)),
    "Bulyan": ({}, of_trained(lambda trained: trained.mean(axis=0))),  # with no malicious node, it keeps them all
    "QFedAvg": ({"client_learning_rate": 0.1, "q": 0.0}, of_trained(lambda trained: trained.mean(axis=0))),
    FIXED_DP: ({"noise_multiplier": 0.0, "clipping_norm": 0.05, "num_sampled_clients": 4}, lambda: clipped),
}


def choose(name, **options):
    return {"strategy": {"name": name, "options": options}}


@pytest.fixture
def own(tmp_path):
    (tmp_path / "own_strategies.py").write_text(OWN)
    return lambda name: choose(f"own_strategies:{name}") | {"python_path": [str(tmp_path)]}


@pytest.fixture
def interrupted(interrupt_small):
    return lambda settings: interrupt_small(settings | {"training.rounds": ROUNDS}, 5)


def resumed(folder):
    run = sidelink.resume(folder, report=False)
    (event,) = [event for event in run.events if event["kind"] == "resumed"]
    assert 3 <= event["round"] <= ROUNDS
    return run


@pytest.mark.parametrize("name", FORMULAS)
def test_a_resumed_run_follows_the_formula(name, interrupted, blobs):
    options, formula = FORMULAS[name]
    run = resumed(interrupted(choose(name, **options) | {"d2d.policy": "mix" if name.startswith("FedA") else "off"}))
    np.testing.assert_allclose(run.weights, numpy_run(blobs, as_recorded(run), run.scenario, formula()), atol=1e-5)


def test_a_strategy_chooses_devices_and_learns_of_their_times_and_failures(run_small, own):
    run = run_small(own("Nosy") | {"d2d.policy": "off", "training.deadline_s": 0.7})
    assert {row["device"] for row in run.devices if row["round"]} == {"slow-0", "medium-0"}
    assert 100 * run.weights[:3] == pytest.approx([0.5, 3, 0], rel=1e-3)  # 3: no reply in time
    assert [event["kind"] for event in run.events] == ["setting_ignored"] and "'lr'" in run.events[0]["detail"]
    assert run.summary["baseline_s"] is None


def test_differential_privacy_averages_no_round_that_lacks_a_reply(run_small, blobs):
    chosen = choose(FIXED_DP, **FORMULAS[FIXED_DP][0]) | {"d2d.policy": "off"}
    run = run_small(chosen | {"world.dropout": 0.2, "training.rounds": 12})
    whole = {row["round"] for row in run.rounds if row["devices"] == 4}
    assert {event["round"] for event in run.events} == set(range(1, 13)) - whole != set()
    expected = numpy_run(blobs, lambda n: as_recorded(run)(n) if n in whole else [], run.scenario, clipped)
    np.testing.assert_allclose(run.weights, expected, atol=1e-5)
    with pytest.raises(sidelink.RunError, match="no new weights in any round"):
        run_small(chosen | {"training.deadline_s": 0.7})
    late = run_small(chosen | {"devices.slow.availability": [[0.9, 100]]})
    assert [(event["kind"], event["round"]) for event in late.events] == [("not_aggregated", 1), ("not_aggregated", 2)]


def test_fedprox_pulls_each_step_toward_the_global_weights(run_small, blobs):
    run = run_small(choose("FedProx", proximal_mu=2.0))
    rate = run.scenario.training.learning_rate
    x, y = blobs["x_train"] / 255, np.where(blobs["y_train"] % 2, -1, 1)
    weights = np.zeros(x.shape[1])
    for round_ in range(1, 7):
        parts, trained = as_recorded(run)(round_), []
        for rows in parts:
            local = weights
            for _ in range(2):
                slack = np.maximum(0, 1 - y[rows] * (x[rows] @ local))
                local = local - rate * (0.01 * local - slack * y[rows] @ x[rows] / len(rows) + 2 * (local - weights))
            trained.append(local)
        weights = np.average(trained, axis=0, weights=[len(rows) for rows in parts])
    np.testing.assert_allclose(run.weights, weights, atol=1e-5)


def test_fraction_train_samples_devices(run_small, blobs):
    run = run_small(choose("FedAvg", fraction_train=0.5))
    assert [row["devices"] for row in run.rounds[1:]] == [2] * 6
    assert len({row["device"] for row in run.devices if row["status"] == "trained"}) > 2
    np.testing.assert_allclose(run.weights, numpy_run(blobs, as_recorded(run), run.scenario), atol=1e-5)


def test_a_noisy_wrapper_and_the_strategy_inside_it_resume_exactly(interrupted, tmp_path):
    options = {"strategy": "FedAvgM", "server_momentum": 0.5, "fraction_train": 0.75}
    chosen = choose(ADAPTIVE_DP, noise_multiplier=0.1, num_sampled_clients=3, **options)
    run = resumed(interrupted(chosen))
    unbroken = sidelink.run(run.scenario, clock="virtual", out=tmp_path / "unbroken", report=False)
    np.testing.assert_array_equal(run.weights, unbroken.weights)


def test_an_own_strategy_resumes_with_its_generator_and_lists(interrupted, own, blobs):
    run = resumed(interrupted(own("Shaken")))
    draws = np.random.default_rng(1).uniform(0.9, 1, ROUNDS)
    expected = numpy_run(blobs, as_recorded(run), run.scenario, lambda n, _, mean, __: mean * draws[:n].mean())
    np.testing.assert_allclose(run.weights, expected, atol=1e-5)


def test_state_that_was_not_saved_stops_a_resume_until_it_starts_afresh(interrupted, own, blobs):
    folder = interrupted(own("Hidden"))
    result = cli("resume", folder, "--no-report")
    assert result.returncode == 2 and "Hidden.recent could not be saved" in result.stderr
    (folder / "checkpoint.npz").unlink()
    run = sidelink.resume(folder, report=False)
    expected = numpy_run(blobs, as_recorded(run), run.scenario, lambda n, _, mean, __: mean * (1 - n / 1000))
    np.testing.assert_allclose(run.weights, expected, atol=1e-5)


@pytest.mark.parametrize("where", ["closure", "module", "class", "iterator"])
def test_state_outside_plain_attributes_is_noticed(where):
    from flwr.serverapp.strategy import FedAvg

    from sidelink_server.rounds import strategy_state

    def fresh():
        seen = []
        kind = type("Own", (FedAvg,), {"calls": [], "__module__": "own_module"})
        strategy = kind(train_metrics_aggr_fn=lambda *_: seen.append(1))
        module.calls = []
        return strategy

    module = type(signal)("own_module")
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, "own_module", module)
        strategy = fresh()
        strategy_state.restore(fresh(), strategy_state.save(strategy))
        {
            "closure": strategy.train_metrics_aggr_fn,
            "module": lambda: module.calls.append(1),
            "class": lambda: strategy.calls.append(1),
            "iterator": lambda: setattr(strategy, "rates", (n for n in range(3))),
        }[where]()
        state = strategy_state.save(strategy)
        with pytest.raises(sidelink.InputError, match="could not be saved"):
            strategy_state.restore(fresh(), state)


@pytest.mark.parametrize("used", [[], ["json", "pi"]])
def test_a_strategy_whose_module_imports_lazily_resumes(used, monkeypatch):
    from sidelink_server.rounds import strategy_state

    def fresh(constant="pi"):
        monkeypatch.setitem(sys.modules, "own_module", module := type(signal)("own_module"))
        lazy = f"lazy import json, not_installed\nlazy from math import {constant} as pi\n"
        exec(lazy + "from flwr.serverapp.strategy import FedAvg\nclass Own(FedAvg): ...", vars(module))
        return module

    module = fresh()
    assert all(getattr(module, name) for name in used)
    state = strategy_state.save(module.Own())
    strategy_state.restore(fresh().Own(), state)
    if used:
        with pytest.raises(sidelink.InputError, match=r"own_module\.pi could not be saved"):
            strategy_state.restore(fresh("tau").Own(), state)


@pytest.mark.parametrize(
    ("chosen", "message"),
    [
        (choose("FedAverage"), "should be Bulyan, .* or your own module:attr"),
        (choose("FedAvg", momentum=1), "unexpected keyword argument 'momentum'"),
        (choose("FedAdam", eta="high"), "eta: should be a number"),
        (choose("QFedAvg"), "client_learning_rate"),
        (choose("FedAvg", fraction_train=1.5), "fraction_train: should be above 0"),
        (choose("FedXgbBagging"), "grow trees"),
        (choose("flwr.server.strategy:FedAvg"), "older kind"),
        (choose("FedAvg", min_train_nodes=5), "min_train_nodes is 5, but only 4"),
        (choose("Bulyan", num_malicious_nodes=1), "Bulyan needs .* 7 devices, not 4"),
        (choose("FedAvg", arrayrecord_key="other"), 'in the record "arrays"'),
        ("client_side", "clip their own updates"),
        ("Broken", "Broken failed in round 1: KeyError: 'oops'"),
        ("Misshapen", r"one array of shape \(20,\)"),
        ("Waiting", "waits for more nodes, but only 4"),
    ],
)
def test_a_strategy_that_cannot_work_says_why(chosen, message, run_small, own):
    with pytest.raises((sidelink.InputError, sidelink.RunError), match=message):
        run_small(own(chosen) if isinstance(chosen, str) else chosen)
