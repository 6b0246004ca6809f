"""Spreading each device's samples over itself and its neighbours, by multiplicative updates.

The state is how many samples of each label stand on each route: a link, or a device's route to itself. A step scales
every route by how quick its receiver is and by how much that receiver lacks the label, rescales each owner's routes to
what it may lend, and sends back what the links cannot carry in the time allowed. So round times level out and shards
grow alike, and no more moves than that takes.
"""

import numpy as np

from sidelink_server.planning.network import AffineCost
from sidelink_server.planning.plan import Floats, Ints, Mask, Move, PlanningProblem
from sidelink_shared import seeds

MOST_LINKS, LEAST_LINKS_EACH = 4_000, 12  # of a dense fleet, each device keeps only some
TRICKLE = 0.02  # of an owner's samples, put on its open routes so that they can grow
LEAVING = 0.02  # a step's factor on a route whose receiver is to hold nothing
LEAST_LOAN = 1.5  # samples; less is not worth a message
LEFTOVER = 0.1  # of what it may lend. A device that is to hold nothing sends so little even if that takes extra time


class Spread:
    def __init__(self, problem: PlanningProblem, bps: Floats, cost: AffineCost, by_label: bool) -> None:
        self._problem, self._cost, self._count = problem, cost, len(problem.profiles)
        self.own, self._lendable = (table.astype(float) for table in problem.label_tables(by_label))
        standing = {(problem.positions[m.sender], problem.positions[m.receiver]): m for m in problem.delivered}
        routes = _best_links(problem, bps * (self._lendable.sum(axis=1, keepdims=True) > 0), cost) | np.eye(
            self._count, dtype=bool
        )
        for pair in standing:
            routes[pair] = True
        self._sender, self._receiver = np.nonzero(routes)
        self._home = np.flatnonzero(self._sender == self._receiver)
        self._firsts = np.searchsorted(self._sender, np.arange(self._count))
        self._by_receiver = np.argsort(self._receiver, kind="stable")
        self._receivers_firsts = np.searchsorted(self._receiver[self._by_receiver], np.arange(self._count))
        rate = bps[routes] / problem.job.sample_bits
        self._open, self._sample_s = rate > 0, np.divide(1, rate, out=np.zeros_like(rate), where=rate > 0)
        ends = np.sort([self._sender, self._receiver], axis=0)
        self._pair = np.unique(ends[0] * self._count + ends[1], return_inverse=True)[1]
        self._delivered = np.zeros((len(rate), self.own.shape[1]))
        keys = self._sender * self._count + self._receiver
        for (sender, receiver), move in standing.items():
            route = np.searchsorted(keys, sender * self._count + receiver)
            if by_label and move.by_label:
                self._delivered[route, :-1] = move.by_label
            elif self._lendable[sender, -1]:
                self._delivered[route, -1] = move.samples
        self.restart()

    def restart(self) -> None:
        """From the loans that stand."""
        self._loans = self._delivered.copy()
        self._loans[self._home] = np.maximum(self._lendable - self._sent(self._delivered), 0)

    @property
    def flexible(self) -> Floats:
        """What each device holds, but for its private samples."""
        return self._received(self._loans).sum(axis=1)

    def settle(self, receivers: Mask, most_s: float, steps: int, mixing: bool, counts: Ints | None = None) -> None:
        """Move samples toward `receivers`, in a transfer of about `most_s`. With `counts`, aim at those shard sizes."""
        pinned, cost = self.own - self._lendable, self._cost
        usable = receivers[self._receiver] & (self._open | (self._sender == self._receiver))
        trickle = usable / np.maximum(np.bincount(self._sender, usable), 1)[self._sender]
        loans = self._loans + TRICKLE * trickle[:, None] * self._lendable[self._sender]
        fleet = self.own[:, :-1].sum(axis=0) / max(1, self.own[:, :-1].sum())
        for _ in range(steps):
            labels = pinned + self._received(loans)
            held = labels.sum(axis=1)
            pull = (
                _quickness(cost, held, receivers) if counts is None else np.clip((counts + 0.1) / (held + 0.1), 0.2, 5)
            )
            factors = np.where(receivers, pull, LEAVING * pull.min())[:, None] * np.ones_like(labels)
            if mixing:
                known = labels[:, :-1]
                factors[:, :-1] *= np.clip((known.sum(axis=1)[:, None] * fleet + 0.5) / (known + 0.5), 0.3, 3)
            loans = self._within_limits(self._rescaled(loans * factors[self._receiver]), most_s)
        self._loans = loans

    def stranded_without(self, device: int, receivers: Mask) -> bool:
        """Whether it, or a device that lends to it, would be left with no receiver to send to."""
        start = self._receivers_firsts[device]
        end = self._receivers_firsts[device + 1] if device + 1 < self._count else None
        for sender in self._sender[self._by_receiver[start:end]].tolist():
            routes = slice(self._firsts[sender], self._firsts[sender + 1] if sender + 1 < self._count else None)
            ends = self._receiver[routes]
            others = receivers[ends] & (ends != device) & (self._open[routes] | (ends == sender))
            if not others.any() and self._lendable[sender].any():
                return True
        return False

    def moves(self, receivers: Mask) -> tuple[Move, ...]:
        """The state in whole samples."""
        loans, away = self._loans.copy(), self._sender != self._receiver
        totals, slight = loans.sum(axis=1), ~self._delivered.any(axis=1)
        largest = np.maximum.reduceat(totals * away, self._firsts)[self._sender]
        loans[away & slight & (totals < LEAST_LOAN) & (totals < largest)] = 0
        leaving = ~receivers & (totals[self._home] <= LEFTOVER * self._lendable.sum(axis=1))
        can_leave = self._sent(loans * self._open[:, None]) > 0
        loans[self._home] = np.where(leaving[:, None] & can_leave, 0, loans[self._home] + 1e-9)
        ends = np.rint(np.cumsum(self._rescaled(loans), axis=0))
        whole = np.diff(ends, axis=0, prepend=0) * away[:, None]
        whole = np.where(self._open[:, None], whole, np.minimum(whole, self._delivered)).astype(np.int64)
        if whole.sum() > self._problem.budget:
            whole = whole * self._problem.budget // whole.sum()
        names, used = list(self._problem.positions), np.flatnonzero(whole.any(axis=1))
        rows = zip(self._sender[used].tolist(), self._receiver[used].tolist(), whole[used].tolist(), strict=True)
        return tuple(Move(names[s], names[r], sum(n), None if n[-1] else tuple(n[:-1])) for s, r, n in rows)

    def _sent(self, loans: Floats) -> Floats:
        return np.add.reduceat(loans, self._firsts)

    def _received(self, loans: Floats) -> Floats:
        return np.add.reduceat(loans[self._by_receiver], self._receivers_firsts)

    def _rescaled(self, loans: Floats) -> Floats:
        return loans * (self._lendable / np.maximum(self._sent(loans), 1e-300))[self._sender]

    def _within_limits(self, loans: Floats, most_s: float) -> Floats:
        """What the links or the budget have no room for stays at home."""
        new = np.maximum(loans - self._delivered, 0)
        route_s = new.sum(axis=1) * self._sample_s
        if self._problem.job.scenario.d2d.shared_radio:
            radio_s = np.bincount(self._sender, route_s) + np.bincount(self._receiver, route_s)
            busy_s = np.maximum(radio_s[self._sender], radio_s[self._receiver])
        else:
            busy_s = np.bincount(self._pair, route_s)[self._pair]
        loans -= new * (1 - self._open * most_s / np.maximum(busy_s, max(most_s, 1e-300)))[:, None]
        loans[self._home] = 0
        loans *= min(1, self._problem.budget / max(1e-9, loans.sum()))
        loans[self._home] = np.maximum(self._lendable - self._sent(loans), 1e-9 * self._lendable)
        return loans


def _quickness(cost: AffineCost, held: Floats, receivers: Mask) -> Floats:
    """A power of each device's speed: the highest at which its load does not overshoot."""
    compute_s = cost.each_s * held
    round_s = np.maximum(cost.start_s + compute_s, 1e-12)
    power = min(8, 1.4 / max(0.1, (compute_s / round_s)[receivers].max()))
    return np.exp(np.clip(power * np.log(np.median(round_s[receivers]) / round_s), -30, 30))


def _best_links(problem: PlanningProblem, bps: Floats, cost: AffineCost) -> Mask:
    """All links, or if they are too many a draw of each device's that favours fast links to quick devices."""
    if np.count_nonzero(bps) <= (each := max(LEAST_LINKS_EACH, MOST_LINKS // len(bps))) * len(bps):
        return bps > 0
    round_s = cost.start_s + cost.each_s * 2 * problem.each("samples").mean()
    rng = seeds.stream(problem.job.scenario.seed, "links")
    merit = bps * (round_s.min() / round_s) ** 3 / rng.exponential(size=bps.shape)
    return (bps > 0) & (merit >= np.partition(merit, -each, axis=1)[:, -each, None])
