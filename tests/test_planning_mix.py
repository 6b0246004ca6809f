"""`mix`: shards come to look like the fleet, within the counts, the budget and the time allowed."""

from dataclasses import replace

import numpy as np
import pytest

from planning_fleets import ask, awkward_fleet, labelled, matrix, plain_fleet, terms
from sidelink_server.planning import candidates
from sidelink_server.planning.planner import make_plan
from sidelink_shared.data import lending
from sidelink_shared.data.samples import Samples

MIX = {"d2d.policy": "mix"}


def misplaced(problem, moves):
    """The share of samples that would have to change label for every shard to have the fleet's labels."""
    counts = np.array([profile.label_counts for profile in problem.profiles])
    for move in moves:
        counts[int(move.sender[1:])] -= move.by_label
        counts[int(move.receiver[1:])] += move.by_label
    return np.abs(counts - np.outer(counts.sum(axis=1), counts.sum(axis=0)) / counts.sum()).sum() / counts.sum() / 2


def fleet(count=9):
    return plain_fleet(np.random.default_rng(0), count, 3000, 5000)


def test_two_devices_swap_halves_and_pay_for_both_directions():
    devices = [labelled([100, 0, 0, 0], d2d_bps=6e6), labelled([0, 100, 0, 0], d2d_bps=3e6)]
    plan = make_plan(ask(devices, MIX))
    assert [move.by_label for move in plan.moves] == [(50, 0, 0, 0), (0, 50, 0, 0)]
    assert plan.transfer_s == pytest.approx(50 * 6000 / 6e6 + 50 * 6000 / 3e6)
    assert plan.modelled_s == pytest.approx(plan.baseline_s + plan.transfer_s)


def test_shards_end_with_the_fleets_labels_and_the_counts_of_balance():
    problem = ask(fleet(), MIX)
    plan = make_plan(problem)
    assert misplaced(problem, ()) > 0.3 and misplaced(problem, plan.moves) < 0.001
    assert plan.held == make_plan(ask(fleet())).held


def test_few_candidates_still_mix_a_large_fleet(monkeypatch):
    monkeypatch.setattr(candidates, "MOST_SWAPS", 400)
    problem = ask(fleet(40), MIX)
    assert misplaced(problem, make_plan(problem).moves) < 0.02


def test_a_larger_budget_mixes_more():
    left = []
    for budget in (0.0, 0.1, 0.3, 0.5):
        problem = ask(fleet(), MIX | {"d2d.budget": budget})
        plan = make_plan(problem)
        assert plan.samples_moved <= budget * sum(plan.held.values())
        left.append(misplaced(problem, plan.moves))
    assert (np.diff(left) < -0.03).all()


@pytest.mark.parametrize("share", [0.0, 0.05, 0.25])
def test_slow_links_mix_only_for_the_time_allowed(share):
    devices = [device | {"d2d_bps": 2e5} for device in fleet()]
    mixed, balanced = make_plan(ask(devices, MIX | {"d2d.mix_time": share})), make_plan(ask(devices))
    assert mixed.modelled_s <= balanced.modelled_s * (1 + share) + 4 * 6000 / 2e5


@pytest.mark.parametrize("seed", range(24))
def test_awkward_fleets_keep_every_limit_through_a_second_plan(seed):
    rng = np.random.default_rng(seed)
    devices = awkward_fleet(rng, rng.integers(2, 14), rng.choice([10, 3000]))
    settings = {"d2d.budget": rng.choice([1, 0.3]).item(), "d2d.neighbours": int(rng.integers(1, 9))}
    problem = ask(devices, MIX | settings)
    first = make_plan(problem)
    assert first.held == make_plan(ask(devices, settings)).held
    later = [p.model_copy(update={"flops_per_s": p.flops_per_s / rng.choice([1, 4])}) for p in problem.profiles[:-1]]
    again = replace(problem, profiles=tuple(later), delivered=first.moves, first_round=10)
    for asked, plan in ((problem, first), (again, make_plan(again))):
        loans = matrix(asked, plan.moves)
        assert loans.sum() <= asked.budget and (loans.sum(axis=1) <= terms(asked)[1]).all()
        for profile in asked.profiles:
            lent = [move.by_label for move in plan.moves if move.sender == profile.name]
            if profile.lendable_counts is None:
                assert set(lent) <= {None}
            else:
                assert (np.sum(lent, axis=0) <= profile.lendable_counts).all()


def test_a_second_plan_pays_only_for_each_labels_increase():
    problem = ask(fleet(), MIX)
    first = make_plan(problem)
    assert make_plan(replace(problem, delivered=first.moves)).transfer_s < first.transfer_s / 50
    slowed = problem.profiles[0].model_copy(update={"flops_per_s": problem.profiles[0].flops_per_s / 4})
    plan = make_plan(replace(problem, profiles=(slowed, *problem.profiles[1:]), delivered=first.moves))
    there = {(move.sender, move.receiver): move.by_label for move in first.moves}
    new = [
        replace(m, samples=np.subtract(m.by_label, there.get((m.sender, m.receiver), 0)).clip(0).sum())
        for m in plan.moves
    ]
    sending_s = matrix(problem, new) * np.nan_to_num(terms(problem)[-1], posinf=0)
    assert plan.transfer_s == pytest.approx((sending_s + sending_s.T).max())
    assert sum(move.samples for move in new) < first.samples_moved / 4
    assert misplaced(problem, plan.moves) < 0.01


OWN = Samples(np.zeros((12, 1)), np.arange(12) % 3, np.arange(12))
FREE = np.arange(12) >= 3


@pytest.mark.parametrize("seed", range(5))
def test_a_device_lends_distinct_free_samples_of_the_labels_asked(seed):
    rng = np.random.default_rng(seed)
    chosen = lending.choose(OWN, FREE, 5, (3, 0, 2), rng)
    assert len(set(chosen)) == 5 and FREE[chosen].all()
    assert np.bincount(OWN.labels[chosen]).tolist() == [3, 0, 2]
    assert lending.choose(OWN, FREE, 9, None, rng).tolist() == list(range(3, 12))


@pytest.mark.parametrize(
    ("samples", "by_label"), [(10, None), (-1, None), (4, (4, 0, 0)), (3, (1, 1, 0)), (1, (2, -1, 0))]
)
def test_a_loan_that_the_free_samples_cannot_fill_is_refused(samples, by_label):
    with pytest.raises(ValueError, match=r"lend|loan"):
        lending.choose(OWN, FREE, samples, by_label, np.random.default_rng(0))
