"""A D2D policy of your own. From this folder:

sidelink plan cai2019 --set d2d.policy=d2d_policy:pair_off
sidelink run cai2019 --set d2d.policy=d2d_policy:pair_off --clock virtual
"""

import numpy as np

from sidelink import D2DProblem, Move


def pair_off(problem: D2DProblem, rng: np.random.Generator) -> list[Move]:
    """Pair the slowest device with the quickest, the second with the second, and so on. Each pair evens out."""
    own = np.array([device.samples for device in problem.devices])
    round_s = problem.overhead_s + own * problem.sample_s
    order = np.argsort(-round_s)
    moves, budget = [], problem.budget
    for slow, quick in zip(order[: len(order) // 2], order[::-1], strict=False):
        sender, receiver = problem.devices[slow], problem.devices[quick]
        even = (round_s[slow] - round_s[quick]) / (problem.sample_s[slow] + problem.sample_s[quick])
        samples = min(int(even), sender.samples - sender.private, budget)
        if problem.link_samples_per_s[slow, quick] > 0:
            moves.append(Move(sender.name, receiver.name, samples))
            budget -= samples
    return moves
