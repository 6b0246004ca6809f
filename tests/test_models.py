"""The built-in models and users' NumPy models."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from data_helpers import scenario_in, split_of, trained_accuracy
from sidelink_shared.data.samples import Samples, Shape
from sidelink_shared.errors import InputError
from sidelink_shared.learning.models import Model, build_model, prepare
from sidelink_shared.learning.models.softmax import Softmax

EXAMPLES = Path(__file__).parent.parent / "examples"
SHAPE = Shape((2, 3), "float32", ("a", "b", "c"))
RNG = np.random.default_rng(0)
X = RNG.normal(size=(9, 2, 3)).astype(np.float32) * np.array([1, 0, 1], np.float32)
Y = np.arange(9) % 3


def built(kind, folder=EXAMPLES, shape=SHAPE, **keys):
    return build_model(scenario_in(folder, model={"kind": kind, **keys}), shape)


def with_blank_features(rng, samples):
    """Each class leaves some features at zero, and every class leaves the first and the last."""
    y, used = rng.integers(3, size=samples), rng.random((3, 12)) < 0.6
    used[:, [0, -1]] = False
    return (rng.normal(size=(samples, 12)) * used[y]).astype("f4"), y


def test_losses_match_their_formulas():
    flat, own = X.reshape(9, 6), np.eye(3)[Y]
    w = np.random.default_rng(1).normal(size=(3, 7)).astype(np.float32)
    hinge, logits = flat @ w[:, :6].T, flat @ w[:, :6].T + w[:, 6]
    expected = {
        "ssvm": (w[:, :6], (np.maximum(0, 1 - (2 * own - 1) * hinge) ** 2).sum() / 2, hinge),
        "softmax": (w, -np.log((np.exp(logits) * own).sum(1) / np.exp(logits).sum(1)).sum(), logits),
    }
    for kind, (weights, loss, outputs) in expected.items():
        model = built(kind)
        score = model.score(weights.ravel(), model.prepare(X, Y))
        assert score == (pytest.approx(loss, rel=1e-5), (outputs.argmax(1) == Y).sum())


@pytest.mark.parametrize("kind", ["ssvm", "softmax", "mlp", "numpy_mlp:MLP"])
def test_gradients_match_finite_differences(kind):
    model, rng = built(kind), np.random.default_rng(2)
    weights, batch = rng.normal(0, 0.3, model.initial_weights(rng).size), model.prepare(X, Y)
    gradient, loss = model.gradient(weights, batch)
    slopes = [(model.score(weights + nudge, batch)[0] - loss) / 1e-7 for nudge in 1e-7 * np.eye(weights.size)]
    np.testing.assert_allclose(gradient, slopes, atol=1e-4)


def test_softmax_survives_huge_logits():
    model = built("softmax")
    gradient, loss = model.gradient(np.arange(21, dtype=np.float32) * 1e4, model.prepare(X, Y))
    assert np.isfinite(gradient).all() and np.isfinite(loss)


@pytest.mark.parametrize("kind", ["ssvm", "softmax", "mlp"])
def test_ten_class_mnist_is_learned(kind):
    scenario = scenario_in(
        EXAMPLES, [{"count": 2, "samples": 500}], model={"kind": kind}, training={"learning_rate": 0.04}
    )
    assert trained_accuracy(scenario) > 0.8


def test_parity_uses_the_labels_own_values(tmp_path):
    scenario = scenario_in(tmp_path, data={"task": "parity"})
    model = build_model(scenario, Shape((1,), "uint8", ("-3", "2", "4", "7")))
    samples = Samples(np.full((4, 1), 255, np.uint8), np.arange(4), np.arange(4))
    gradients = [
        model.gradient(np.zeros(1, np.float32), prepare(model, scenario, samples[n : n + 1]))[0] for n in range(4)
    ]
    assert np.concatenate(gradients).tolist() == [1, -1, -1, 1]
    (tmp_path / "d.csv").write_text("a,label\n1,cat\n2,3\n")
    with pytest.raises(InputError, match="parity needs whole-number labels, not 'cat'"):
        split_of(scenario_in(tmp_path, data={"task": "parity", "source": "d.csv"}))


def test_too_many_weights_are_refused_before_they_are_made():
    with pytest.raises(InputError, match="10,000,000,000 weights are past the limit"):
        built("ssvm", shape=Shape((10**7,), "uint8", tuple(map(str, range(1000)))))


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (
            "def gradient(s, w, b): g, l = super().gradient(w, b); return g / len(b[0].x), l",
            "sums over the samples, not means",
        ),
        (
            "def score(s, w, b): l, n = super().score(w, b); return l / len(b[0].x), n",
            "sums over the samples, not means",
        ),
        ("def gradient(s, w, b): return super().gradient(w, b)[0]", "should return the gradient and the loss"),
        ("def gradient(s, w, b): return np.zeros(21), 0.0", r"float32 array of shape \(21,\), not float64"),
        ("def gradient(s, w, b): return w * np.nan, 0.0", "gradient gave NaN"),
        ("def gradient(s, w, b): return 1 / 0", "ZeroDivisionError"),
        ("def score(s, w, b): return 1.0, 0.5", "count the correct samples as an int"),
        ("def step(s, w, g, rate): w -= g; return w", "should not change the weights"),
        ("def initial_weights(s, rng): return np.random.rand(21).astype('f')", "only from the generator"),
        ("def __init__(s, *a): super().__init__(*a); del s.flops_per_sample", "should set flops_per_sample"),
    ],
)
def test_a_faulty_model_is_caught_when_it_is_built(tmp_path, fault, message):
    module = f"faulty_{abs(hash(fault))}"
    header = (
        "import numpy as np\nfrom sidelink_shared.learning.models.softmax import Softmax\nclass Mine(Softmax):\n    "
    )
    (tmp_path / f"{module}.py").write_text(header + fault)
    with pytest.raises(InputError, match=f"model.kind: {module}:Mine: .*{message}"):
        built(f"{module}:Mine", tmp_path)


@pytest.mark.parametrize(("kind", "message"), [("absent:Net", "No module named"), ("math:pi", "subclass of Model")])
def test_a_wrong_reference_is_explained(kind, message):
    with pytest.raises(InputError, match=message):
        built(kind)


@pytest.mark.parametrize("seed", range(5))
def test_columns_that_are_nearly_all_zeros_give_the_plain_gradient(seed):
    rng = np.random.default_rng(seed)
    x = (rng.normal(size=(1500, 40)) * (rng.random((1500, 40)) < rng.choice([0, 0.001, 0.02, 0.5], 40))).astype("f4")
    y, weights = rng.integers(2, size=1500), rng.normal(size=40).astype("f4")
    model = built("ssvm", shape=Shape((40,), "float32", ("a", "b")))
    batch = model.prepare(x, y)
    slack = np.maximum(0, 1 - (1 - 2 * y) * (x.astype(float) @ weights))
    gradient, loss = model.gradient(weights, batch)
    assert batch.rest.nnz and loss == pytest.approx(slack @ slack / 2, rel=1e-5)
    np.testing.assert_allclose(gradient, -(slack * (1 - 2 * y)) @ x, rtol=1e-4, atol=1e-3)


def test_the_mlp_matches_its_formula_and_counts_its_products():
    model, rng = built("mlp", hidden=[5, 4]), np.random.default_rng(3)
    layers = [rng.normal(size=shape).astype("f4") for shape in [(7, 5), (6, 4), (5, 3)]]
    outputs = X.reshape(9, 6) @ layers[0][:-1] + layers[0][-1]
    for layer in layers[1:]:
        outputs = np.maximum(outputs, 0) @ layer[:-1] + layer[-1]
    loss = (np.logaddexp.reduce(outputs, axis=1) - outputs[np.arange(9), Y]).sum()
    score = model.score(np.concatenate([layer.ravel() for layer in layers]), model.prepare(X, Y))
    assert score == (pytest.approx(loss, rel=1e-5), (outputs.argmax(1) == Y).sum())
    assert model.flops_per_sample == 4 * 6 * 5 + 6 * (5 * 4 + 4 * 3)
    first, again, other = (model.initial_weights(np.random.default_rng(seed)) for seed in (0, 0, 1))
    assert np.array_equal(first, again) and not np.array_equal(first, other)


@pytest.mark.parametrize("samples", [300, 3100])
@pytest.mark.parametrize("kind", ["ssvm", "softmax", "mlp"])
def test_a_large_batch_gives_the_sum_of_small_ones(kind, samples):
    rng, model = np.random.default_rng(samples), built(kind, shape=Shape((12,), "float32", tuple("abc")), hidden=[5, 4])
    (x, y), weights = (
        with_blank_features(rng, samples),
        rng.normal(0, 0.5, model.initial_weights(rng).size).astype("f4"),
    )
    whole, small = model.prepare(x, y), [model.prepare(x[n : n + 50], y[n : n + 50]) for n in range(0, samples, 50)]
    for method in (model.gradient, model.score):
        parts = sum(np.hstack(method(weights, batch), dtype=float) for batch in small)
        np.testing.assert_allclose(np.hstack(method(weights, whole), dtype=float), parts, rtol=1e-4, atol=1e-3)
    assert model.squared_loss(weights, x, y) == pytest.approx(Model.squared_loss(model, weights, x, y), rel=1e-5)


@pytest.mark.parametrize(("samples", "l2"), [(40, 0), (40, 0.3), (300, 0), (300, 0.3)])
@pytest.mark.parametrize("kind", ["ssvm", "softmax", "mlp", "numpy_mlp:MLP"])
def test_descent_in_any_thread_equals_a_loop_of_gradients_and_steps(kind, samples, l2):
    rng = np.random.default_rng(samples)
    model, (x, y) = built(kind, shape=Shape((12,), "float32", tuple("abc")), l2=l2), with_blank_features(rng, samples)
    weights = expected = rng.normal(0, 0.5, model.initial_weights(rng).size).astype("f4")
    weights.flags.writeable = x.flags.writeable = False
    batches, losses = [*np.array_split(rng.permutation(samples), 7), None, np.array([3]), None], []
    for positions in batches:
        rows = np.arange(samples) if positions is None else positions
        gradient, loss = model.gradient(expected, model.prepare(x[rows], y[rows]))
        expected = expected - np.float32(0.05) * (gradient / len(rows) + np.float32(l2) * expected)
        losses.append(loss)
    shard = model.hold(x, y)
    with ThreadPoolExecutor(3) as pool:
        for result in pool.map(lambda _: model.descend(weights, shard, batches, 0.05), range(6)):
            np.testing.assert_allclose(result[0], expected, atol=1e-5)
            assert result[0].dtype == np.float32 and result[1] == pytest.approx(losses, rel=1e-4)


def test_a_subclass_s_own_step_and_score_are_not_passed_over():
    class Still:
        def step(self, weights, mean_gradient, learning_rate):
            return weights + 1

    class Mine(Still, Softmax):
        def score(self, weights, batch):
            return 2.0, 0

    model, weights = Mine((2, 3), 3, 0.0), np.zeros(21, "f4")
    assert (model.descend(weights, model.hold(X, Y), [None, np.arange(4)], 0.1)[0] == 2).all()
    assert model.squared_loss(weights, X, Y) == 9 * 4


@pytest.mark.parametrize("kind", ["mlp", "numpy_mlp:MLP"])
def test_a_numpy_model_is_refused_a_gpu(kind):
    with pytest.raises(InputError, match=f"^model.device: {kind} is a NumPy model"):
        built(kind, device="cuda")
