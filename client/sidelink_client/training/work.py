"""The real arithmetic of a device's steps: all of it here, or some blocks on the edge at the same time."""

from concurrent.futures import Future
from functools import cached_property
from typing import Any

import numpy as np

from sidelink_client.host import Host
from sidelink_client.training.edge_link import EdgeFailure, EdgeLink
from sidelink_shared.config.fleet import DeviceSpec
from sidelink_shared.data.samples import Indices, Samples
from sidelink_shared.learning.blocks import Blocks, Picks, Sums
from sidelink_shared.learning.descent import Batch
from sidelink_shared.learning.models.base import Vector
from sidelink_shared.offload.steps import block_sizes, steps_per_pass
from sidelink_shared.offload.task import COMPONENTS

_FIRST = COMPONENTS  # the block of samples that stay on the device, which belongs to Meng's first component
_KEPT_BYTES = 4 << 20  # a larger shard is laid out for mini-batches anew in each round, as that quadruples pixels


class Work:
    def __init__(self, host: Host, spec: DeviceSpec, samples: Samples, movable: Indices) -> None:
        """`movable` are the positions in `samples` that may go to the edge."""
        self._host, self.spec, self.samples, self.movable = host, spec, samples, movable
        self.edge_failure: str | None = None
        self._knock: Future[bool] | None = None
        self._held: Any = None
        self._whole_batch = steps_per_pass(host.job, len(samples)) == 1
        if self._whole_batch and len(samples) and not len(movable) and host.job.scenario.runtime.clock != "virtual":
            learner = host.learner  # lay the shard out now, or the first step would seem slow
            learner.model.descend(learner.initial_weights, self.held(), [None], 0.0)

    def held(self) -> Any:
        """All the samples, laid out for the model's own descent."""
        if self._held is not None:
            return self._held
        held = self._host.learner.hold(self.samples)
        self._held = held if self._whole_batch or self.samples.x.nbytes <= _KEPT_BYTES else None
        return held

    def kept(self, placement: int) -> Samples:
        """The samples that are not in the blocks of a placement."""
        return self.samples[placement >> self._block_of.astype(np.int64) & 1 == 0] if placement else self.samples

    def gradient(self, weights: Vector, batch: Batch, placement: int) -> Sums:
        """Where a sample is computed has no say in when it is used. If the edge fails, its part is done here."""
        blocks, picks = self._blocks, self._picks(batch)
        remote = {block: picks[block] for block in picks if placement >> block & 1}
        if not remote or self.edge_failure:
            return blocks.gradient(weights, picks)
        call = self._host.edge_calls.submit(self.edge.gradient, weights, remote)
        gradient, loss = blocks.gradient(weights, {block: picks[block] for block in picks if block not in remote})
        try:
            rest, rest_loss = call.result()
        except EdgeFailure as failure:
            self.edge_failure = str(failure)
            rest, rest_loss = blocks.gradient(weights, remote)
        return gradient + rest, loss + rest_loss

    def hand_over(self, placement: int) -> int | None:
        """Make sure that the edge holds these blocks, and return their version there, or None if it failed."""
        try:
            return self.edge.store(placement)
        except EdgeFailure as failure:
            self.edge_failure = str(failure)
            return None

    def retry_edge(self) -> None:
        """Look for a failed edge in the background, so that a frozen one costs no round a second wait."""
        if self._knock and self._knock.done():
            if self._knock.result():
                self.edge_failure = None
            self._knock = None
        if self.edge_failure and not self._knock:
            self._knock = self._host.edge_calls.submit(self.edge.answers)

    @property
    def edge_bytes(self) -> int:
        return self.edge.bytes if len(self.movable) else 0

    @cached_property
    def edge(self) -> EdgeLink:
        host = self._host
        return EdgeLink(host.job, self.spec.name, self._blocks, host.caller, host.edge_address or "")

    def _picks(self, batch: Batch) -> Picks:
        if batch is None:
            return dict.fromkeys(self._blocks.samples)
        blocks = self._block_of[batch]
        return {block: self._position[batch[blocks == block]] for block in np.unique(blocks).tolist()}

    @cached_property
    def _block_of(self) -> Any:
        block_of = np.full(len(self.samples), _FIRST, np.int8)
        block_of[self.movable] = np.repeat(np.arange(COMPONENTS), block_sizes(len(self.movable)))
        return block_of

    @cached_property
    def _position(self) -> Indices:
        """Of each sample in its block."""
        order, counts = np.argsort(self._block_of, kind="stable"), np.bincount(self._block_of)
        return np.argsort(order) - (np.cumsum(counts) - counts)[self._block_of]

    @cached_property
    def _blocks(self) -> Blocks:
        blocks = Blocks(self._host.learner.model, self._host.job.scenario)
        for block in np.flatnonzero(np.bincount(self._block_of)).tolist():
            members = np.flatnonzero(self._block_of == block)
            together = members[-1] - members[0] + 1 == len(members)
            blocks.put(block, self.samples[members[0] : members[-1] + 1] if together else self.samples[members])
        return blocks
