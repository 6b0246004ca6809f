"""Tabular Q-learning on one task (Meng section 2.1). A state is a placement, and an action flips one component.

Episodes run side by side on one table, so that a step of all of them is a handful of array operations.
"""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from sidelink_shared.offload.task import BITS, COMPONENTS, PLACEMENTS, Floats, Placement, Task

STATES = len(PLACEMENTS)
WALKERS = 256  # episodes under way at once
LOCAL_WALKERS = 8  # these start at all-local, where the answer is read from; the rest start at random
STEPS = 32  # of each walker, which starts a new episode when one ends
DISCOUNT = 0.999  # gamma. The learning rate eta is 1, since a flip's outcome is certain
GREEDY_CAP = 0.9
SIG_SPAN = 8  # sig's unit, in all-local costs. Over a narrower one its curve trades delay for energy wrongly
TIE_BREAK = 1e-12  # a new table's values lie this close below zero, in a random order
TABLES_AT_ONCE = 16  # as many as stay in the CPU's cache

_FLIPPED = np.arange(STATES) ^ BITS[:, None]
_STEP = np.arange(1, STEPS + 1)
_GREEDY_CHANCE = np.minimum(GREEDY_CAP, (1 + _STEP) / (10 + _STEP))


@dataclass(frozen=True)
class Draws:
    """All the chance in one search. Tasks share it, so a task gets the same answer alone as among many."""

    table: Floats
    starts: NDArray[np.int64]
    explores_until: NDArray[np.intp]  # a walker acts at random if its episode has taken fewer steps than this
    actions: NDArray[np.int64]


def q_learning(task: Task, rng: np.random.Generator) -> Placement:
    """Learn a table for each task, and return where it leads from all-local."""
    draws = draw(rng)
    worth = utility(task).reshape(-1, STATES)
    chunks = (worth[start : start + TABLES_AT_ONCE] for start in range(0, len(worth), TABLES_AT_ONCE))
    states = [follow(table) for chunk in chunks for table in learn(chunk, draws)]
    return PLACEMENTS[states].reshape(task.local_s.shape) & (task.local_s > 0)


def draw(rng: np.random.Generator) -> Draws:
    shape = (STEPS, WALKERS)
    return Draws(
        table=-TIE_BREAK * rng.random((STATES, COMPONENTS)),
        starts=rng.integers(STATES, size=shape) * (np.arange(WALKERS) >= LOCAL_WALKERS),
        explores_until=_GREEDY_CHANCE.searchsorted(rng.random(shape)),
        actions=rng.integers(COMPONENTS, size=shape),
    )


def utility(task: Task) -> Floats:
    """sig(delay) + sig(mu energy) of every state, less a constant. A flip's reward is the rise in it (Meng eq. 9).

    sig(x) = 1 / (1 + e^x) = 1/2 - tanh(x / 2) / 2. The fixed components cost the same everywhere, and are left out.
    """
    delay_s, _, cost = replace(task, fixed_s=0.0).tabulate()
    unit = SIG_SPAN * np.where(cost[..., :1] > 0, cost[..., :1], 1.0)
    return -(np.tanh(delay_s / unit / 2) + np.tanh((cost - delay_s) / unit / 2)) / 2


def learn(worth: Floats, draws: Draws) -> Floats:
    """Q tables, (tasks, STATES, COMPONENTS), from each state's utility, (tasks, STATES)."""
    tasks = len(worth)
    ends_episode = (worth.take(_FLIPPED, axis=1).max(axis=1) <= worth).ravel()  # no flip helps
    worth = worth.ravel()
    table = np.tile(draws.table, (tasks, 1))  # every task's rows, end to end
    entries = table.ravel()
    first_row = STATES * np.arange(tasks)[:, None]
    ended = np.ones((tasks, WALKERS), dtype=bool)
    state = age = np.zeros_like(ended, dtype=np.int64)
    for starts, explores_until, random_action in zip(draws.starts, draws.explores_until, draws.actions, strict=True):
        state, age = np.where(ended, first_row + starts, state), np.where(ended, 0, age + 1)
        best_action = table.take(state, axis=0).argmax(axis=-1)
        action = np.where(age < explores_until, random_action, best_action)
        after = state ^ (1 << action)
        next_action = table.take(after, axis=0).argmax(axis=-1)
        future = np.maximum(entries[after * COMPONENTS + next_action], 0)  # stopping is worth 0
        entries[state * COMPONENTS + action] = worth[after] - worth[state] + DISCOUNT * future  # Meng eq. 6
        state, ended = after, ends_episode[after]
    return table.reshape(tasks, STATES, COMPONENTS)


def follow(table: Floats) -> int:
    """From all-local, take the best action for as long as the table expects a gain."""
    state = 0
    for _ in range(STATES):
        action = int(table[state].argmax())
        if table[state, action] <= 0:
            break
        state ^= 1 << action
    return state
