"""The ledger, what events make of the coordinator's state, and when a belief about a speed changes."""

import copy

import numpy as np
import pytest

import sidelink
from sidelink import Move
from sidelink_server.loans import estimates, replanning
from sidelink_server.loans.ledger import Entry, Ledger
from sidelink_server.loans.replanning import CoordinatorState


def ledger():
    made = Ledger(3)
    made.enter(Move("a", "b", 3, (2, 0, 1)), [10, 11, 12])
    made.enter(Move("a", "c", 2), [13, 14])
    made.enter(Move("c", "b", 1), [30])
    return made


def test_the_ledger_lists_each_loan_for_both_sides():
    assert ledger().lent() == {"a": [10, 11, 12, 13, 14], "c": [30]}
    assert ledger().borrowed() == {"b": {"a": [10, 11, 12], "c": [30]}, "c": {"a": [13, 14]}}
    assert ledger().moves() == (Move("a", "b", 3, (2, 0, 1)), Move("a", "c", 2), Move("c", "b", 1))


def test_a_new_plan_keeps_what_it_can_and_sends_only_the_rest():
    made = ledger()
    missing = made.cut_to([Move("a", "b", 4, (1, 2, 1)), Move("a", "c", 1), Move("b", "a", 5)])
    assert missing == [Move("a", "b", 2, (0, 2, 0)), Move("b", "a", 5)]
    assert made.borrowed() == {"b": {"a": [10, 12]}, "c": {"a": [13]}}


@pytest.mark.parametrize("seed", range(20))
def test_after_any_plans_the_ledger_holds_the_last_one(seed):
    rng, made, rows = np.random.default_rng(seed), Ledger(3), iter(range(10**6))
    for _ in range(4):
        counts = {pair: tuple(rng.integers(1, 5, 3).tolist()) for pair in ("ab", "ba", "ac") if rng.random() < 0.7}
        plan = tuple(Move(*pair, sum(by_label), by_label) for pair, by_label in counts.items())
        for move in made.cut_to(plan):
            made.enter(move, [next(rows) for _ in range(move.samples)])
        assert set(made.moves()) == set(plan)


@pytest.fixture
def state():
    loans = [Entry("a", "b", [1], [0]), Entry("b", "c", [2], [0]), Entry("a", "c", [3], [0])]
    held = dict.fromkeys("abcde", 1)
    return CoordinatorState(loans=loans, held=held, broken_links={"a": {"b", "c"}, "b": {"a"}}, without_edge={"b"})


def test_a_device_that_leaves_takes_its_loans_and_its_record_with_it(state):
    before = copy.deepcopy(state)
    after = replanning.after_joins_and_leaves(state, {"b"})
    assert ([loan.rows for loan in after.loans], after.broken_links, after.without_edge) == ([[3]], {"a": {"c"}}, set())
    assert state == before


def test_a_long_absence_ends_only_what_the_device_borrowed(state):
    assert [loan.rows for loan in replanning.after_long_absences(state, ["b"]).loans] == [[2], [3]]


def test_a_failed_link_is_not_offered_again(state):
    assert replanning.after_failed_links(state, [("c", "a"), ("b", "c")]).broken_links["b"] == {"a", "c"}
    assert state.broken_links["b"] == {"a"}


def beliefs(jitter, steps, slowdowns, seed):
    """After each round, whose steps take these multiples of their usual time."""
    noise = estimates.cpu_noise(sidelink.load("default", {"world.cpu_jitter": jitter}), steps)
    rng, gauge = np.random.default_rng(seed), estimates.Gauge()
    for slowdown in slowdowns:
        gauge.read(slowdown * rng.lognormal(-(jitter**2) / 2, jitter, steps).mean(), noise, -(noise**2) / 2)
        yield gauge.slowness


@pytest.mark.parametrize(("jitter", "steps"), [(0, 5), (0.2, 5), (0.5, 5), (0.5, 1), (1.5, 3)])
def test_noise_alone_changes_no_belief(jitter, steps):
    assert sum(set(beliefs(jitter, steps, [1] * 40, seed)) != {1} for seed in range(100)) <= 1


@pytest.mark.parametrize(("jitter", "slowdown", "within"), [(0, 1.1, 1), (0.05, 1.3, 3), (0.3, 2, 4), (0.5, 4, 4)])
def test_a_real_slowdown_is_believed_within_a_few_rounds(jitter, slowdown, within):
    for seed in range(30):
        *_, believed = beliefs(jitter, 5, [1] * 10 + [slowdown] * within, seed)
        assert believed == pytest.approx(slowdown, rel=0.01 + jitter)


@pytest.mark.parametrize("jitter", [0.2, 0.5])
def test_replanning_costs_nothing_in_a_noisy_world(run_small, small, jitter):
    small["devices"] = [{"count": 9, "clock_hz": 2e8, "samples": 100}]
    for seed in range(5):
        run = run_small({"world.cpu_jitter": jitter, "training.rounds": 40, "training.local_steps": 5, "seed": seed})
        assert (run.events, run.summary["modelled_s"]) == ([], pytest.approx(run.summary["baseline_s"], rel=0.01))
