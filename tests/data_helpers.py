"""What the tests of data and models share."""

import numpy as np

from sidelink_shared.config import fleet, scenario_file
from sidelink_shared.data.samples import Samples
from sidelink_shared.data.split import load_split
from sidelink_shared.learning.models import build_model, prepare


def scenario_in(folder, devices=({"count": 2},), **sections):
    groups = [{"clock_hz": 1e9, **group} for group in devices]
    return scenario_file.build({"devices": groups, **sections}, {}, folder, "test")


def split_of(scenario):
    return load_split(scenario, fleet.devices(scenario))


def load(folder, name, text=None, devices=({"count": 2},), **data):
    if text is not None:
        (folder / name).write_text(text, encoding="utf-8", newline="")
    return split_of(scenario_in(folder, devices, data={"source": name, **data}))


def everything(split):
    joined = Samples.join([*split.shards, split.test])
    return joined[joined.rows.argsort()]


def trained_accuracy(scenario):
    """Plain federated averaging, with no runtime."""
    split, training = split_of(scenario), scenario.training
    model = build_model(scenario, split.shape)
    weights = model.initial_weights(np.random.default_rng(0))
    sizes = [len(shard) for shard in split.shards]
    batches = [prepare(model, scenario, shard) for shard in split.shards]
    for _ in range(training.rounds):
        local = [weights] * len(sizes)
        for _ in range(training.local_steps):
            local = [
                model.step(w, model.gradient(w, batch)[0] / size, training.learning_rate)
                for w, batch, size in zip(local, batches, sizes, strict=True)
            ]
        weights = np.average(local, axis=0, weights=sizes).astype(np.float32)
    return model.score(weights, prepare(model, scenario, split.test))[1] / len(split.test)
