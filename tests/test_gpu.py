"""`model.device = "cuda"` on a real GPU. Without one, test_torch_models.py checks the copies against a stand-in."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import sidelink
from data_helpers import scenario_in
from hosted import PROJECT, fleet
from sidelink_shared.data.samples import Shape
from sidelink_shared.learning.models import build_model
from support import write_blobs

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")

TESTS = Path(__file__).parent
X, Y = np.random.default_rng(0).random((400, 6, 6), np.float32), np.arange(400) % 3
BATCHES = [np.arange(0, 400, 3), None, np.array([7]), np.arange(300, 100, -1), None]
EXACT = ["plain", "normalised", "dense", "frozen", "lazy", "Recurrent", "grouped", "transposed", "Attention", "deep"]
RANDOM = ["dropout", "RecurrentDropout"]
APPS = """
import torch
from flwr.app import ArrayRecord, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import ServerApp
from flwr.serverapp.strategy import FedAvg

ONE = torch.ones(1, device="cuda")
client, server = ClientApp(), ServerApp()

@client.train()
def train(message, context):
    weight = message.content["arrays"].to_torch_state_dict()["w"].cuda().requires_grad_()
    ((weight - ONE) ** 2).sum().backward()
    arrays = ArrayRecord({"w": weight.detach() - weight.grad / 4})
    return Message(RecordDict({"arrays": arrays, "metrics": MetricRecord({"num-examples": 1})}), reply_to=message)

@server.main()
def main(grid, context):
    FedAvg(fraction_evaluate=0).start(grid, ArrayRecord({"w": 0 * ONE}), num_rounds=3)
"""


def built(name, device):
    scenario = scenario_in(TESTS, model={"kind": f"torch_nets:{name}", "l2": 0.01, "device": device})
    return build_model(scenario, Shape((6, 6), "float32", tuple("abc")))


def descended(model):
    return model.descend(model.initial_weights(None), model.hold(X, Y), BATCHES, 0.1)[0]


@pytest.fixture
def convolutional(tmp_path):
    data = dict(np.load(write_blobs(tmp_path / "squares.npz", features=36)))
    np.savez(tmp_path / "squares.npz", **{k: v.reshape(-1, 6, 6) if v.ndim == 2 else v % 3 for k, v in data.items()})
    return {
        "python_path": [str(TESTS)],
        "data.source": str(tmp_path / "squares.npz"),
        "data.task": "classes",
        "model.kind": "torch_nets:deep",
        "model.device": "cuda",
        "training.batch_size": 50,
    }


@pytest.mark.parametrize("name", EXACT)
def test_steps_and_scores_are_the_cpu_s(name):
    on_cpu, on_gpu = built(name, "cpu"), built(name, "cuda")
    assert on_gpu.hold(X, Y)[0].is_cuda and on_gpu.flops_per_sample == on_cpu.flops_per_sample
    np.testing.assert_allclose(weights := descended(on_gpu), descended(on_cpu), atol=2e-6)
    scores = [model.score(weights, model.prepare(X, Y)) for model in (on_gpu, on_cpu)]
    assert scores[0] == pytest.approx(scores[1], rel=1e-6)


@pytest.mark.parametrize("name", EXACT + RANDOM)
def test_steps_repeat_bit_for_bit_in_any_thread(name):
    model, state = built(name, "cuda"), torch.cuda.get_rng_state()
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda _: descended(model), range(8)))
    assert np.array_equal(results, [descended(built(name, "cuda"))] * 8)
    assert torch.equal(state, torch.cuda.get_rng_state())


@pytest.mark.parametrize("settings", [{}, {"edge.policy": "all", "training.algorithm": "scaffold"}])
def test_a_run_is_the_cpu_s_and_the_same_on_both_transports(run_small, run_real, convolutional, settings):
    settings = convolutional | settings
    run, real, on_cpu = run_small(settings), run_real(settings), run_small(settings | {"model.device": "cpu"})
    np.testing.assert_array_equal(run.weights, real.weights)
    np.testing.assert_allclose(run.weights, on_cpu.weights, atol=1e-4)
    for key in ("modelled_s", "energy_j", "bytes"):
        assert run.summary[key] == real.summary[key] == on_cpu.summary[key]


def test_a_run_resumes_exactly(run_small, interrupt_small, convolutional):
    resumed = sidelink.resume(interrupt_small(convolutional, 2), report=False)
    np.testing.assert_array_equal(resumed.weights, run_small(convolutional).weights)


def test_a_study_s_workers_share_the_gpu(small, run_small, convolutional, tmp_path):
    out = tmp_path / "study"
    sidelink.sweep(small, vary={"training.learning_rate": [0.1, 0.05]}, overrides=convolutional, out=out, report=False)
    weights = [sidelink.read_run(summary.parent).weights for summary in out.glob("*/**/summary.json")]
    assert [np.array_equal(each, run_small(convolutional).weights) for each in weights].count(True) == 1


def test_a_flower_project_may_use_cuda_as_it_is_imported(tmp_path):
    (tmp_path / "pyproject.toml").write_text(PROJECT)
    (tmp_path / "mine.py").write_text(APPS)
    run = sidelink.run(fleet(tmp_path), out=tmp_path / "run", report=False)
    assert run.weights.tolist() == [1 - 0.5**3]
