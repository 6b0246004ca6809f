"""The data, which is generated, and the network."""

import numpy as np

ARMS = 3
TURNS = 0.75
NOISE_RAD = 0.2


def spirals(samples, seed):
    rng = np.random.default_rng(seed)
    labels, radius = rng.integers(ARMS, size=samples), rng.uniform(0.1, 1, samples)
    angle = 2 * np.pi * (labels / ARMS + TURNS * radius) + rng.normal(0, NOISE_RAD, samples)
    return np.column_stack([radius * np.cos(angle), radius * np.sin(angle)]), labels


def partition(samples, number, partitions):
    x, labels = spirals(samples, seed=0)
    return x[number::partitions], labels[number::partitions]


def initial_weights(hidden):
    rng = np.random.default_rng(0)
    return [rng.normal(size=(2, hidden)), rng.normal(size=hidden), np.zeros((hidden, ARMS))]


def forward(weights, x):
    hidden = np.tanh(x @ weights[0] + weights[1])
    logits = hidden @ weights[2]
    odds = np.exp(logits - logits.max(axis=1, keepdims=True))
    return hidden, odds / odds.sum(axis=1, keepdims=True)


def score(weights, x, labels):
    """The cross-entropy and the accuracy."""
    _, chances = forward(weights, x)
    loss = -np.log(chances[np.arange(len(x)), labels]).mean()
    return float(loss), float((chances.argmax(axis=1) == labels).mean())


def descend(weights, x, labels, steps, rate):
    for _ in range(steps):
        hidden, chances = forward(weights, x)
        error = (chances - np.eye(ARMS)[labels]) / len(x)
        back = error @ weights[2].T * (1 - hidden**2)
        gradients = (x.T @ back, back.sum(axis=0), hidden.T @ error)
        weights = [layer - rate * gradient for layer, gradient in zip(weights, gradients, strict=True)]
    return weights
