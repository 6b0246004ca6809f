"""A PyTorch module that is only linear layers and ReLUs, computed by the built-in network.

On a mini-batch, autograd's bookkeeping takes longer than such a network's arithmetic.
"""

import math

import numpy as np
from torch import nn

from sidelink_shared.learning.models.base import Batches, Labels, Matrix, Model, Vector
from sidelink_shared.learning.models.mlp import MLP, Part

_HOOKS = ("_forward_pre_hooks", "_forward_hooks", "_backward_pre_hooks", "_backward_hooks")


def dense_widths(module: nn.Module, features: tuple[int, ...], classes: int) -> tuple[int, ...] | None:
    """The hidden layers' widths, if the module is sure to compute what `MLP` does. No code of the user's may run."""
    layers = list(module.children()) if type(module) is nn.Sequential else [module]
    if layers and type(layers[0]) is nn.Flatten:
        layers.pop(0)
    linear = [layer for layer in layers[::2] if type(layer) is nn.Linear]
    if [type(layer) for layer in layers] != [nn.Linear, nn.ReLU] * (len(linear) - 1) + [nn.Linear]:
        return None
    parameters = list(module.parameters())
    plain = (
        len(list(module.modules())) == len(list(module.named_modules(remove_duplicate=False)))
        and list(map(id, parameters)) == [id(p) for layer in linear for p in (layer.weight, layer.bias)]
        and all(type(p) is nn.Parameter and p.requires_grad and not p._backward_hooks for p in parameters)
        and not any("forward" in vars(m) or any(getattr(m, hooks) for hooks in _HOOKS) for m in module.modules())
    )
    widths = [linear[0].weight.shape[1], *(layer.weight.shape[0] for layer in linear)]
    return tuple(widths[1:-1]) if plain and (widths[0], widths[-1]) == (math.prod(features), classes) else None


class Dense(Model):
    """The weights keep PyTorch's order: each layer's (outputs, inputs) matrix, and then its biases."""

    def __init__(self, like: Model, initial: Vector, hidden: tuple[int, ...]) -> None:
        super().__init__(like.features, like.classes, like.l2)
        self.flops_per_sample, self._initial = like.flops_per_sample, initial
        self._network = MLP(like.features, like.classes, like.l2, hidden)
        places, start = [], 0
        for rows, outputs in self._network.shapes:
            layer = np.arange(start, start := start + rows * outputs)
            places += [layer[:-outputs].reshape(outputs, -1).T.ravel(), layer[-outputs:]]
        self._to_network = np.concatenate(places)
        self._from_network = np.empty_like(self._to_network)
        self._from_network[self._to_network] = np.arange(start)

    def initial_weights(self, rng: np.random.Generator) -> Vector:
        return self._initial.copy()

    def prepare(self, x: Matrix, y: Labels) -> list[Part]:
        return self._network.prepare(x, y)

    def gradient(self, weights: Vector, batch: list[Part]) -> tuple[Vector, float]:
        gradient, loss = self._network.gradient(weights[self._to_network], batch)
        return gradient[self._from_network], loss

    def score(self, weights: Vector, batch: list[Part]) -> tuple[float, int]:
        return self._network.score(weights[self._to_network], batch)

    def squared_loss(self, weights: Vector, x: Matrix, y: Labels) -> float:
        return self._network.squared_loss(weights[self._to_network], x, y)

    def hold(self, x: Matrix, y: Labels) -> Part:
        return self._network.hold(x, y)

    def descend(
        self, weights: Vector, shard: Part, batches: Batches, learning_rate: float
    ) -> tuple[Vector, list[float]]:
        trained, losses = self._network.descend(weights[self._to_network], shard, batches, learning_rate)
        return trained[self._from_network], losses
