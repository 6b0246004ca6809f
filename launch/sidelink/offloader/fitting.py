"""Fitting networks to labels in PyTorch: ours, and the one that Meng section 2.2 describes."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import pairwise

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from sidelink.offloader import Progress
from sidelink_shared.offload.network import Layer
from sidelink_shared.offload.task import PLACEMENTS

BATCH = 512
WARM_UP = 0.1  # the share of the steps over which the learning rate rises
HIDDEN, LEARNING_RATE, WEIGHT_DECAY = (192, 192, 192), 4e-3, 0.02
PAPER_HIDDEN = (1024, 512)
PAPER_LEARNING_RATE, PAPER_L2 = 1e-3, 1e-6  # the paper gives neither
MIN_SPREAD = 0.01  # keeps a nearly constant input from being magnified

Inputs = NDArray[np.float32]
Labels = NDArray[np.int64]


def fit_ours(inputs: Inputs, labels: Labels, epochs: int, rng: np.random.Generator, progress: Progress) -> list[Layer]:
    """Layers for `Network`, with the inputs' normalisation folded into the first."""
    mean, spread = _normalisation(inputs)
    with _repeatable(rng):
        model = _perceptron(inputs.shape[1], HIDDEN)
        optimiser = torch.optim.AdamW(model.parameters(), LEARNING_RATE, weight_decay=WEIGHT_DECAY, fused=True)
        _fit(model, optimiser, (inputs - mean) / spread, labels, epochs, progress)
    (weights, biases), *rest = [(layer["weight"].numpy(), layer["bias"].numpy()) for layer in _linear_states(model)]
    return [(weights / spread, biases - weights @ (mean / spread)), *rest]


def fit_papers(
    sizes: Inputs, labels: Labels, epochs: int, rng: np.random.Generator, progress: Progress
) -> Callable[[Inputs], Labels]:
    """The paper's classifier: nine normalised sizes in, sigmoid outputs under the softmax, and L2 in the loss."""
    mean, spread = _normalisation(sizes)
    with _repeatable(rng):
        logits = _perceptron(sizes.shape[1], PAPER_HIDDEN)
        optimiser = torch.optim.Adam(logits.parameters(), PAPER_LEARNING_RATE, weight_decay=PAPER_L2, fused=True)
        _fit(nn.Sequential(logits, nn.Sigmoid()), optimiser, (sizes - mean) / spread, labels, epochs, progress)
    logits.requires_grad_(False)
    # The sigmoid keeps the order, but would round the leading classes to a tie at 1.
    return lambda unseen: logits(torch.from_numpy((unseen - mean) / spread)).argmax(dim=-1).numpy()


def _fit(
    model: nn.Module, optimiser: torch.optim.Optimizer, inputs: Inputs, labels: Labels, epochs: int, progress: Progress
) -> None:
    x, y = torch.from_numpy(inputs), torch.from_numpy(labels)
    steps = epochs * math.ceil(len(x) / BATCH)
    warm_up = math.ceil(WARM_UP * steps)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimiser, lambda step: min((step + 1) / warm_up, 1 - step / steps))
    for epoch in range(epochs):
        for rows in torch.randperm(len(x)).split(BATCH):  # type: ignore[no-untyped-call]
            optimiser.zero_grad()
            nn.functional.cross_entropy(model(x[rows]), y[rows]).backward()  # type: ignore[no-untyped-call]
            optimiser.step()
            schedule.step()
        progress("Network", epoch + 1, epochs)


def _perceptron(inputs: int, hidden: tuple[int, ...]) -> nn.Sequential:
    layers = [layer for shape in pairwise((inputs, *hidden)) for layer in (nn.Linear(*shape), nn.ReLU())]
    return nn.Sequential(*layers, nn.Linear(hidden[-1], len(PLACEMENTS)))


def _linear_states(model: nn.Sequential) -> list[dict[str, torch.Tensor]]:
    return [layer.state_dict() for layer in model if isinstance(layer, nn.Linear)]


def _normalisation(inputs: Inputs) -> tuple[Inputs, Inputs]:
    return inputs.mean(axis=0), np.maximum(inputs.std(axis=0), MIN_SPREAD)


@contextmanager
def _repeatable(rng: np.random.Generator) -> Iterator[None]:
    """Seeded, and on one thread, so that the number of cores changes no sum. The caller's settings come back."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)  # the scores of hopeless placements underflow, which is slow
    try:
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(int(rng.integers(2**63)))
            yield
    finally:
        torch.set_flush_denormal(False)
        torch.set_num_threads(threads)
