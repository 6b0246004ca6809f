"""The balancing problem as arrays: who holds what, how fast links carry it, and how long a round takes."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from sidelink_server.planning.plan import Floats, Ints, Move, PlanningProblem

NUDGE = 1 + 1e-12  # so that the time worked out for n samples has room for n, whichever way it was rounded
MANY = 2**30  # more samples than any fleet has, yet safe in the 32-bit flows of SciPy


@dataclass(frozen=True)
class AffineCost:
    """Things that each take `start_s + each_s * n` seconds for n > 0 samples: devices' rounds, or links' transfers."""

    start_s: Floats
    each_s: Floats

    def __getitem__(self, which: Ints) -> AffineCost:
        return AffineCost(self.start_s[which], self.each_s[which])

    def room(self, seconds: float) -> Floats:
        """How many samples each can take in that time, in fractions."""
        return np.clip((seconds * NUDGE - self.start_s) / self.each_s, 0, MANY)

    def integer_room(self, seconds: float) -> Ints:
        return self.room(seconds).astype(np.int64)

    def slowest_s(self, samples: Ints) -> float:
        return float(np.max(self.start_s + self.each_s * samples, where=samples > 0, initial=0))

    def level_s(self, samples: float | np.integer) -> float:
        """The least time in which all together can take that many, in fractions."""
        order = np.argsort(self.start_s)
        rate = 1 / self.each_s[order]
        return float(((samples + np.cumsum(self.start_s[order] * rate)) / np.cumsum(rate)).min())


@dataclass(frozen=True)
class Network:
    """`own` and `lendable` go by device. The rest go by link, sorted by sender and then receiver."""

    own: Ints
    lendable: Ints
    sender: Ints
    receiver: Ints
    rate: Floats  # samples a second; 0 where a loan stands on a link that has gone
    delivered: Ints
    budget: int
    rounds: int
    latency_s: float

    @classmethod
    def of(cls, problem: PlanningProblem, bps: Floats, rounds: int) -> Self:
        own = problem.each("samples").astype(np.int64)
        lendable = own - problem.each("private").astype(np.int64)
        delivered = np.zeros(bps.shape, np.int64)
        for move in problem.delivered:
            delivered[problem.positions[move.sender], problem.positions[move.receiver]] = move.samples
        used = ((bps > 0) & (lendable > 0)[:, None]) | (delivered > 0)
        sender, receiver = np.nonzero(used)
        rate, latency_s = bps[used] / problem.job.sample_bits, problem.job.scenario.world.latency_s
        budget = problem.budget
        return cls(own, lendable, sender.copy(), receiver.copy(), rate, delivered[used], budget, rounds, latency_s)

    def room(self, transfer_s: float) -> Floats:
        """How many samples may stand on each link after a transfer of that length, in fractions."""
        return np.minimum(self.delivered + self.rate * (transfer_s * NUDGE), MANY)

    def held(self, loans: Ints) -> Ints:
        change = np.bincount(self.receiver, loans, len(self.own)) - np.bincount(self.sender, loans, len(self.own))
        return self.own + change.astype(np.int64)

    def moves(self, problem: PlanningProblem, loans: Ints) -> tuple[Move, ...]:
        names, used = list(problem.positions), np.flatnonzero(loans)
        rows = np.column_stack([self.sender[used], self.receiver[used], loans[used]]).tolist()
        return tuple(Move(names[sender], names[receiver], samples) for sender, receiver, samples in rows)


@dataclass(frozen=True)
class Cut:
    """A condition that every plan meets: the weighted room of some devices and links covers `need` samples.

    `need` leaves out what is already delivered, so a link's room here is its rate times the transfer time.
    """

    devices: Ints
    device_weights: Ints
    link_rates: Floats
    link_weights: Ints
    need: int

    @classmethod
    def priced(cls, network: Network, holding: Ints, sending: Ints, toll: int) -> Self:
        """From prices on each device's holding and sending: a minimum cut's 0s and 1s, or a cheapest flow's duals.

        With `toll` 1 each loan costs 1, and the cut says that the loans fit the budget.
        """
        weights = sending[network.sender] - holding[network.receiver] - toll
        crossing = np.flatnonzero(weights > 0)
        weights, rates = weights[crossing], network.rate[crossing]
        need = holding @ network.own - network.lendable @ np.maximum(holding - sending, 0)
        need -= weights @ network.delivered[crossing] + toll * network.budget
        devices = np.flatnonzero(holding)
        return cls(devices, holding[devices], rates[rates > 0], weights[rates > 0], int(need))
