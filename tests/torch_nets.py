"""PyTorch modules as users write them, for samples of shape (6, 6) and three classes."""

import numpy as np
import torch
from torch import nn


def conv(*middle):
    return nn.Sequential(nn.Conv2d(1, 4, 3), *middle, nn.ReLU(), nn.Flatten(), nn.Linear(64, 3))


def plain():
    return conv()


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


class Centred(nn.Linear):
    def __init__(self):
        super().__init__(36, 3)

    def forward(self, x):
        x -= x.mean(dim=0)
        return super().forward(x)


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
