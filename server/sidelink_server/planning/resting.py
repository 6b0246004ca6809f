"""Resting devices that have lent all that they may, and are left with a few private samples.

Such a device would still be drawn, and take a whole download and upload for a reply that weighs next to nothing.
A rested device is not drawn, so for that while nobody trains on its private samples.
"""

import numpy as np

from sidelink_server.planning.plan import Mask, Move
from sidelink_server.planning.pricing import Pricer
from sidelink_server.planning.round_times import holdings
from sidelink_shared.config.scenario import Scenario

MOST_KEPT = 0.2  # of a device's own samples
MOST_OF_A_LABEL = 0.1  # of the fleet's samples with that label, on all rested devices together


def allowed(scenario: Scenario, round_: int) -> bool:
    """Only on the way to a target, and only in the first half of the rounds, in case it needs every sample."""
    sampled = scenario.cohort < scenario.device_count
    return bool(sampled and scenario.training.target_accuracy and round_ <= scenario.training.rounds / 2)


def choose(pricer: Pricer, moves: tuple[Move, ...], among: Mask) -> Mask:
    """As many of these as the limits allow, those with the slowest links first."""
    problem, rested = pricer.problem, np.zeros_like(among)
    if not allowed(problem.job.scenario, problem.first_round) or not (private := problem.each("private")).any():
        return rested
    held, borrowers = holdings(problem, moves).held, {problem.positions[move.receiver] for move in moves}
    few = among & (held > 0) & (held == private) & (held <= MOST_KEPT * problem.each("samples"))
    room = MOST_OF_A_LABEL * pricer.own_labels.sum(axis=0)
    for device in sorted(set(np.flatnonzero(few).tolist()) - borrowers, key=lambda n: -pricer.times.overhead_s[n]):
        profile = problem.profiles[device]
        if profile.label_counts and profile.lendable_counts:
            left = room - np.subtract(profile.label_counts, profile.lendable_counts)
            if left.min() >= 0:
                rested[device], room = True, left
    return rested
