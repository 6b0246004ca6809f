"""The PyTorch adapter, against plain PyTorch."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from data_helpers import scenario_in
from sidelink.setup import set_up
from sidelink_shared.data.samples import Shape
from sidelink_shared.errors import InputError
from sidelink_shared.learning.models import Model, build_model, inputs, prepare

torch = pytest.importorskip("torch")
torch_nets = pytest.importorskip("torch_nets")
stand_in = pytest.importorskip("torch_stand_in")

X, Y = np.random.default_rng(0).random((40, 6, 6), np.float32), np.arange(40) % 3
L2, RATE = 0.01, 0.1
BATCHES = [np.arange(0, 40, 3), None, np.array([7]), np.arange(30, 10, -1), None]
TESTS = Path(__file__).parent


def built(name, seed=0, labels="abc", features=(6, 6), device="cpu"):
    scenario = scenario_in(TESTS, seed=seed, model={"kind": f"torch_nets:{name}", "l2": L2, "device": device})
    model = build_model(scenario, Shape(features, "float32", tuple(labels)))
    return model, model.initial_weights(np.random.default_rng(seed))


def vector(module):
    statistics = [buffer for buffer in module.buffers() if buffer.is_floating_point()]
    return torch.nn.utils.parameters_to_vector([*module.parameters(), *statistics]).detach().numpy()


@pytest.mark.parametrize(("name", "separable"), [("plain", True), ("dense", True), ("normalised", False)])
def test_steps_equal_pytorch_s_own_sgd(name, separable):
    model, weights = built(name)
    assert (model.separable, model.statistics) == (separable, 0 if separable else 10)
    module = getattr(torch_nets, name)()
    torch.nn.utils.vector_to_parameters(torch.tensor(weights), module.parameters())
    optimiser = torch.optim.SGD(module.parameters(), lr=RATE, weight_decay=L2)
    x, y = torch.tensor(X[:, None]), torch.tensor(Y)
    for _ in range(5):
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(module(x), y).backward()
        optimiser.step()
        weights = model.step(weights, model.gradient(weights, model.prepare(X, Y))[0] / len(Y), RATE)
    np.testing.assert_allclose(weights, vector(module), atol=1e-5)
    output = module.eval()(x)
    loss = torch.nn.functional.cross_entropy(output, y, reduction="sum").item()
    assert model.score(weights, model.prepare(X, Y)) == (pytest.approx(loss, rel=1e-4), (output.argmax(1) == y).sum())
    assert model.penalty(weights) == pytest.approx(
        L2 / 2 * sum(p.square().sum().item() for p in module.parameters()), rel=1e-4
    )


@pytest.mark.parametrize("name", ["plain", "dropout", "normalised", "frozen", "instance", "lazy", "flat", "Recurrent"])
def test_the_seed_alone_decides_in_any_thread(name):
    state = torch.get_rng_state()
    (model, weights), (twin, same) = built(name), built(name)
    assert np.array_equal(weights, same)
    assert not np.array_equal(weights, built(name, seed=1)[1])
    steps = [weights * np.float32(1 + n / 100) for n in range(24)]
    with ThreadPoolExecutor(6) as pool:
        together = list(pool.map(lambda w: twin.gradient(w, twin.prepare(X, Y))[0], steps))
    assert np.array_equal(together, [model.gradient(w, model.prepare(X, Y))[0] for w in steps])
    assert torch.equal(state, torch.get_rng_state())


def test_dropout_is_on_in_training_new_at_each_step_and_off_in_scoring():
    (model, weights), (plain, _) = built("dropout"), built("plain")
    assert model.separable
    assert model.score(weights, model.prepare(X, Y)) == plain.score(weights, plain.prepare(X, Y))
    losses = [model.gradient(w, model.prepare(X, Y))[1] for w in (weights, np.nextafter(weights, 1))]
    assert np.diff(np.sort([*losses, plain.gradient(weights, plain.prepare(X, Y))[1]])).min() > 1e-3


def test_frozen_parameters_are_neither_sent_nor_charged_for():
    (whole, _), (model, weights) = built("plain"), built("frozen")
    convolution, head = 2 * 4 * 16 * 9, 2 * 64 * 3
    assert weights.size == 64 * 3 + 3
    assert whole.flops_per_sample == 2 * convolution + 3 * head
    assert model.flops_per_sample == convolution + 2 * head


def test_flops_inside_an_lstm_are_counted():
    forward = 6 * 2 * 4 * 16 * (6 + 16)
    assert 2 * forward < built("Recurrent")[0].flops_per_sample < 3.1 * forward


def test_a_big_batch_goes_through_in_chunks(monkeypatch):
    whole, weights = built("plain")
    monkeypatch.setattr("sidelink_shared.learning.models.torch_model._CHUNK_BYTES", 8000)
    chunked, sizes = built("plain")[0], []
    with torch.nn.modules.module.register_module_forward_pre_hook(lambda _, inputs: sizes.append(len(inputs[0]))):
        gradient = chunked.gradient(weights, chunked.prepare(X, Y))[0]
    assert max(sizes) <= 10
    np.testing.assert_allclose(gradient, whole.gradient(weights, whole.prepare(X, Y))[0], atol=1e-5)


def test_batch_normalisation_survives_one_sample_and_a_negative_variance():
    model, weights = built("normalised")
    weights[-5:] = -0.1
    assert np.isfinite(model.gradient(weights, model.prepare(X[:1], Y[:1]))[0]).all()
    assert np.isfinite(model.score(weights, model.prepare(X, Y))[0])


def test_any_mixing_of_samples_is_noticed_and_the_batch_is_left_alone():
    (model, weights), x = built("Centred"), X.copy()
    model.gradient(weights, model.prepare(x, Y))
    model.score(weights, model.prepare(x, Y))
    model.descend(weights, model.hold(x, Y), [None], RATE)
    assert not model.separable
    assert np.array_equal(x, X)


def test_one_output_is_logistic_regression():
    model, weights = built("one_logit", labels="ab")
    z = X.reshape(40, 36) @ weights[:36] + weights[36]
    assert model.score(weights, model.prepare(X, Y % 2))[0] == pytest.approx(
        (np.log1p(np.exp(z)) - Y % 2 * z).sum(), rel=1e-5
    )


def test_channels_last_images_are_turned():
    (turned, weights), (model, _) = built("plain", features=(6, 6, 1)), built("plain")
    assert turned.score(weights, turned.prepare(X[..., None], Y)) == model.score(weights, model.prepare(X, Y))


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("wrong_size", r"fails on samples of shape \(1, 6, 6\).*\(36,\)"),
        ("two_outputs", "too few outputs for 3 classes"),
        ("one_logit", "too few outputs for 3 classes"),
        ("probabilities", "remove its last softmax"),
        ("all_frozen", "no parameter to train"),
        ("unseeded", "only from PyTorch's generator"),
        ("no_module", "should give a torch.nn.Module, not str"),
    ],
)
def test_a_faulty_module_is_explained(name, message):
    with pytest.raises(InputError, match=f"model.kind: torch_nets:{name}: .*{message}"):
        built(name)


@pytest.mark.parametrize(
    "name", ["plain", "dropout", "normalised", "cumulative", "frozen", "unused", "dense", "Recurrent", "Centred"]
)
def test_descent_in_any_thread_equals_a_loop_of_gradients_and_steps(name):
    model, weights = built(name)
    expected, losses = Model.descend(model, weights, Model.hold(model, X, Y), BATCHES, RATE)
    shard, before = model.hold(X, Y), weights.copy()
    with ThreadPoolExecutor(3) as pool:
        for result in pool.map(lambda _: model.descend(weights, shard, BATCHES, RATE), range(6)):
            np.testing.assert_allclose(result[0], expected, atol=1e-6)
            assert result[1] == pytest.approx(losses, rel=1e-5)
    assert np.array_equal(weights, before) and not np.allclose(weights, expected)


@pytest.mark.parametrize("name", ["plain", "normalised", "dense"])
def test_squared_loss_equals_scoring_one_sample_at_a_time(name):
    model, weights = built(name)
    assert model.squared_loss(weights, X, Y) == pytest.approx(Model.squared_loss(model, weights, X, Y), rel=1e-5)


@pytest.mark.parametrize("name", ["plain", "dense"])
def test_no_samples_and_no_steps_change_nothing(name):
    model, weights = built(name)
    nothing = model.prepare(X[:0], Y[:0])
    gradient, loss = model.gradient(weights, nothing)
    assert (gradient.any(), loss, model.score(weights, nothing)) == (False, 0, (0, 0))
    same, losses = model.descend(weights, model.hold(X[:0], Y[:0]), [], RATE)
    assert np.array_equal(same, weights) and losses == []


def test_a_stack_of_linear_layers_is_computed_without_autograd_to_the_same_result():
    (quick, weights), (general, same) = built("dense"), built("wrapped_dense")
    assert (type(quick).__name__, type(general).__name__) == ("Dense", "TorchModel")
    assert np.array_equal(weights, same) and quick.flops_per_sample == general.flops_per_sample
    results = [model.descend(weights, model.hold(X, Y), BATCHES, RATE)[0] for model in (quick, general)]
    np.testing.assert_allclose(*results, atol=1e-6)


@pytest.mark.parametrize(
    ("name", "features"),
    [(name, (6, 6)) for name in ("hooked_dense", "tied_dense", "unbiased_dense", "wide_dense", "Centred")]
    + [("colour_dense", (6, 2, 3))],
)
def test_a_stack_that_differs_in_any_way_is_left_to_pytorch(name, features):
    assert type(built(name, features=features)[0]).__name__ == "TorchModel"


@pytest.mark.parametrize(
    ("name", "multiplications", "values"),
    [("grouped", 6 * 4 * (2 * 9), 6 * 4), ("depthwise", 4 * 16 * 9, 4 * 16), ("transposed", 4 * 16 * (3 * 9), 6 * 81)],
)
def test_a_grouped_convolution_costs_three_forward_passes(name, multiplications, values):
    first = 4 * 16 * 9
    assert built(name)[0].flops_per_sample == 2 * (2 * first + 3 * multiplications + 3 * values * 3)


def test_attention_is_counted_and_an_embedding_of_positions_is_no_sign_of_tokens():
    model = built("Attention")[0]
    projections, attention, feed_forward, head = 6 * 4 * 36, 2 * 6 * 6 * 6, 6 * 2 * 48, 36 * 3
    assert model.flops_per_sample == 6 * (projections + attention + feed_forward + head)
    assert not model.tokens and not built("PixelLevels", features=(5,))[0].tokens


def token_scenario(folder, name, stored, tokens, **data):
    labels = tokens[:, 2].astype(int) % 2
    if stored == "csv":
        source = folder / "tokens.csv"
        np.savetxt(source, np.column_stack([tokens, labels]), "%.10g", ",", header="a,b,c,d,label", comments="")
    else:
        np.savez(source := folder / "tokens.npz", x=tokens.astype(stored), y=labels)
    return scenario_in(
        TESTS, [{"count": 1}], data={"source": str(source), **data}, model={"kind": f"torch_nets:{name}", "l2": 0}
    )


@pytest.mark.parametrize("stored", ["int64", "uint8", "csv"])
@pytest.mark.parametrize("name", ["Tokens", "CastTokens"])
def test_tokens_arrive_whole_and_are_learned(tmp_path, name, stored):
    tokens = np.random.default_rng(0).integers(30, size=(600, 4))
    setup = set_up(token_scenario(tmp_path, name, stored, tokens))
    scenario, (shard,), test = setup.job.scenario, setup.split.shards, setup.split.test
    model = build_model(scenario, setup.job.shape)
    x, y = inputs(model, scenario, shard)
    assert x.dtype == np.float32 and np.array_equal(x, tokens[shard.rows])
    weights = model.descend(model.initial_weights(None), model.hold(x, y), [None] * 150, 2.0)[0]
    assert model.score(weights, prepare(model, scenario, test))[1] > 0.95 * len(test)


@pytest.mark.parametrize(
    ("name", "odd", "data", "message"),
    [
        ("Tokens", 30, {}, "model.kind: torch_nets:Tokens: fails on the data's tokens, which run from 0 to 30"),
        ("CastTokens", 30, {}, "run from 0 to 30"),
        ("Tokens", -1, {}, "run from -1 to 29"),
        ("Tokens", 2.5, {}, "whole numbers, but the data holds 2.5"),
        ("Tokens", 2**24 + 1, {}, "must be below 16,777,216"),
        ("Tokens", 3, {"scale": "standard"}, "data.scale: .* scaling would destroy"),
    ],
)
def test_one_bad_token_is_found_before_the_run(tmp_path, name, odd, data, message):
    tokens = np.random.default_rng(0).integers(30, size=(200, 4)).astype(float)
    tokens[117, 1] = odd
    with pytest.raises(InputError, match=message):
        set_up(token_scenario(tmp_path, name, "csv", tokens, **data))


@pytest.mark.parametrize("device", ["cuda:99", "gpu", "meta"])
def test_a_device_that_is_not_there_is_named(device):
    with pytest.raises(InputError, match=f"^model.device: PyTorch can't use '{device}' here [^\n]*$"):
        built("plain", device=device)


@pytest.mark.parametrize("name", ["plain", "normalised", "dense"])
def test_weights_and_shard_stay_on_the_device_through_a_round(name):
    on_cpu, weights = built(name)
    expected = on_cpu.descend(weights, on_cpu.hold(X, Y), BATCHES, RATE)
    with stand_in.Accelerator() as accelerator:
        model, same = built(name, device="meta")
        shard, crossings = model.hold(X, Y), []
        for batches in (BATCHES * 4, BATCHES):
            accelerator.crossings = 0
            result = model.descend(weights, shard, batches, RATE)
            crossings.append(accelerator.crossings)
        score = model.score(weights, model.prepare(X, Y))
    assert crossings == [4, 4]  # the weights and the positions go, and the weights and the losses come back
    assert np.array_equal(same, weights) and model.flops_per_sample == on_cpu.flops_per_sample
    np.testing.assert_allclose(result[0], expected[0], atol=1e-6)
    assert result[1] == pytest.approx(expected[1], rel=1e-5)
    assert score == pytest.approx(on_cpu.score(weights, on_cpu.prepare(X, Y)), rel=1e-5)


def test_preloading_runs_none_of_the_user_s_code_and_building_loads_no_compiler():
    program = """
import sys
from pathlib import Path
from data_helpers import scenario_in
from sidelink_shared.data.samples import Shape
from sidelink_shared.learning.models import build_model, preload

preload(scenario_in(Path("../examples").resolve(), model={"kind": "numpy_mlp:MLP"}))
print("torch" in sys.modules)
preload(scenario := scenario_in(Path.cwd(), model={"kind": "torch_nets:plain"}))
print("torch" in sys.modules, "torch_nets" in sys.modules)
build_model(scenario, Shape((6, 6), "float32", tuple("abc")))
print("torch._dynamo" in sys.modules)
"""
    printed = subprocess.run([sys.executable, "-c", program], cwd=TESTS, capture_output=True, text=True, check=True)
    assert printed.stdout.split() == ["False", "True", "False", "False"]
