import math

import numpy as np
import pytest
from scipy import stats

from sidelink.report.history import History
from sidelink.study import censored, tables
from sidelink.study.censored import Bounds


def hit(cost):
    return Bounds(cost, cost)


def miss(cost):
    return Bounds(cost, math.inf)


def test_a_miss_ranks_last_however_soon_its_run_ended():
    assert censored.median([miss(1), hit(30), hit(40)]) == hit(40)
    assert censored.median([miss(50), miss(60), hit(1)]) == miss(50)
    assert censored.median([hit(2), miss(10)]) == miss(6)
    assert censored.median([miss(math.inf)] * 2 + [hit(1)]).low == math.inf


@pytest.mark.parametrize(
    ("first", "other", "words"),
    [
        (hit(8), hit(2), "4.00"),
        (miss(8), hit(2), "> 4.00"),
        (hit(8), miss(16), "< 0.500"),
        (miss(8), miss(2), "-"),
        (hit(0), hit(0), "1.00"),
        (hit(8), miss(math.inf), "0"),
        (miss(math.inf), hit(2), "∞"),
        (miss(math.inf), miss(math.inf), "-"),
    ],
)
def test_a_ratio_with_a_miss_is_a_bound(first, other, words):
    assert tables.bounded(censored.gain([(first, other)]).median, tables.text.ratio) == words


@pytest.mark.parametrize("seeds", [2, 3, 5, 6, 10, 25, 200])
def test_the_interval_is_the_sign_tests(seeds):
    ratios = np.random.default_rng(seeds).lognormal(1, 0.5, seeds)
    gain = censored.gain([(hit(ratio), hit(1.0)) for ratio in ratios])
    assert gain.median.exact == pytest.approx(np.median(ratios))
    expected = stats.quantile_test(ratios).confidence_interval(0.95 if seeds > 5 else gain.confidence - 1e-9)
    assert (gain.interval.low, gain.interval.high) == (expected.low, expected.high)
    below = (ratios < expected.low).sum()
    assert gain.confidence == pytest.approx(1 - 2 * stats.binom.cdf(below, seeds, 0.5))


def test_cutting_runs_short_only_widens_what_is_claimed():
    rng = np.random.default_rng(0)
    for _ in range(300):
        costs = rng.lognormal(0, 1, (rng.integers(1, 12), 2))
        ends = rng.lognormal(0.5, 1, costs.shape)
        seen = [[hit(c) if c <= e else miss(e) for c, e in zip(*pair)] for pair in zip(costs, ends)]  # noqa: B905
        true, claimed = censored.gain([(hit(a), hit(b)) for a, b in costs]), censored.gain(seen)
        assert claimed.median.low <= true.median.low <= claimed.median.high
        assert claimed.interval.low <= true.interval.low and true.interval.high <= claimed.interval.high
        median = censored.median([pair[1] for pair in seen])
        assert median.high >= np.median(costs[:, 1]) and (median.exact or median.low <= np.median(costs[:, 1]))


def test_a_target_holds_over_scored_rounds_only():
    accuracy = np.array([0.1, 0.9, 0.5, 0.9, np.nan, 0.9, np.nan, 0.9, 0.8])
    history = History(**dict.fromkeys(History.__dataclass_fields__, accuracy))
    assert [history.round_reaching(0.9, hold) for hold in (1, 2, 3, 4, 99)] == [1, 5, 7, None, None]
    assert history.round_reaching(0.1, 1) == 1
    assert [history.final_accuracy(hold) for hold in (1, 5, 99)] == [0.8, 0.5, 0.1]
