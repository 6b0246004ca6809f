"""Any `torch.nn.Module` that gives logits, trained with the cross-entropy loss.

The weight vector is the trainable parameters, then the running statistics. Frozen parameters stay out of it: every
process builds the same ones from the seed.
"""

import math
import zlib
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn.functional import cross_entropy
from torch.nn.modules.batchnorm import _BatchNorm

from sidelink_shared import seeds
from sidelink_shared.config.scenario import Scenario
from sidelink_shared.errors import InputError
from sidelink_shared.learning.models import torch_survey
from sidelink_shared.learning.models.base import Batches, Labels, Matrix, Model, Vector
from sidelink_shared.learning.models.tokens import trial_tokens
from sidelink_shared.learning.models.torch_dense import Dense, dense_widths
from sidelink_shared.learning.models.torch_device import CPU, find_device, seeded
from sidelink_shared.learning.models.torch_survey import logits

Batch = tuple[Tensor, Tensor]  # laid out for the module, and on its device

_CHUNK_BYTES = 32 << 20  # of activations
_CACHED_BYTES = 2 << 20  # of activations; a CPU is up to five times quicker on chunks that stay in its cache
_USUAL_BATCH = 128  # samples; a mini-batch of this size is normalised whole


def adapt(found: Any, scenario: Scenario, trial_x: Matrix, classes: int) -> Model:
    model = TorchModel(found, scenario, trial_x, classes)
    return model if model.hidden is None else Dense(model, model.initial, model.hidden)


class TorchModel(Model):
    """The module is built and surveyed on the CPU, so its first weights and its FLOPs are the same for any device."""

    def __init__(self, found: Any, scenario: Scenario, trial_x: Matrix, classes: int) -> None:
        super().__init__(trial_x.shape[1:], classes, scenario.model.l2)
        self._seed = int(seeds.stream(scenario.seed, "weights").integers(1 << 32))
        make = torch_survey.maker(found, scenario.model.kind, self.features, classes)
        self._device = find_device(scenario.model.device)
        x, tokens = torch.tensor(trial_x), torch.tensor(trial_tokens(trial_x))
        self._layout, x, module = torch_survey.find_layout(make, x, tokens, self._seed)
        self._build = partial(torch_survey.build, make, x, self._seed)
        twin, state = self._build(), _state(module)
        if twin is module or not all(map(torch.equal, state.values(), _state(twin).values(), strict=False)):
            raise InputError("should make a new module each time, with random weights only from PyTorch's generator")
        self.whole_tokens = not x.is_floating_point()
        self.tokens = self.whole_tokens or torch_survey.truncates_input(twin, x)
        survey = torch_survey.survey(twin, self._layout(tokens) if self.tokens else x, classes, self.tokens)
        self.separable, self.random, self._writes_input = survey.separable, survey.random, survey.writes_input
        self.flops_per_sample = scenario.model.flops_per_sample or torch_survey.flops_per_sample(twin, x)
        fitting, cached = (int(room / survey.activation_bytes_per_sample) for room in (_CHUNK_BYTES, _CACHED_BYTES))
        self._chunk_samples = max(fitting, 1 if self.separable else _USUAL_BATCH)
        if self.separable and self._device == CPU:
            self._chunk_samples = min(self._chunk_samples, max(cached, _USUAL_BATCH))

        self._trained = [name for name, parameter in module.named_parameters() if parameter.requires_grad]
        self._statistics = [name for name in survey.changing_buffers if state[name].is_floating_point()]
        self._counters = {
            name: state[name].to(self._device, copy=True)
            for name in survey.changing_buffers
            if name not in self._statistics
        }
        self.initial = self._weights(module)
        self.statistics = sum(state[name].numel() for name in self._statistics)
        self._trained_size = self.initial.size - self.statistics
        as_stored = np.array_equal(x.flatten(), trial_x.ravel())
        self.hidden = dense_widths(module, self.features, classes) if as_stored and self._device == CPU else None
        self._idle = [module.to(self._device)]

    def initial_weights(self, rng: np.random.Generator) -> Vector:
        """The module's own initialisation, drawn from the scenario's seed."""
        return self.initial.copy()

    def prepare(self, x: Matrix, y: Labels) -> Batch:
        return self._layout(self._tensor(x)), self._tensor(y)

    def gradient(self, weights: Vector, batch: Batch) -> tuple[Vector, float]:
        """For a running statistic, the mean gradient is how far this batch lowers it."""
        with self._loaded(weights, training=True) as (module, parameters):
            loss = self._backward(module, parameters, *batch).item()
            state = _state(module)
            gradient = _flat([*map(_slope, parameters), *(state[name] for name in self._statistics)])
        statistics = slice(self._trained_size, None)
        gradient[statistics] = len(batch[1]) * (weights[statistics] - gradient[statistics])
        return gradient, loss

    def score(self, weights: Vector, batch: Batch) -> tuple[float, int]:
        losses, correct = self._evaluate(weights, batch)
        return float(losses.sum(dtype=np.float64)), correct

    def squared_loss(self, weights: Vector, x: Matrix, y: Labels) -> float:
        return float(np.square(self._evaluate(weights, self.prepare(x, y))[0], dtype=np.float64).sum())

    def penalty(self, weights: Vector) -> float:
        return super().penalty(weights[: self._trained_size])

    def step(self, weights: Vector, mean_gradient: Vector, learning_rate: float) -> Vector:
        """Running statistics move at their layer's own momentum, with no learning rate and no L2 term."""
        size = self._trained_size
        trained = super().step(weights[:size], mean_gradient[:size], learning_rate)
        return np.concatenate([trained, weights[size:] - mean_gradient[size:]])

    def hold(self, x: Matrix, y: Labels) -> Batch:
        return self.prepare(x, y)

    def descend(
        self, weights: Vector, shard: Batch, batches: Batches, learning_rate: float
    ) -> tuple[Vector, list[float]]:
        """The weights cross to the device once and back once, however many steps there are."""
        if not batches:
            return weights, []
        losses = []
        with self._loaded(weights, training=True) as (module, parameters):
            for x, y in self._picked(shard, batches):
                losses.append(self._backward(module, parameters, x, y))
                self._update(parameters, y.shape[0], learning_rate)
                self._reset_counters(module)
            return self._weights(module), _flat(losses).tolist()

    def _picked(self, shard: Batch, batches: Batches) -> Iterator[Batch]:
        (x, y), drawn = shard, [positions for positions in batches if positions is not None]
        picks = iter(torch.split(self._tensor(np.concatenate(drawn)), list(map(len, drawn))) if drawn else ())
        for positions in batches:
            yield shard if positions is None else (x.index_select(0, pick := next(picks)), y.index_select(0, pick))

    def _backward(self, module: nn.Module, parameters: list[Tensor], x: Tensor, y: Tensor) -> Tensor:
        """Leave the summed gradient in the parameters, and return the summed loss."""
        for parameter in parameters:
            parameter.grad = None
        losses = []
        noise = self._noise([*parameters, x, y])
        with noise, _by_running_statistics(module) if y.shape[0] == 1 else nullcontext():
            for chunk_x, chunk_y in self._chunks(x, y):
                loss = cross_entropy(logits(module, chunk_x), chunk_y, reduction="sum")
                loss.backward()  # type: ignore[no-untyped-call]
                losses.append(loss.detach())
        return sum(losses[1:], losses[0]) if losses else torch.zeros(())

    def _update(self, parameters: list[Tensor], samples: int, learning_rate: float) -> None:
        with torch.no_grad():
            slopes = list(map(_slope, parameters))
            if self.random:  # the next step's noise depends on every bit of the weights, so round as `step` does
                for parameter, slope in zip(parameters, slopes, strict=True):
                    parameter.sub_(learning_rate * (slope / samples + self.l2 * parameter))
                return
            if self.l2:
                torch._foreach_mul_(parameters, 1 - learning_rate * self.l2)
            torch._foreach_add_(parameters, slopes, alpha=-learning_rate / samples)

    def _evaluate(self, weights: Vector, batch: Batch) -> tuple[Vector, int]:
        """Each sample's loss, and how many are classified correctly."""
        losses, correct = [batch[1].new_empty(0, dtype=torch.float32)], batch[1].new_zeros(())
        with self._loaded(weights, training=False) as (module, _), self._noise([]):
            for x, y in self._chunks(*batch):
                output = logits(module, x)
                losses.append(cross_entropy(output, y, reduction="none"))
                correct += (output.argmax(dim=1) == y).sum()
        return _flat(losses), int(correct)

    def _noise(self, inputs: list[Tensor]) -> AbstractContextManager[None]:
        """Seeded from the step's own inputs, noise is new at each step and the same in any thread or process."""
        if not self.random:
            return nullcontext()
        bits = [tensor.detach().view(torch.int32) if tensor.is_floating_point() else tensor for tensor in inputs]
        sums = torch.stack([tensor.sum() for tensor in bits]).cpu().numpy().tobytes() if bits else b""
        return seeded(zlib.crc32(sums, self._seed), self._device)

    @contextmanager
    def _loaded(self, weights: Vector, training: bool) -> Iterator[tuple[nn.Module, list[Tensor]]]:
        """A module that holds `weights` and that no other thread is using, and its trainable parameters."""
        try:
            module = self._idle.pop()
        except IndexError:
            module = self._build().to(self._device)
        state = _state(module)
        names = self._trained + self._statistics
        parts = torch.split(self._tensor(weights), [state[name].numel() for name in names])
        with torch.no_grad():
            for name, part in zip(names, parts, strict=True):
                state[name].copy_(part.view(state[name].shape))
                if name.endswith("running_var"):  # a user's own strategy can carry a variance below zero
                    state[name].clamp_(min=0)
        self._reset_counters(module)
        module.train(training)
        with torch.set_grad_enabled(training):
            yield module, [state[name] for name in self._trained]
        self._idle.append(module)

    def _reset_counters(self, module: nn.Module) -> None:
        """Integer buffers are not among the weights, so no step may depend on what an earlier one left in them."""
        for name, first in self._counters.items():
            module.get_buffer(name).copy_(first)

    def _weights(self, module: nn.Module) -> Vector:
        return _flat(map(_state(module).__getitem__, self._trained + self._statistics))

    def _chunks(self, x: Tensor, y: Tensor) -> Iterable[Batch]:
        """Equal parts of a batch."""
        count = math.ceil(y.shape[0] / self._chunk_samples)
        chunks = zip(x.tensor_split(count), y.tensor_split(count), strict=True) if count > 1 else [(x, y)] * count
        return ((x.clone(), y) for x, y in chunks) if self._writes_input else chunks

    def _tensor(self, array: NDArray[Any]) -> Tensor:
        return torch.from_numpy(np.require(array, requirements=("C", "W"))).to(self._device)


def _state(module: nn.Module) -> dict[str, Tensor]:
    return {**dict(module.named_parameters()), **dict(module.named_buffers())}


def _slope(parameter: Tensor) -> Tensor:
    slope = parameter.grad
    return torch.zeros_like(parameter) if slope is None else slope.to_dense() if slope.is_sparse else slope


def _flat(tensors: Iterable[Tensor]) -> Vector:
    return torch.cat([tensor.detach().reshape(-1) for tensor in tensors]).cpu().numpy()


@contextmanager
def _by_running_statistics(module: nn.Module) -> Iterator[None]:
    """One sample has no spread of its own to be normalised by."""
    for layer in module.modules():
        if isinstance(layer, _BatchNorm):
            layer.eval()
    yield
    module.train()
