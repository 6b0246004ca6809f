"""A process that takes devices' plain SGD steps for a run in memory. It ends when its stdin closes.

An empty line on stdin says that the job is written. Each further line is a round and its devices, as JSON. Weights come
and go through a `Board` in shared memory.
"""

import importlib
import json
import mmap
import os
import sys
from dataclasses import dataclass
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from sidelink.local import parcel
from sidelink_shared.config.job import Job
from sidelink_shared.learning.descent import Descended, Learner
from sidelink_shared.learning.models.base import Vector

DONE, IDLE = b".", b"|"
_HEADER_BYTES = 64


@dataclass(frozen=True)
class Board:
    back: NDArray[np.int64]  # the launcher has taken the devices from this place on
    weights: Vector
    replies: NDArray[Any]

    @classmethod
    def new(cls, file: BinaryIO, size: int, slots: int) -> Board:
        """The file is written out, since a full disk would kill whoever touched a page that it lacks."""
        file.write(bytes(_HEADER_BYTES + 4 * size + slots * _reply(size).itemsize))
        file.flush()
        return cls.open(file.fileno(), size)

    @classmethod
    def open(cls, descriptor: int, size: int) -> Board:
        memory = mmap.mmap(descriptor, 0)
        weights = np.frombuffer(memory, np.float32, size, _HEADER_BYTES)
        return cls(
            np.frombuffer(memory, np.int64, 1),
            weights,
            np.frombuffer(memory, _reply(size), -1, _HEADER_BYTES + 4 * size),
        )

    def reply(self, slot: int) -> Descended:
        weights, loss, samples, steps = self.replies[slot].item()
        return Descended(weights.copy(), loss, samples, steps)


def _reply(size: int) -> np.dtype[Any]:
    return np.dtype([("weights", np.float32, size), ("loss", float), ("samples", int), ("steps", float)])


def descend(learner: Learner, weights: Vector, held: Any, samples: int, device: int, round_: int) -> Descended:
    batches = learner.batches(samples, "batches", device, round_, 0)
    return learner.descend_plainly(weights, held, samples, batches, round_)


def main(described: int, samples: int, shared: int, news: int) -> None:
    sys.stdin.readline()
    with os.fdopen(described, "rb") as file:
        job = Job.model_validate_json(file.read())
    learner, shards = Learner(job.scenario, job.shape), dict[int, tuple[object, Any, int]]()
    board = Board.open(shared, learner.initial_weights.size)
    np.seterr(all="ignore")  # the server reports divergence
    os.write(news, IDLE)
    for line in sys.stdin:
        (round_, tasks), weights = json.loads(line), board.weights.copy()
        for slot, (place, device, stored) in enumerate(tasks):
            if place >= board.back[0]:
                break
            if device not in shards or shards[device][0] != stored:
                shard = parcel.get(samples, stored)
                shards[device] = (stored, learner.hold(shard), len(shard))
            board.replies[slot] = descend(learner, weights, *shards[device][1:], device, round_)
            os.write(news, DONE)
        os.write(news, IDLE)


if __name__ == "__main__":
    sys.path += [entry for entry in sys.argv[6:] if entry not in sys.path]
    for library in sys.argv[5].split():
        importlib.import_module(library)
    main(*map(int, sys.argv[1:5]))
