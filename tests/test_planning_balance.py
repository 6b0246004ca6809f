"""`balance` against the paper's figures, the plain per-link LP, and a search of every plan."""

import itertools
import math
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from scipy.optimize import linprog

from planning_fleets import ask, awkward_fleet, matrix, plain_fleet, simulated_s, terms
from sidelink.scenarios import load
from sidelink.setup import set_up
from sidelink_server.planning import flows, integer
from sidelink_server.planning.links import links
from sidelink_server.planning.plan import Move, PlanningProblem
from sidelink_server.planning.planner import make_plan


def per_link_lp_s(problem):
    """Cai eq. 20-25 as printed, with a variable for each link."""
    own, lendable, overhead_s, sample_s, link_s = terms(problem)
    count = len(own)
    lent, borrowed = np.kron(np.eye(count), np.ones(count)), np.kron(np.ones(count), np.eye(count))
    constraints = [  # the factors of the loans, the round's time and the transfer's, and the limit
        (np.eye(count**2), 0, -1 / link_s.ravel(), 0),
        (lent, 0, 0, lendable),
        (np.ones((1, count**2)), 0, 0, problem.budget),
        (sample_s[:, None] * (borrowed - lent), -1, 0, -overhead_s - sample_s * own),
    ]
    rows = np.vstack(
        [np.column_stack([loans, *(np.broadcast_to(x, len(loans)) for x in rest)]) for loans, *rest in constraints]
    )
    return linprog([0] * count**2 + [problem.rounds, 1], rows[:, :-1], rows[:, -1]).fun


def every_plan(problem):
    """The total time and the samples moved of every way to lend, both ways on a link included."""
    own, lendable, overhead_s, sample_s, link_s = terms(problem)
    rows = []
    for most, times_s in zip(lendable, link_s, strict=True):
        options = itertools.product(*(range(most + 1 if time_s < np.inf else 1) for time_s in times_s))
        rows.append(np.array([option for option in options if sum(option) <= most]))
    picks = np.indices([len(row) for row in rows]).reshape(len(rows), -1)
    loans = np.stack([row[pick] for row, pick in zip(rows, picks, strict=True)], axis=1)
    loans = loans[loans.sum(axis=(1, 2)) <= problem.budget]
    held = own + loans.sum(axis=1) - loans.sum(axis=2)
    sending_s = np.maximum(loans - matrix(problem, problem.delivered), 0) * np.nan_to_num(link_s, posinf=0)
    transfer_s = (sending_s + sending_s.mT).max(axis=(1, 2))
    transfer_s += (transfer_s > 0) * problem.job.scenario.world.latency_s
    return transfer_s + problem.rounds * ((overhead_s + sample_s * held) * (held > 0)).max(axis=1), loans.sum(
        axis=(1, 2)
    )


def assert_sound(problem, plan):
    own, lendable, *_, link_s = terms(problem)
    loans = matrix(problem, plan.moves)
    assert not (loans * loans.T).any()
    assert (loans.sum(axis=1) <= lendable).all() and loans.sum() <= problem.budget
    assert not loans[np.isinf(link_s)].any()
    assert list(plan.held.values()) == (own + loans.sum(axis=0) - loans.sum(axis=1)).tolist()
    assert plan.bound_s <= plan.modelled_s <= plan.baseline_s


def cai2019(settings=None):
    setup = set_up(load("cai2019", settings))
    return PlanningProblem(setup.job, setup.profiles())


def test_cai2019_gives_the_reference_values():
    problem = cai2019()
    plan = make_plan(problem)
    assert links(problem.job, problem.profiles).bps[0, 6] == pytest.approx(48.8449e6, rel=1e-5)
    assert (plan.baseline_s, plan.bound_s) == pytest.approx((92.2004, 43.1776), abs=1e-4)
    assert plan.gap == pytest.approx(0.00007, abs=0.00001)
    assert [plan.held[name] for name in ("slow-0", "medium-0", "fast-0")] == pytest.approx([2104, 4103, 7293], abs=2)
    last = make_plan(replace(problem, first_round=40))
    assert (last.baseline_s, last.bound_s) == pytest.approx((2.3050, 1.1478), abs=1e-4)


@pytest.mark.parametrize("seed", range(25))
def test_large_shards_come_within_a_thousandth_of_the_per_link_lp(seed):
    rng = np.random.default_rng(seed)
    settings = {"training.rounds": int(rng.choice([1, 5, 40])), "d2d.budget": rng.choice([1, 1, 0.1]).item()}
    problem = ask(plain_fleet(rng, rng.integers(2, 13), 2000, 8000), settings)
    plan = make_plan(problem)
    assert plan.bound_s == pytest.approx(per_link_lp_s(problem), rel=1e-5)
    assert plan.gap < 0.001
    assert_sound(problem, plan)


@pytest.mark.parametrize("seed", range(8))
def test_the_bound_is_the_per_link_lp_when_samples_must_be_relayed(seed):
    rng = np.random.default_rng(seed)
    devices = [device | {"private": device["samples"] // 2} for device in plain_fleet(rng, 30, 100, 3000)]
    problem = ask(devices, {"d2d.neighbours": 2, "d2d.budget": [1.0, 0.12][seed % 2]})
    plan = make_plan(problem)
    assert plan.bound_s == pytest.approx(per_link_lp_s(problem), rel=1e-5)
    assert_sound(problem, plan)


def tiny_problem(rng):
    count = int(rng.integers(2, 5))
    settings = {
        "training.rounds": int(rng.choice([1, 3, 40])),
        "d2d.budget": rng.choice([1, 1, 0.3]).item(),
        "d2d.neighbours": int(rng.integers(1, 4)),
        "world.latency_s": rng.choice([0, 0, 1e-3]).item(),
    }
    return ask(awkward_fleet(rng, count, {2: 60, 3: 11, 4: 5}[count]), settings, sample_bits=10 ** rng.uniform(3, 6))


@pytest.mark.parametrize("seed", range(100))
def test_small_fleets_get_the_fastest_plan_with_the_fewest_moves(seed):
    problem = tiny_problem(np.random.default_rng(seed))
    plan = make_plan(problem)
    totals_s, moved = every_plan(problem)
    assert plan.modelled_s == pytest.approx(totals_s.min(), rel=1e-9)
    assert plan.samples_moved == moved[totals_s <= totals_s.min() * (1 + 1e-12)].min()
    assert_sound(problem, plan)


@pytest.mark.parametrize("seed", range(60))
def test_a_new_plan_is_the_fastest_given_what_is_delivered(seed):
    rng = np.random.default_rng(seed)
    problem = tiny_problem(rng)
    changed = [p.model_copy(update={"flops_per_s": p.flops_per_s * rng.choice([0.25, 1])}) for p in problem.profiles]
    problem = replace(problem, profiles=tuple(changed), delivered=make_plan(problem).moves)
    assert make_plan(problem).modelled_s == pytest.approx(every_plan(problem)[0].min(), rel=1e-9)


@pytest.mark.parametrize("seed", range(10))
def test_the_shortcuts_for_large_fleets_cost_less_than_a_thousandth(seed, monkeypatch):
    problem = ask(plain_fleet(np.random.default_rng(seed), 60, 0, 400), {"d2d.neighbours": [4, 59][seed % 2]})
    monkeypatch.setattr(integer, "EXACT_TRIES", 10**6)
    exact = make_plan(problem)
    monkeypatch.setattr(integer, "EXACT_TRIES", 0)
    monkeypatch.setattr(flows, "DENSE", 0)
    quick = make_plan(problem)
    assert exact.modelled_s <= quick.modelled_s * (1 + 1e-12) <= exact.modelled_s * 1.001
    assert quick.bound_s == pytest.approx(exact.bound_s, rel=1e-5)


@pytest.mark.parametrize("seed", range(30))
def test_awkward_fleets_get_sound_plans(seed):
    rng = np.random.default_rng(seed)
    problem = ask(awkward_fleet(rng, rng.integers(1, 25), 5000), {"d2d.range_m": rng.uniform(50, 400)})
    assert_sound(problem, make_plan(problem))


def test_a_thousand_devices_with_neighbours():
    problem = ask(plain_fleet(np.random.default_rng(0), 1000, 60, 61), {"d2d.neighbours": 8})
    plan = make_plan(problem)
    assert_sound(problem, plan)
    assert plan.gap < 0.02 and plan.modelled_s < plan.baseline_s / 2


def test_a_device_with_a_nearly_dead_uplink_lends_everything_and_sits_out():
    plan = make_plan(ask([{"samples": 100, "uplink_bps": 10.0}, {"samples": 100}]))
    assert plan.moves == (Move("d0", "d1", 100),)
    assert plan.round_s["d0"] == 0


def test_a_fleet_with_no_samples_takes_no_time():
    plan = make_plan(ask([{"samples": 0}, {"samples": 0}]))
    assert (plan.moves, plan.modelled_s, plan.gap) == ((), 0, 0)


def test_nothing_moves_if_the_deadline_would_end_the_rounds_anyway():
    plan = make_plan(ask([{"samples": 4000}, {"samples": 10}], {"training.deadline_s": 0.5}))
    assert (plan.moves, plan.modelled_s) == ((), 20)


def test_planning_again_keeps_the_loans_that_still_serve():
    problem = ask(plain_fleet(np.random.default_rng(1), 9, 3000, 5000))
    first = make_plan(problem)
    again = make_plan(replace(problem, delivered=first.moves, first_round=10))
    assert np.abs(matrix(problem, again.moves) - matrix(problem, first.moves)).sum() < 20
    lost = "d8"
    assert any(lost in (move.sender, move.receiver) for move in first.moves)
    later = replace(problem, profiles=tuple(p for p in problem.profiles if p.name != lost), delivered=first.moves)
    plan = make_plan(later)
    assert sum(plan.held.values()) == sum(p.samples for p in later.profiles)
    assert plan.modelled_s < simulated_s(
        later, [move for move in first.moves if lost not in (move.sender, move.receiver)], {}
    )
    assert plan.transfer_s < make_plan(replace(later, delivered=())).transfer_s


def test_planning_with_d2d_off_loads_no_solver():
    code = (
        "import sys; from sidelink.planning import plan; from sidelink.scenarios import load;"
        "print(plan(load('default', {'d2d.policy': 'off'})).moves, 'highspy' in sys.modules, 'scipy' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == ["()", "False", "False"]


@pytest.mark.parametrize("seed", range(10))
def test_neighbours_are_the_nearest_and_a_tie_goes_to_the_earlier_device(seed):
    places = np.random.default_rng(seed).integers(4, size=(12, 2)).tolist()
    problem = ask([{"position_m": tuple(place), "samples": 1} for place in places], {"d2d.neighbours": 3})
    expected = np.zeros((12, 12), bool)
    for n, place in enumerate(places):
        for _, other in sorted((math.dist(place, places[m]), m) for m in range(12) if m != n)[:3]:
            expected[n, other] = expected[other, n] = True
    np.testing.assert_array_equal(links(problem.job, problem.profiles).bps > 0, expected)
