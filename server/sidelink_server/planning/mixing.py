"""`d2d.policy = "mix"`: keep the counts of a balanced plan, and choose loans by label so that shards look alike.

One linear programme has a variable for each offer: a label that one device could lend to another. It pays for every
sample that a device lacks of its fair share of a label, and a little for the transfer's time. A second, whose corners
are whole numbers, rounds the answer.
"""

from collections import defaultdict

import cvxpy as cp
import numpy as np
from scipy.sparse import csr_array

from sidelink_server.planning.candidates import Labels, Offers, offers
from sidelink_server.planning.forecast import holdings
from sidelink_server.planning.lp_relaxation import solve
from sidelink_server.planning.plan import Floats, Ints, Move, PlanningProblem

# Prices, in missing samples. A label's shortage is priced in thirds, so that scarce swaps go to the worst shards first.
SHORTAGE_PRICES = np.array([1.0, 2.0, 3.0])
TIME_PRICE = 0.1  # for each sample of the fleet, if the transfer takes all the time allowed
SENDING_PRICE = 0.01
KEEPING_PRICE = -0.001  # of a sample already delivered
NOISE = 1e-5  # of the solver, in samples


def mix(question: PlanningProblem, bps: Floats, balanced: tuple[Move, ...], most_s: float) -> tuple[Move, ...]:
    """Loans that leave each device as many samples as `balanced` does, in a transfer of about `most_s` at most."""
    labels = Labels.of(question, balanced)
    capacity = bps * most_s / question.job.sample_bits
    offered = offers(question, labels, balanced, capacity)
    if not len(offered.sender):
        return balanced
    gain = holdings(question, balanced).held - question.each("samples")
    samples = _rounded(offered, labels, gain, _best_mix(offered, labels, gain, capacity, question.budget), capacity)
    return _moves(question, offered, samples)


def _sums(keys: Ints, weights: Floats | float = 1.0) -> tuple[Ints, csr_array]:
    """The distinct keys, and a matrix that sums the offers under each."""
    distinct, rows = np.unique(keys, return_inverse=True)
    return distinct, csr_array((weights * np.ones(len(keys)), (rows, np.arange(len(keys)))))


def _flows(offered: Offers, labels: Labels) -> tuple[Ints, csr_array, csr_array]:
    """The (device, label) cells that offers touch, and matrices that sum what enters and what leaves each."""
    ends = np.concatenate([offered.receiver, offered.sender]) * labels.own.shape[1] + np.tile(offered.label, 2)
    cells, matrix = _sums(ends)
    return cells, matrix[:, : len(offered.label)], matrix[:, len(offered.label) :]


def _balanced(samples: cp.Variable, offered: Offers, gain: Floats) -> cp.Constraint:
    count = len(offered.sender)
    devices, matrix = _sums(np.concatenate([offered.receiver, offered.sender]))
    return (matrix[:, :count] - matrix[:, count:]) @ samples == gain[devices]


def _time_shares(offered: Offers, capacity: Floats) -> Floats:
    """The share of the time allowed that one sample of each offer takes."""
    room = capacity[offered.sender, offered.receiver]
    return np.divide(1, room, out=np.zeros_like(room), where=~offered.delivered)


def _best_mix(offered: Offers, labels: Labels, gain: Floats, capacity: Floats, budget: int) -> Floats:
    cells, entering, leaving = _flows(offered, labels)
    own, lendable, fair = (table.ravel()[cells] for table in (labels.own, labels.lendable, labels.fair))
    low, high = np.sort([offered.sender, offered.receiver], axis=0)
    _, pair_time = _sums(low * len(gain) + high, _time_shares(offered, capacity))
    samples, time = cp.Variable(len(low), bounds=[0, offered.most]), cp.Variable(bounds=[0, 1 + NOISE])
    steps = len(SHORTAGE_PRICES)
    shortage = [cp.Variable(len(cells), bounds=[0, fair / steps]) for _ in range(steps)]
    cost = sum(price * cp.sum(part) for price, part in zip(SHORTAGE_PRICES, shortage, strict=True))
    cost += TIME_PRICE * labels.own.sum() * time + np.where(offered.delivered, KEEPING_PRICE, SENDING_PRICE) @ samples
    constraints = [
        own + (entering - leaving) @ samples + sum(shortage) >= fair,
        leaving @ samples <= lendable,
        _balanced(samples, offered, gain),
        pair_time @ samples <= time,
    ]
    if budget < labels.lendable.sum():
        constraints.append(cp.sum(samples) <= budget)
    solve(cp.Problem(cp.Minimize(cost), constraints), solver="ipm")
    return samples.value


def _rounded(offered: Offers, labels: Labels, gain: Floats, exact: Floats, capacity: Floats) -> Ints:
    """Round every loan, and every label's sum in and out of a device, up or down. Together they form a flow.

    The cheapest way sends no more samples than `exact` does, so it keeps the budget, and spares slow links.
    """
    samples = cp.Variable(len(exact), bounds=_whole_around(exact))
    constraints = [_balanced(samples, offered, gain)]
    for matrix in _flows(offered, labels)[1:]:
        floor, ceiling = _whole_around(matrix @ exact)
        constraints += [matrix @ samples >= floor, matrix @ samples <= ceiling]
    slowness = _time_shares(offered, capacity) * (exact > NOISE)
    solve(cp.Problem(cp.Minimize((1 + slowness / (2 * slowness.sum() + NOISE)) @ samples), constraints))
    return samples.value.round().astype(np.int64)


def _whole_around(values: Floats) -> list[Floats]:
    return [np.floor(values + NOISE), np.ceil(values - NOISE)]


def _moves(question: PlanningProblem, offered: Offers, samples: Ints) -> tuple[Move, ...]:
    unknown = question.job.shape.labels
    counts: defaultdict[tuple[int, int], list[int]] = defaultdict(lambda: [0] * (unknown + 1))
    rows = np.column_stack([offered.sender, offered.receiver, offered.label, samples])[samples > 0]
    for sender, receiver, label, count in rows.tolist():
        counts[sender, receiver][label] += count
    names = list(question.positions)
    return tuple(
        Move(names[sender], names[receiver], sum(by_label), None if by_label[unknown] else tuple(by_label[:unknown]))
        for (sender, receiver), by_label in sorted(counts.items())
    )
