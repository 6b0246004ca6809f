"""The jobs' PyTorch modules, which Sidelink and pfl both train."""

from torch import nn


def mlp():
    return nn.Sequential(nn.Linear(784, 64), nn.ReLU(), nn.Linear(64, 10))


def softmax():
    return nn.Linear(784, 10)


class OwnForward(nn.Module):
    """The same MLP. Sidelink recognises a plain stack of Linear and ReLU layers, but must run this through autograd."""

    def __init__(self):
        super().__init__()
        self.hidden, self.out = nn.Linear(784, 64), nn.Linear(64, 10)

    def forward(self, x):
        return self.out(self.hidden(x).relu())


def cnn():
    layers = [nn.Conv2d(1, 8, 5, 2), nn.ReLU(), nn.Conv2d(8, 16, 5, 2), nn.ReLU(), nn.Flatten()]
    return nn.Sequential(nn.Unflatten(1, (1, 28, 28)), *layers, nn.Linear(256, 64), nn.ReLU(), nn.Linear(64, 10))
