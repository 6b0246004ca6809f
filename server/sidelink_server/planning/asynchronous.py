"""FedBuff's rounds on drawn times alone. The planner weighs many plans, and the scheduler would take too long."""

import heapq
import math

import numpy as np

from sidelink_server.planning.plan import Floats, Ints
from sidelink_shared import seeds
from sidelink_shared.config.scenario import Scenario

REPLIES = 1_500  # simulated for each estimate


def simulate(scenario: Scenario, took_s: Floats, rounds: int) -> tuple[Floats, Ints]:
    """The length of each round of a few short runs, and the devices whose replies made it, padded with -1.

    `took_s` has a row of times for each draw and a column for each device. NaN is a device that does not answer.
    """
    wanted = max(2, REPLIES // scenario.cohort)
    rng, length = seeds.stream(scenario.seed, "planning asynchronous"), min(rounds, wanted)
    runs = min(math.ceil(wanted / length), max(1, REPLIES // scenario.invited))
    closed = [round_ for _ in range(runs) for round_ in _run(scenario, took_s, length, rng)]
    replies = [used + [-1] * (scenario.cohort - len(used)) for _, used in closed]
    return np.array([round_s for round_s, _ in closed]), np.array(replies)


def _run(scenario: Scenario, took_s: Floats, rounds: int, rng: np.random.Generator) -> list[tuple[float, list[int]]]:
    deadline_s, cohort, concurrency = scenario.training.deadline_s or math.inf, scenario.cohort, scenario.invited
    free, at_work, now_s, closed = list(range(took_s.shape[1])), list[tuple[float, int, bool]](), 0.0, []
    for _ in range(rounds):
        began_s, used, failed, draws = now_s, list[int](), list[int](), list[list[float]]()
        while len(used) < cohort:
            while free and len(at_work) < concurrency:
                draws = draws or rng.random((cohort + 1, 2)).tolist()
                who, luck = draws.pop()
                device = free.pop(int(who * len(free)))
                time_s = took_s.item(int(luck * len(took_s)), device)
                ends_s = now_s if math.isnan(time_s) else now_s + min(time_s, deadline_s)
                heapq.heappush(at_work, (ends_s, device, time_s <= deadline_s))
            if not at_work:
                break
            now_s, device, replied = heapq.heappop(at_work)
            (free if replied else failed).append(device)
            used += [device] * replied
        free += failed
        closed.append((now_s - began_s, used))
    return closed
