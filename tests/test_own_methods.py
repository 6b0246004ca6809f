"""Users' own selection rules, client algorithms and codecs."""

import json
from pathlib import Path

import numpy as np
import pytest

import sidelink
from reference import descend
from support import shards

EXAMPLES = {
    "python_path": [str(Path(__file__).parents[1] / "examples")],
    "d2d.policy": "off",
    "selection": {"devices": 2, "policy": "own_selection:TakeTurns"},
    "training.algorithm": "own_algorithm:FedCM",
    "compression.method": "own_codec:Signs",
}
OWN = """
import collections, json
import numpy as np
import sidelink

class Spy(sidelink.SelectionRule):
    needs_loss_rms = True

    def __init__(self, scenario):
        self.log = scenario.python_path[0] / "seen.json"

    def select(self, candidates, count, round_, rng, state):
        past = {c.name: [c.profile.flops_per_s, c.expected_s, c.history] for c in candidates}
        fields = ("invitations", "misses", "last_round", "times_s", "losses", "loss_rms")
        self.log.write_text(json.dumps(past, default=lambda history: [getattr(history, f) for f in fields]))
        return candidates[:count]

class Twice(sidelink.SelectionRule):
    def select(self, candidates, count, round_, rng, state):
        return [candidates[0]] * count

class Hoarder(sidelink.SelectionRule):
    def select(self, candidates, count, round_, rng, state):
        state["seen"] = collections.deque()
        return candidates[:count]

class Broken(sidelink.ClientAlgorithm):
    def gradient(self, gradient, weights, local):
        return gradient / local.state["nothing"]

class Wide(sidelink.Codec):
    def encode(self, update, state, rng):
        return update.tobytes()

    def decode(self, data, size):
        return np.zeros(size)
"""


@pytest.fixture
def own(tmp_path):
    name = f"own_{abs(hash(tmp_path))}"
    (tmp_path / f"{name}.py").write_text(OWN)
    return lambda key, kind: {key: f"{name}:{kind}", "python_path": [str(tmp_path)], "d2d.policy": "off"}


def test_the_examples_train_as_their_papers_say_and_resume(run_small, interrupt_small, blobs):
    run = run_small(EXAMPLES | {"runtime.transport": "grpc"})
    x, y, rows = blobs["x_train"] / 255, np.where(blobs["y_train"] % 2, -1, 1), shards(run, "after")
    weights, direction, errors, cohorts = np.zeros(20), 0, {}, []
    for round_ in range(1, 7):
        cohorts.append([row["device"] for row in run.devices if row["round"] == round_])
        sent = []
        for name in cohorts[-1]:  # half the gradient is a whole one at half the rate
            trained = descend(weights, x[rows[name]], y[rows[name]], 2, 0.05, 0.02, correction=direction)
            wanted = trained - weights + errors.get(name, 0)
            sent.append(np.abs(wanted).mean() * np.where(wanted > 0, 1, -1))
            errors[name] = wanted - sent[-1]
        weights, direction = weights + np.mean(sent, axis=0), -np.mean(sent, axis=0) / 0.2
    np.testing.assert_allclose(run.weights, weights, atol=1e-5, rtol=0)
    assert len({*cohorts[0], *cohorts[1]}) == 4
    assert {(row["bytes_down"], row["bytes_up"]) for row in run.devices if row["round"]} == {(160, 4 + 3)}
    np.testing.assert_array_equal(sidelink.resume(interrupt_small(EXAMPLES, 3), report=False).weights, run.weights)


def test_a_rule_sees_the_past_and_not_the_future(run_small, own, tmp_path):
    later = {"world.changes": [{"device": "medium", "round": 3, "cpu_factor": 0.9}], "training.rounds": 3}
    run = run_small(own("selection.policy", "Spy") | later | {"selection.devices": 2, "training.deadline_s": 0.7})
    seen = json.loads((tmp_path / "seen.json").read_text())
    assert seen["slow-0"] == [1e8, pytest.approx(1, rel=1e-3), [2, 2, 2, [], [], None]]
    assert seen["fast-0"][2] == [0, 0, 0, [], [], None]
    speed, _, (invitations, misses, _, times_s, losses, loss_rms) = seen["medium-0"]
    assert (speed, invitations, misses, times_s) == (2e8, 2, 0, pytest.approx([0.5, 0.5], rel=1e-3))
    assert losses == pytest.approx([row["train_loss"] for row in run.rounds[1:3]]) and loss_rms >= 0.99 * losses[1]


@pytest.mark.parametrize(
    ("key", "kind", "message"),
    [
        ("selection.policy", "Twice", "selection.policy: .*Twice failed: .*different candidates"),
        ("selection.policy", "Hoarder", "selection.policy: its state holds a deque"),
        ("training.algorithm", "Broken", "training.algorithm: .*Broken failed: KeyError: 'nothing'"),
        ("compression.method", "Wide", r"compression.method: .*Wide failed: .*float64 \(20,\), not float32"),
    ],
)
def test_a_fault_in_a_method_names_its_key(own, interrupt_small, key, kind, message):
    with pytest.raises(sidelink.InputError, match=message):
        interrupt_small(own(key, kind) | {"selection.devices": 2}, 3)
