"""A PyTorch model for Sidelink. Run it with `sidelink run examples/small_cnn.toml` (needs the torch extra)."""

from torch import nn


def network(classes: int) -> nn.Module:
    """Takes (samples, 1, 28, 28) pixels from 0 to 1, and gives one logit for each class."""
    return nn.Sequential(
        nn.Conv2d(1, 8, kernel_size=5, stride=2),
        nn.ReLU(),
        nn.Conv2d(8, 16, kernel_size=5, stride=2),
        nn.ReLU(),
        nn.Flatten(),
        nn.Linear(16 * 4 * 4, 64),
        nn.ReLU(),
        nn.Linear(64, classes),
    )
