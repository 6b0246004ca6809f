"""Oort (Lai et al. 2021), which favours devices whose samples still have a high loss, unless they are slow.

    utility = n * sqrt(mean squared loss), clipped at the 90th percentile and scaled to 0..1
    score   = (utility + sqrt(0.1 * ln t / the round it was last chosen)) * min(1, T / its time)^2

T is a percentile of the devices' times, which rises when training stops gaining. A decaying share of each cohort goes
to devices that have not been tried.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sidelink_server.rounds.selection.base import Candidate, SelectionRule

FIRST_EXPLORATION, EXPLORATION_DECAY, LEAST_EXPLORATION = 0.9, 0.98, 0.3
FIRST_PERCENTILE, PERCENTILE_STEP, PACER_ROUNDS, PACER_CHANGE = 30, 5, 20, 0.1
CUT_OFF = 0.95  # the draw is among those within this share of the last place's score


class Oort(SelectionRule):
    needs_loss_rms = True

    def select(
        self, candidates: Sequence[Candidate], count: int, round_: int, rng: np.random.Generator, state: dict[str, Any]
    ) -> list[Candidate]:
        times_s = np.array([(c.history.times_s or [c.expected_s])[-1] for c in candidates])
        preferred_s = np.percentile(times_s, pace(candidates, round_, state))
        penalty = np.minimum(1, preferred_s / times_s) ** 2
        tried = np.array([c.history.invitations > 0 for c in candidates])
        known, new = np.flatnonzero(tried), np.flatnonzero(~tried)

        exploration = max(LEAST_EXPLORATION, FIRST_EXPLORATION * EXPLORATION_DECAY ** (round_ - 1))
        explore = min(len(new), max(count - len(known), int(exploration * count + rng.random())))
        sizes = np.array([candidates[n].samples for n in new.tolist()])
        chosen = [*_draw(new, sizes * penalty[new], explore, rng)]
        if exploit := count - explore:
            score = scores([candidates[n] for n in known.tolist()], round_) * penalty[known]
            best = score >= CUT_OFF * np.sort(score)[-exploit]
            chosen += [*_draw(known[best], score[best], exploit, rng)]
        return [candidates[n] for n in chosen]


def scores(tried: Sequence[Candidate], round_: int) -> NDArray[np.float64]:
    """Before the penalty for slowness. A device that never replied in time has the mean utility."""
    utility = np.array([_utility(candidate) for candidate in tried])
    seen = utility[~np.isnan(utility)]
    utility = np.nan_to_num(utility, nan=seen.mean() if len(seen) else 0)
    utility = np.minimum(utility, np.percentile(utility, 90)) - utility.min()
    last_round = np.array([candidate.history.last_round for candidate in tried])
    return utility / (utility.max() or 1) + np.sqrt(0.1 * math.log(round_) / last_round)


def pace(candidates: Sequence[Candidate], round_: int, state: dict[str, Any]) -> int:
    """The percentile of times that is preferred. It rises if a span's utility is within a tenth of the last span's."""
    if state.setdefault("round", 1) < round_:
        spans = state.setdefault("utility", [0.0, 0.0])
        spans[1] += float(np.nansum([_utility(c) for c in candidates if c.history.last_round == state["round"]]))
        if state["round"] % PACER_ROUNDS == 0:
            if spans[0] and abs(spans[1] - spans[0]) <= PACER_CHANGE * spans[0]:
                state["percentile"] = min(100, state.get("percentile", FIRST_PERCENTILE) + PERCENTILE_STEP)
            state["utility"] = [spans[1], 0.0]
        state["round"] = round_
    return state.get("percentile", FIRST_PERCENTILE)


def _utility(candidate: Candidate) -> float:
    loss_rms = candidate.history.loss_rms
    return math.nan if loss_rms is None else candidate.samples * loss_rms


def _draw(among: NDArray[np.intp], score: NDArray[Any], count: int, rng: np.random.Generator) -> NDArray[np.intp]:
    weights = score + 1e-300
    return rng.choice(among, count, replace=False, p=weights / weights.sum()) if count else among[:0]
