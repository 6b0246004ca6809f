"""PyTorch modules as users write them, for samples of shape (6, 6) and three classes."""

import numpy as np
import torch
from torch import nn


def conv(*middle):
    return nn.Sequential(nn.Conv2d(1, 4, 3), *middle, nn.ReLU(), nn.Flatten(), nn.Linear(64, 3))


def plain():
    return conv()


def deep():
    layers = [nn.Conv2d(1, 32, 3, padding=1), nn.Tanh(), nn.Conv2d(32, 64, 3, padding=1), nn.Tanh()]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(4), nn.Flatten(), nn.Linear(1024, 3))


def dropout():
    return conv(nn.Dropout(0.5))


def normalised():
    return nn.Sequential(nn.Flatten(), nn.Linear(36, 5), nn.BatchNorm1d(5), nn.ReLU(), nn.Linear(5, 3))


def frozen():
    module = conv()
    module[0].requires_grad_(False)
    return module


def lazy(classes):
    return nn.Sequential(nn.Flatten(), nn.LazyLinear(classes))


def flat():
    return nn.Linear(36, 3)


def one_logit():
    return nn.Linear(36, 1)


instance = frozen()


class Recurrent(nn.Module):
    def __init__(self, features, num_classes):
        super().__init__()
        self.cell, self.head = nn.LSTM(features[1], 16, batch_first=True), nn.Linear(16, num_classes)

    def forward(self, x):
        return self.head(self.cell(x)[0][:, -1])


class RecurrentDropout(Recurrent):
    def __init__(self, features, num_classes):
        super().__init__(features, num_classes)
        self.cell = nn.LSTM(features[1], 16, num_layers=2, dropout=0.5, batch_first=True)


class Centred(nn.Linear):
    def __init__(self):
        super().__init__(36, 3)

    def forward(self, x):
        x -= x.mean(dim=0)
        return super().forward(x)


class Wrapped(nn.Module):
    """Hides a network from the shortcut for plain stacks of linear layers."""

    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def forward(self, x):
        return self.inner(x)


def dense():
    return nn.Sequential(nn.Flatten(), nn.Linear(36, 8), nn.ReLU(), nn.Linear(8, 5), nn.ReLU(), nn.Linear(5, 3))


def wrapped_dense():
    return Wrapped(dense())


def colour_dense():
    return nn.Sequential(nn.Flatten(), nn.Linear(36, 3))


def hooked_dense():
    module = dense()
    module[1].register_forward_hook(lambda layer, inputs, output: 2 * output)
    return module


def tied_dense():
    module = nn.Sequential(nn.Linear(36, 36), nn.ReLU(), nn.Linear(36, 36), nn.ReLU(), nn.Linear(36, 3))
    module[2].weight = module[0].weight
    return module


def unbiased_dense():
    return nn.Linear(36, 3, bias=False)


def wide_dense():
    return nn.Linear(36, 4)


def cumulative():
    return conv(nn.BatchNorm2d(4, momentum=None))


def unused():
    module = Wrapped(plain())
    module.spare = nn.Linear(2, 2)
    return module


def after_a_convolution(layer, values):
    return nn.Sequential(nn.Conv2d(1, 4, 3), layer, nn.Flatten(), nn.Linear(values, 3))


def grouped():
    return after_a_convolution(nn.Conv2d(4, 6, 3, groups=2), 6 * 4)


def depthwise():
    return after_a_convolution(nn.Conv2d(4, 4, 3, padding=1, groups=4), 4 * 16)


def transposed():
    return after_a_convolution(nn.ConvTranspose2d(4, 6, 3, stride=2, groups=2), 6 * 81)


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.places, self.head = nn.Embedding(6, 6), nn.Linear(36, 3)
        self.block = nn.TransformerEncoderLayer(6, 2, 8, dropout=0, batch_first=True)

    def forward(self, x):
        return self.head(self.block(x + self.places(torch.arange(6.0, device=x.device).long())).flatten(1))


class Tokens(nn.Module):
    def __init__(self, features, classes):
        super().__init__()
        self.embed, self.head = nn.Embedding(30, 8, sparse=True), nn.Linear(8 * features[0], classes)

    def forward(self, x):
        return self.head(self.embed(x).flatten(1))


class CastTokens(Tokens):
    def forward(self, x):
        return super().forward(x.long())


class PixelLevels(Tokens):
    def forward(self, x):
        return super().forward((x * 20).long())


def wrong_size():
    return nn.Linear(35, 3)


def two_outputs():
    return nn.Linear(36, 2)


def probabilities():
    return nn.Sequential(flat(), nn.Softmax(dim=1))


def all_frozen():
    return flat().requires_grad_(False)


def unseeded():
    module = flat()
    module.bias.data = torch.tensor(np.random.default_rng().random(3))
    return module


def no_module():
    return "a model"
