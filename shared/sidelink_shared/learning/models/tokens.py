"""Tokens: features that are whole numbers for a model to look up, and so must reach it unscaled."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sidelink_shared import seeds
from sidelink_shared.errors import InputError, explain
from sidelink_shared.learning.models.base import Matrix, Model

_EXACT_BELOW = 1 << 24  # samples are stored as float32
_TRIAL_ONES = 0.8


def trial_tokens(uniform: Matrix) -> Matrix:
    """Any vocabulary has 0 and 1. As 0 is often padding, no sample starts with it."""
    tokens = (uniform < _TRIAL_ONES).astype(np.float32)
    tokens.reshape(len(tokens), -1)[:, 0] = 1
    return tokens


def try_tokens(model: Model, parts: Sequence[NDArray[Any]]) -> None:
    """Try the model on the samples that hold each feature's least and greatest value."""
    flats = [x.reshape(len(x), -1) for x in parts if len(x)]
    if model.whole_tokens and (odd := next((x[x % 1 != 0][0] for x in flats if (x % 1).any()), None)):
        raise InputError(f"takes tokens, which are whole numbers, but the data holds {odd:g}")
    extremes = _extremes(np.concatenate(list(map(_extremes, flats)))).astype(np.float32)
    least, greatest = extremes.min(), extremes.max()
    if model.whole_tokens and max(-least, greatest) >= _EXACT_BELOW:
        raise InputError(f"takes tokens, which must be below {_EXACT_BELOW:,}, but the data reaches {greatest:,.0f}")
    batch = model.prepare(extremes.reshape(-1, *model.features), np.zeros(len(extremes), np.int64))
    try:
        model.score(model.initial_weights(seeds.stream(0, "weights")), batch)
    except Exception as error:
        raise InputError(
            f"fails on the data's tokens, which run from {least:.0f} to {greatest:.0f} "
            f"({explain(error).splitlines()[0]}); it needs an embedding for each"
        ) from error


def _extremes(x: NDArray[Any]) -> NDArray[Any]:
    return x[np.union1d(x.argmin(axis=0), x.argmax(axis=0))]
