"""The real work of a gradient step: the device's blocks here, the others on the edge, at the same time."""

import itertools
from collections.abc import Iterator
from concurrent.futures import Future

import numpy as np

from sidelink_client.host import Host
from sidelink_client.training.edge_link import EdgeFailure, EdgeLink
from sidelink_shared import seeds
from sidelink_shared.config.fleet import DeviceSpec
from sidelink_shared.data.samples import Indices, Samples
from sidelink_shared.learning.blocks import Blocks, Gradient, Picks
from sidelink_shared.learning.models.base import Vector
from sidelink_shared.offload.steps import ALL_LOCAL, block_sizes, steps_per_pass
from sidelink_shared.offload.task import COMPONENTS, Placement

_FIRST = COMPONENTS  # the block of samples that stay on the device, which belongs to Meng's first component


class Work:
    def __init__(self, host: Host, spec: DeviceSpec, held: Samples, movable: Indices) -> None:
        """`movable` are the positions in `held` that may go to the edge."""
        self._host, self._spec = host, spec
        self.rows, self.movable = held.rows, movable
        self._blocks = Blocks(host.model, host.job.scenario)
        self._block_of = np.full(len(held), _FIRST, np.int8)
        self._block_of[movable] = np.repeat(np.arange(COMPONENTS), block_sizes(len(movable)))
        self._position = np.empty(len(held), np.int64)
        for block in np.flatnonzero(np.bincount(self._block_of)).tolist():
            members = np.flatnonzero(self._block_of == block)
            self._position[members] = np.arange(len(members))
            together = members[-1] - members[0] + 1 == len(members)
            self._blocks.put(block, held[members[0] : members[-1] + 1] if together else held[members])
        if _FIRST in self._blocks.samples and steps_per_pass(host.job, len(held)) == 1:
            self._blocks.batch(_FIRST)  # now, or the first step would seem slow
        self.edge = EdgeLink(host.job, spec.name, self._blocks, host.caller, host.edge_address or "")
        self.edge_failure: str | None = None
        self._knock: Future[bool] | None = None

    def batches(self, round_: int) -> Iterator[tuple[Picks, int]]:
        """Each step's samples, and how many they are. Where a sample is computed has no say in when it is used."""
        job, samples = self._host.job, len(self.rows)
        passes, per_pass = job.scenario.training.local_steps, steps_per_pass(job, samples)
        if per_pass == 1:
            yield from itertools.repeat((dict.fromkeys(self._blocks.samples), samples), passes)
            return
        rng = seeds.stream(job.scenario.seed, "batches", self._spec.index, round_)
        for _ in range(passes):
            for batch in np.array_split(rng.permutation(samples), per_pass):
                blocks = self._block_of[batch]
                yield (
                    {block: self._position[batch[blocks == block]] for block in np.unique(blocks).tolist()},
                    len(batch),
                )

    def gradient(self, weights: Vector, picks: Picks, placement: Placement) -> tuple[Gradient, Placement]:
        """The summed gradient, and the placement that produced it: all local if the edge failed."""
        remote = {block: picks[block] for block in picks if block != _FIRST and placement[block]}
        if not remote:
            return self._blocks.gradient(weights, picks), placement
        call = self._host.edge_calls.submit(self.edge.gradient, weights, remote)
        gradient, loss = self._blocks.gradient(weights, {block: picks[block] for block in picks if block not in remote})
        try:
            rest, rest_loss = call.result()
        except EdgeFailure as failure:
            self.edge_failure, placement = str(failure), ALL_LOCAL
            rest, rest_loss = self._blocks.gradient(weights, remote)
        return (gradient + rest, loss + rest_loss), placement

    def retry_edge(self) -> None:
        """Look for a failed edge in the background, so that a frozen one costs no round a second wait."""
        if self._knock and self._knock.done():
            if self._knock.result():
                self.edge_failure = None
            self._knock = None
        if self.edge_failure and not self._knock:
            self._knock = self._host.edge_calls.submit(self.edge.answers)
