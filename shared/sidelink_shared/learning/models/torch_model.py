"""Any PyTorch classifier as a Model, with the cross-entropy loss.

The weight vector is the trainable parameters, then the running statistics. Frozen parameters stay out of it: every
process builds the same ones from the seed.
"""

import math
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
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
from sidelink_shared.learning.models.base import Model, Vector
from sidelink_shared.learning.models.torch_survey import logits, seeded

Batch = tuple[Vector, NDArray[np.int64]]

_CHUNK_BYTES = 32 << 20  # of activations
_LEAST_NORMALISED_CHUNK = 128  # samples; a usual mini-batch is normalised whole


class TorchModel(Model):
    def __init__(self, found: Any, scenario: Scenario, trial_x: Vector, classes: int) -> None:
        super().__init__(trial_x.shape[1:], classes, scenario.model.l2)
        self._seed = int(seeds.stream(scenario.seed, "weights").integers(1 << 32))
        x = torch.tensor(trial_x)
        make = torch_survey.maker(found, scenario.model.kind, self.features, classes)
        self._layout, module = torch_survey.find_layout(make, x, self._seed)
        self._build = partial(torch_survey.build, make, self._layout, x, self._seed)
        twin = self._build()
        if twin is module or not all(map(torch.equal, _state(module).values(), _state(twin).values())):
            raise InputError("should make a new module each time, with random weights only from PyTorch's generator")
        survey = torch_survey.survey(twin, self._layout(x), classes)
        self.separable, self.random = survey.separable, survey.random
        self.flops_per_sample = scenario.model.flops_per_sample or torch_survey.flops_per_sample(twin, self._layout(x))
        least = 1 if self.separable else _LEAST_NORMALISED_CHUNK
        self._chunk_samples = max(least, int(_CHUNK_BYTES / survey.activation_bytes_per_sample))

        state = _state(module)
        self._trained = [name for name, parameter in module.named_parameters() if parameter.requires_grad]
        self._statistics = [name for name in survey.changing_buffers if state[name].is_floating_point()]
        self._counters = {name: state[name].clone() for name in survey.changing_buffers if name not in self._statistics}
        self._trained_size = sum(state[name].numel() for name in self._trained)
        self.statistics = sum(state[name].numel() for name in self._statistics)
        self._initial = _flat([state[name] for name in self._trained + self._statistics])
        self._idle = [module]

    def initial_weights(self, rng: np.random.Generator) -> Vector:
        """The module's own initialisation, drawn from the scenario's seed."""
        return self._initial.copy()

    def gradient(self, weights: Vector, batch: Batch) -> tuple[Vector, float]:
        """For a running statistic, the mean gradient is how far this batch lowers it."""
        loss = 0.0
        noise = seeded(_checksum(self._seed, weights, *batch)) if self.random else nullcontext()
        with self._loaded(weights) as module, noise, torch.enable_grad():
            module.train().zero_grad()
            for x, y in self._chunks(batch):
                if len(y) == 1:  # one sample has no spread of its own to be normalised by
                    _use_running_statistics(module)
                chunk_loss = cross_entropy(logits(module, x), y, reduction="sum")
                chunk_loss.backward()  # type: ignore[no-untyped-call]
                loss += chunk_loss.item()
            state = _state(module)
            slopes = [
                torch.zeros_like(p) if p.grad is None else p.grad.to_dense()
                for p in map(state.__getitem__, self._trained)
            ]
            gradient = _flat(slopes + [state[name] for name in self._statistics])
        statistics = slice(self._trained_size, None)
        gradient[statistics] = len(batch[1]) * (weights[statistics] - gradient[statistics])
        return gradient, loss

    def score(self, weights: Vector, batch: Batch) -> tuple[float, int]:
        loss, correct = 0.0, 0
        with self._loaded(weights) as module, seeded(self._seed) if self.random else nullcontext(), torch.no_grad():
            module.eval()
            for x, y in self._chunks(batch):
                output = logits(module, x)
                loss += cross_entropy(output, y, reduction="sum").item()
                correct += int((output.argmax(dim=1) == y).sum())
        return loss, correct

    def penalty(self, weights: Vector) -> float:
        return super().penalty(weights[: self._trained_size])

    def step(self, weights: Vector, mean_gradient: Vector, learning_rate: float) -> Vector:
        """Running statistics move at their layer's own momentum, with no learning rate and no L2 term."""
        size = self._trained_size
        trained = super().step(weights[:size], mean_gradient[:size], learning_rate)
        return np.concatenate([trained, weights[size:] - mean_gradient[size:]])

    @contextmanager
    def _loaded(self, weights: Vector) -> Iterator[nn.Module]:
        """A module that holds `weights`, and that no other thread is using."""
        try:
            module = self._idle.pop()
        except IndexError:
            module = self._build()
        state = _state(module)
        names = self._trained + self._statistics
        parts = torch.tensor(weights).split([state[name].numel() for name in names])  # type: ignore[no-untyped-call]
        with torch.no_grad():
            for name, part in (*zip(names, parts, strict=True), *self._counters.items()):
                state[name].copy_(part.view(state[name].shape))
                if name.endswith("running_var"):  # a server optimiser's momentum can carry a variance below zero
                    state[name].clamp_(min=0)
        yield module
        self._idle.append(module)

    def _chunks(self, batch: Batch) -> Iterator[tuple[Tensor, Tensor]]:
        """Equal parts of a batch, as copies, because a module may write to its input."""
        if count := math.ceil(len(batch[1]) / self._chunk_samples):
            for x, y in zip(np.array_split(batch[0], count), np.array_split(batch[1], count), strict=True):
                yield self._layout(torch.tensor(x)), torch.tensor(y)


def _state(module: nn.Module) -> dict[str, Tensor]:
    return {**dict(module.named_parameters()), **dict(module.named_buffers())}


def _flat(tensors: list[Tensor]) -> Vector:
    return torch.cat([tensor.detach().reshape(-1) for tensor in tensors]).numpy()


def _checksum(seed: int, *arrays: NDArray[Any]) -> int:
    """Noise is seeded from the step's own inputs, so it is new at each step and the same in any thread or process."""
    for array in arrays:
        seed = zlib.crc32(np.ascontiguousarray(array).data, seed)
    return seed


def _use_running_statistics(module: nn.Module) -> None:
    for layer in module.modules():
        if isinstance(layer, _BatchNorm):
            layer.eval()
