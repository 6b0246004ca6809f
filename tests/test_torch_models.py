"""The PyTorch adapter, against plain PyTorch."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from data_helpers import scenario_in
from sidelink_shared.data.samples import Shape
from sidelink_shared.errors import InputError
from sidelink_shared.learning.models import build_model

torch = pytest.importorskip("torch")
torch_nets = pytest.importorskip("torch_nets")

X, Y = np.random.default_rng(0).random((40, 6, 6), np.float32), np.arange(40) % 3
L2, RATE = 0.01, 0.1


def built(name, seed=0, labels="abc", features=(6, 6)):
    scenario = scenario_in(Path(__file__).parent, seed=seed, model={"kind": f"torch_nets:{name}", "l2": L2})
    model = build_model(scenario, Shape(features, "float32", tuple(labels)))
    return model, model.initial_weights(np.random.default_rng(seed))


def vector(module):
    statistics = [buffer for buffer in module.buffers() if buffer.is_floating_point()]
    return torch.nn.utils.parameters_to_vector([*module.parameters(), *statistics]).detach().numpy()


@pytest.mark.parametrize(("name", "separable"), [("plain", True), ("normalised", False)])
def test_steps_equal_pytorch_s_own_sgd(name, separable):
    model, weights = built(name)
    assert model.separable == separable
    module = getattr(torch_nets, name)()
    torch.nn.utils.vector_to_parameters(torch.tensor(weights), module.parameters())
    optimiser = torch.optim.SGD(module.parameters(), lr=RATE, weight_decay=L2)
    x, y = torch.tensor(X[:, None]), torch.tensor(Y)
    for _ in range(5):
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(module(x), y).backward()
        optimiser.step()
        weights = model.step(weights, model.gradient(weights, (X, Y))[0] / len(Y), RATE)
    np.testing.assert_allclose(weights, vector(module), atol=1e-5)
    output = module.eval()(x)
    loss = torch.nn.functional.cross_entropy(output, y, reduction="sum").item()
    assert model.score(weights, (X, Y)) == (pytest.approx(loss, rel=1e-4), (output.argmax(1) == y).sum())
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
        together = list(pool.map(lambda w: twin.gradient(w, (X, Y))[0], steps))
    assert np.array_equal(together, [model.gradient(w, (X, Y))[0] for w in steps])
    assert torch.equal(state, torch.get_rng_state())


def test_dropout_is_on_in_training_new_at_each_step_and_off_in_scoring():
    (model, weights), (plain, _) = built("dropout"), built("plain")
    assert model.separable
    assert model.score(weights, (X, Y)) == plain.score(weights, (X, Y))
    losses = [model.gradient(w, (X, Y))[1] for w in (weights, np.nextafter(weights, 1))]
    assert np.diff(np.sort([*losses, plain.gradient(weights, (X, Y))[1]])).min() > 1e-3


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
        gradient = chunked.gradient(weights, (X, Y))[0]
    assert max(sizes) <= 10
    np.testing.assert_allclose(gradient, whole.gradient(weights, (X, Y))[0], atol=1e-5)


def test_batch_normalisation_survives_one_sample_and_a_negative_variance():
    model, weights = built("normalised")
    weights[-5:] = -0.1
    assert np.isfinite(model.gradient(weights, (X[:1], Y[:1]))[0]).all()
    assert np.isfinite(model.score(weights, (X, Y))[0])


def test_any_mixing_of_samples_is_noticed_and_the_batch_is_left_alone():
    (model, weights), x = built("Centred"), X.copy()
    model.gradient(weights, (x, Y))
    assert not model.separable
    assert np.array_equal(x, X)


def test_one_output_is_logistic_regression():
    model, weights = built("one_logit", labels="ab")
    z = X.reshape(40, 36) @ weights[:36] + weights[36]
    assert model.score(weights, (X, Y % 2))[0] == pytest.approx((np.log1p(np.exp(z)) - Y % 2 * z).sum(), rel=1e-5)


def test_channels_last_images_are_turned():
    (turned, weights), (model, _) = built("plain", features=(6, 6, 1)), built("plain")
    assert turned.score(weights, (X[..., None], Y)) == model.score(weights, (X, Y))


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
