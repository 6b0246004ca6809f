"""The loans that `mix` may choose among: which device could lend which label to whom."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from sidelink_server.planning.plan import Floats, Ints, Move, PlanningProblem
from sidelink_server.planning.round_times import holdings
from sidelink_shared import seeds

MOST_SWAPS = 4_000  # candidates made for mixing's sake; the solver's time grows faster than their number
LEAST_CAPACITY = 2  # samples; a link that cannot carry one each way in time is no use for a swap

Link = tuple[int, int]
Candidate = tuple[int, int, int]  # sender, receiver, label


@dataclass(frozen=True)
class Labels:
    """Tables by device and label. One more label, the last, stands for samples whose owner hides its counts."""

    own: Ints
    lendable: Ints
    fair: Floats  # what each device would hold if its labels were the fleet's

    @classmethod
    def of(cls, problem: PlanningProblem, balanced: tuple[Move, ...]) -> Self:
        own, lendable = problem.label_tables()
        known = holdings(problem, balanced).held
        for move in balanced:
            known[problem.positions[move.receiver]] -= move.samples * bool(own[problem.positions[move.sender], -1])
        known *= [profile.label_counts is not None for profile in problem.profiles]
        fleet = np.append(own[:, :-1].sum(axis=0), 0)
        return cls(own, lendable, np.outer(known, fleet / max(1, fleet.sum())))


@dataclass(frozen=True)
class Candidates:
    sender: Ints
    receiver: Ints
    label: Ints
    most: Ints
    delivered: NDArray[np.bool_]  # already there, so it takes no time


def candidates_for(
    problem: PlanningProblem, labels: Labels, balanced: tuple[Move, ...], capacity: Floats
) -> Candidates:
    """What is delivered, one way to label the balanced plan, and swaps. `capacity` is each link's, in samples."""
    position, unknown = problem.positions, problem.job.shape.labels
    delivered: dict[Candidate, int] = {}
    for move in problem.delivered:
        counts = enumerate(move.by_label) if move.by_label else [(unknown, move.samples)]
        delivered |= {(position[move.sender], position[move.receiver], label): n for label, n in counts if n}
    loans = {(position[move.sender], position[move.receiver]): move.samples for move in balanced}
    new = {candidate: labels.lendable[candidate[0], candidate[2]] for candidate in _swaps(problem, labels, capacity)}
    for sender, receiver, label in _labelled(loans, delivered, labels):
        new[sender, receiver, label] = loans[sender, receiver] if label == unknown else labels.lendable[sender, label]
    rows = [(*candidate, most, kind is delivered) for kind in (delivered, new) for candidate, most in kind.items()]
    table = np.array(rows, np.int64).reshape(-1, 5).T
    return Candidates(table[0], table[1], table[2], table[3], table[4] > 0)


def _labelled(loans: dict[Link, int], delivered: dict[Candidate, int], labels: Labels) -> Iterator[Candidate]:
    """Candidates that can carry what `loans` add to the delivered samples, so that a plan always exists."""
    lacking, left, surplus = Counter(loans), labels.lendable.copy(), labels.own - labels.fair

    def lend(sender: int, receiver: int, label: int, most: int) -> None:
        count = min(most, lacking[sender, receiver], left[sender, label])
        lacking[sender, receiver] -= count
        left[sender, label] -= count
        surplus[[sender, receiver], label] += [-count, count]

    for candidate, count in delivered.items():
        lend(*candidate, count)
    for sender, receiver in loans:
        for label in np.argsort(surplus[receiver] - surplus[sender]).tolist():
            if lacking[sender, receiver] and left[sender, label]:
                lend(sender, receiver, label, left[sender, label])
                yield sender, receiver, label


def _swaps(problem: PlanningProblem, labels: Labels, capacity: Floats) -> Iterator[Candidate]:
    """Candidates from those with too much of a label to those with too little.

    Where there would be too many, each device keeps a few, drawn so as to favour large surpluses and fast links.
    """
    rng = seeds.stream(problem.job.scenario.seed, "swaps")
    surplus = (labels.own - labels.fair)[:, :-1]
    spare = np.minimum(surplus, labels.lendable[:, :-1])
    quota = MOST_SWAPS / max(1, int((surplus < 0).any(axis=0).sum()))
    for label in range(surplus.shape[1]):
        senders, receivers = np.flatnonzero(spare[:, label] > 0), np.flatnonzero(surplus[:, label] < 0)
        room = capacity[np.ix_(senders, receivers)]
        kept = room >= LEAST_CAPACITY
        if kept.sum() > quota:
            merit = kept * np.minimum(room, spare[senders, label, None]) / rng.exponential(size=room.shape)
            kept &= _best(merit, quota / 2) | _best(merit.T, quota / 2).T
        for row, column in np.argwhere(kept).tolist():
            yield int(senders[row]), int(receivers[column]), label


def _best(merit: Floats, count: float) -> NDArray[np.bool_]:
    """About `count` entries in all: the largest few of each row."""
    return merit >= np.sort(merit, axis=1)[:, -min(merit.shape[1], int(np.ceil(count / len(merit)))), None]
