"""`d2d.policy = "mix"`: keep the counts of a balanced plan, and choose loans by label so that shards look alike.

One linear programme has a variable for each candidate: a label that one device could lend to another. It pays for every
sample that a device lacks of its fair share of a label, and a little for the transfer's time. A second, whose corners
are whole numbers, rounds the answer.
"""

from collections import defaultdict

import numpy as np
from scipy.sparse import block_array, csr_array, eye_array, vstack

from sidelink_server.planning.candidates import Candidates, Labels, candidates_for
from sidelink_server.planning.plan import Floats, Ints, Move, PlanningProblem
from sidelink_server.planning.round_times import holdings
from sidelink_server.planning.solver import Unsolved, minimise

# Prices, in missing samples. A label's shortage is priced in thirds, so that scarce swaps go to the worst shards first.
SHORTAGE_PRICES = np.array([1.0, 2.0, 3.0])
TIME_PRICE = 0.1  # for each sample of the fleet, if the transfer takes all the time allowed
SENDING_PRICE = 0.01
KEEPING_PRICE = -0.001  # of a sample already delivered
NOISE = 1e-5  # of the solver, in samples


def mix(problem: PlanningProblem, bps: Floats, balanced: tuple[Move, ...], most_s: float) -> tuple[Move, ...]:
    """Loans that leave each device as many samples as `balanced` does, in a transfer of about `most_s` at most."""
    labels = Labels.of(problem, balanced)
    capacity = bps * most_s / problem.job.sample_bits
    candidates = candidates_for(problem, labels, balanced, capacity)
    if not len(candidates.sender):
        return balanced
    gain = holdings(problem, balanced).held - problem.each("samples")
    try:
        exact = _best_mix(candidates, labels, gain, capacity, problem.budget)
        return _moves(problem, candidates, _rounded(candidates, labels, gain, exact, capacity))
    except Unsolved:
        return balanced


def _sums(keys: Ints, weights: Floats | float = 1.0) -> tuple[Ints, csr_array]:
    """The distinct keys, and a matrix that sums the candidates under each."""
    distinct, rows = np.unique(keys, return_inverse=True)
    return distinct, csr_array((weights * np.ones(len(keys)), (rows, np.arange(len(keys)))))


def _flows(candidates: Candidates, labels: Labels) -> tuple[Ints, csr_array, csr_array]:
    """The (device, label) cells that candidates touch, and matrices that sum what enters and what leaves each."""
    ends = np.concatenate([candidates.receiver, candidates.sender]) * labels.own.shape[1] + np.tile(candidates.label, 2)
    cells, matrix = _sums(ends)
    return cells, matrix[:, : len(candidates.label)], matrix[:, len(candidates.label) :]


def _net_gains(candidates: Candidates) -> tuple[Ints, csr_array]:
    """The devices that candidates touch, and a matrix that sums what each borrows less what it lends."""
    count = len(candidates.sender)
    devices, matrix = _sums(np.concatenate([candidates.receiver, candidates.sender]))
    return devices, matrix[:, :count] - matrix[:, count:]


def _time_shares(candidates: Candidates, capacity: Floats) -> Floats:
    """The share of the time allowed that one sample of each candidate takes."""
    room = capacity[candidates.sender, candidates.receiver]
    return np.divide(1, room, out=np.zeros_like(room), where=~candidates.delivered)


def _best_mix(candidates: Candidates, labels: Labels, gain: Floats, capacity: Floats, budget: int) -> Floats:
    cells, entering, leaving = _flows(candidates, labels)
    own, lendable, fair = (table.ravel()[cells] for table in (labels.own, labels.lendable, labels.fair))
    low, high = np.sort([candidates.sender, candidates.receiver], axis=0)
    _, pair_time = _sums(low * len(gain) + high, _time_shares(candidates, capacity))
    (devices, net), steps, pairs = _net_gains(candidates), len(SHORTAGE_PRICES), pair_time.shape[0]
    # The columns: each third of each cell's shortage, the share of the time allowed, and each candidate's samples.
    shortage, others = [-eye_array(len(cells))] * steps, [None] * steps
    constraints = [
        ([*others, None, net], gain[devices]),
        ([*shortage, None, leaving - entering], own - fair),
        ([*others, None, leaving], lendable),
        ([*others, -np.ones((pairs, 1)), pair_time], np.zeros(pairs)),
    ]
    if budget < labels.lendable.sum():
        constraints.append(([*others, None, np.ones((1, len(low)))], np.array([budget])))
    sending = np.where(candidates.delivered, KEEPING_PRICE, SENDING_PRICE)
    prices = np.concatenate([SHORTAGE_PRICES.repeat(len(cells)), [TIME_PRICE * labels.own.sum()], sending])
    most = np.concatenate([np.tile(fair / steps, steps), [1 + NOISE], candidates.most])
    rows, limits = zip(*constraints, strict=True)
    return minimise(prices, (0, most), block_array(rows), np.concatenate(limits), len(devices), "ipm")[-len(low) :]


def _rounded(candidates: Candidates, labels: Labels, gain: Floats, exact: Floats, capacity: Floats) -> Ints:
    """Round every loan, and every label's sum in and out of a device, up or down. Together they form a flow.

    The cheapest way sends no more samples than `exact` does, so it keeps the budget, and spares slow links.
    """
    devices, net = _net_gains(candidates)
    rows, limits = [net], [gain[devices]]
    for matrix in _flows(candidates, labels)[1:]:
        floor, ceiling = _integers_around(matrix @ exact)
        rows, limits = [*rows, -matrix, matrix], [*limits, -floor, ceiling]
    slowness = _time_shares(candidates, capacity) * (exact > NOISE)
    prices = 1 + slowness / (2 * slowness.sum() + NOISE)
    samples = minimise(prices, _integers_around(exact), vstack(rows), np.concatenate(limits), len(devices))
    return samples.round().astype(np.int64)


def _integers_around(values: Floats) -> tuple[Floats, Floats]:
    return np.floor(values + NOISE), np.ceil(values - NOISE)


def _moves(problem: PlanningProblem, candidates: Candidates, samples: Ints) -> tuple[Move, ...]:
    unknown = problem.job.shape.labels
    counts: defaultdict[tuple[int, int], list[int]] = defaultdict(lambda: [0] * (unknown + 1))
    rows = np.column_stack([candidates.sender, candidates.receiver, candidates.label, samples])[samples > 0]
    for sender, receiver, label, count in rows.tolist():
        counts[sender, receiver][label] += count
    names = list(problem.positions)
    return tuple(
        Move(names[sender], names[receiver], sum(by_label), None if by_label[unknown] else tuple(by_label[:unknown]))
        for (sender, receiver), by_label in sorted(counts.items())
    )
