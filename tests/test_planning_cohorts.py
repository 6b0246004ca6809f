"""Plans where cohorts are drawn, radios are shared and devices come and go, against sums by hand and real runs."""

import importlib.util
import math
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import sidelink
from planning_fleets import ask, awkward_fleet, labelled, matrix, plain_fleet, terms
from sidelink.planning import first_problem
from sidelink_server.planning import convergence
from sidelink_server.planning.forecast import forecast
from sidelink_server.planning.links import transfer_s, turns, usable_bps
from sidelink_server.planning.plan import Move
from sidelink_server.planning.planner import better_plan, make_plan

_spec = importlib.util.spec_from_file_location("never_slower", Path(__file__).parents[1] / "benchmarks/never_slower.py")
never_slower = importlib.util.module_from_spec(_spec)
_spec.loader.exec_module(never_slower)

OFF = {"d2d.policy": "off"}
TARGET = {"d2d.policy": "mix", "selection.devices": 4, "training.target_accuracy": 0.9, "training.batch_size": 32}
SPELLS = {"online_s": 6, "offline_s": 3}


@pytest.fixture
def fleet(tmp_path):
    """Four slow devices and eight fast ones, on tiny data that costs as much as a real model's."""
    rng = np.random.default_rng(0)
    np.savez(tmp_path / "data.npz", x=rng.normal(size=(2000, 4)).astype(np.float32), y=rng.integers(2, size=2000))
    each = {"samples": 100, "d2d_bps": 1e7, "uplink_bps": 2e6}
    return {
        "data": {"source": str(tmp_path / "data.npz"), "partition": "iid", "bits_per_sample": 6272},
        "model": {"kind": "softmax", "flops_per_sample": 4e6, "bits": 1e5},
        "training": {"rounds": 12, "local_steps": 2},
        "runtime": {"clock": "virtual", "transport": "memory"},
        "devices": [
            {"name": "slow", "count": 4, "clock_hz": 1e8} | each,
            {"name": "fast", "count": 8, "clock_hz": 1e9} | each,
        ],
    }


@pytest.fixture
def run(fleet, tmp_path_factory):
    return lambda settings: sidelink.run(
        fleet, overrides=settings, out=tmp_path_factory.mktemp("a") / "run", report=False
    )


@pytest.mark.parametrize(("cohort", "extra"), [(1, 0), (4, 0), (4, 0.5), (11, 0)])
def test_the_expected_round_is_the_order_statistic_of_a_drawn_cohort(cohort, extra):
    devices = plain_fleet(np.random.default_rng(0), 12, 100, 3000)
    problem = ask(devices, OFF | {"selection.devices": cohort, "selection.extra": extra})
    own, _, overhead_s, sample_s, _ = terms(problem)
    invited = math.ceil(cohort * (1 + extra))
    ways = [math.comb(rank, cohort - 1) * math.comb(11 - rank, invited - cohort) for rank in range(12)]
    expected_s = np.average(np.sort(overhead_s + own * sample_s), weights=ways)
    assert make_plan(problem).modelled_s / 40 == pytest.approx(expected_s, rel=0.03)


@pytest.mark.parametrize(
    "settings",
    [
        {"selection.devices": 3, "selection.concurrency": 6},
        {"selection.devices": 4, "selection.extra": 0.5, "world.dropout": 0.3},
        {"selection.devices": 4, "training.deadline_s": 0.7, "world.cpu_jitter": 0.5},
        {"world.cpu_jitter": 0.5, "world.fading": "rayleigh"},
        {"selection.devices": 3, "devices.slow.downlink_bps": 1e5},
        {"selection.devices": 3, "edge.policy": "exact", "edge.task": "round"},
    ],
)
def test_the_expectation_is_near_the_schedulers_own_rounds(fleet, settings):
    problem = first_problem(fleet, OFF | {"training.rounds": 300} | settings)
    plan = make_plan(problem)
    assert plan.modelled_s == pytest.approx(forecast(problem, plan).modelled_s, rel=0.1)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"selection.devices": 3, "world.cpu_jitter": 0.3, "world.dropout": 0.2},
        {"selection.devices": 3, "selection.concurrency": 6, "d2d.shared_radio": True, "world.fading": "rayleigh"},
        {"selection.devices": 4, "devices.slow.private_fraction": 0.3, "edge.policy": "learned", "edge.task": "round"},
        {"devices.slow.availability": SPELLS, "devices.fast.availability": SPELLS, "devices.slow.d2d_bps": 3e5},
        {"world.changes": [{"device": "fast-0", "round": 4, "cpu_factor": 0.2}], "d2d.policy": "mix"},
        {"training.deadline_s": 0.8, "training.partial_work": True},
        {"devices.slow.uplink_trace": "trace.csv"},
    ],
)
def test_an_exact_forecast_is_the_time_of_real_runs(fleet, run, settings, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("trace.csv").write_text("uplink_bps\n1e4\n3e6\n2e5\n5e6\n")
    settings = settings | {"d2d.replan": False}
    plan, summary = sidelink.plan(fleet, overrides=settings), run(settings).summary
    assert plan.exact and plan.moves
    assert [plan.modelled_s, summary["planned_s"]] == pytest.approx([summary["modelled_s"]] * 2, rel=1e-9)
    assert plan.baseline_s == pytest.approx(
        run(settings | OFF | {"edge.policy": "off"}).summary["modelled_s"], rel=1e-9
    )


def test_a_forecast_that_cannot_be_replayed_is_not_called_exact(fleet):
    for settings in ({"training.target_accuracy": 0.9}, {"selection.policy": "oort", "selection.devices": 3}):
        assert not sidelink.plan(fleet, overrides=settings).exact
    problem = first_problem(fleet, {"selection.devices": 3})
    assert not forecast(problem, make_plan(problem), most=10).exact


def test_no_decision_looks_at_changes_to_come(fleet):
    def moves(factor):
        changes = [{"device": "fast", "round": 1, "cpu_factor": factor}]
        return sidelink.plan(fleet, overrides={"world.changes": changes}).moves

    assert moves(0.01) == moves(1) != ()


def test_a_straggler_that_is_seldom_drawn_is_not_worth_a_slow_transfer():
    devices = [{"samples": 500, "flops_per_s": speed, "d2d_bps": 1e4} for speed in [1.6e9] + [1.6e10] * 19]
    plan = make_plan(ask(devices, {"selection.devices": 2, "training.rounds": 20}))
    assert not plan.moves and plan.unused[0].startswith("D2D") and "d0, needs 300 s" in plan.unused[0]
    assert make_plan(ask(devices, {"training.rounds": 20})).moves


@pytest.mark.parametrize("number", [4, 22, 59])
def test_balance_is_no_slower_than_off_in_drawn_scenarios(number):
    assert never_slower.compare(number, seeds=2)[0] <= never_slower.MOST_RATIO


@pytest.mark.parametrize(
    ("device", "settings", "line"),
    [
        ({"private": 100}, {}, "D2D.*every sample is private"),
        ({}, {"d2d.budget": 0}, "D2D.*d2d.budget"),
        ({"lends_to": ()}, {}, "D2D.*no device with samples to lend has a link"),
        ({}, {"training.deadline_s": 0.01}, "D2D.*training.deadline_s"),
        ({"uses_edge": False}, OFF | {"edge.policy": "exact"}, "The edge.*uses_edge"),
        ({"uplink_bps": 1e3}, OFF | {"edge.policy": "exact"}, "The edge.*there and back"),
        ({"flops_per_s": 1e12}, OFF | {"edge.policy": "exact", "edge.task": "round"}, "The edge.*no quicker"),
    ],
)
def test_what_goes_unused_is_explained_in_one_line(device, settings, line):
    (reason,) = make_plan(ask([{"samples": 100} | device] * 2, settings)).unused
    assert re.fullmatch(f"{line}.*", reason)


@pytest.mark.parametrize("settings", [{}, {"d2d.policy": "mix", "edge.policy": "exact"}, {"selection.devices": 2}])
@pytest.mark.parametrize(
    "dead", [{"uplink_bps": 1e-280, "tx_power_w": 1e-300}, {"d2d_bps": 1e-300}, {"flops_per_s": 1}]
)
def test_absurd_speeds_still_get_a_plan(dead, settings):
    plan = make_plan(ask([labelled([50, 0, 0, 0]) | dead, *[labelled([0, 50, 0, 0])] * 3], settings))
    assert sum(plan.held.values()) == 200 and math.isfinite(plan.modelled_s)


def test_a_shared_radio_is_divided_among_the_links_that_carry_something():
    problem = ask([{"samples": 300, "d2d_bps": 6e5}] * 6, {"d2d.shared_radio": True})
    moves = [Move("d0", "d1", 100), Move("d0", "d2", 200), Move("d3", "d2", 200), Move("d4", "d5", 50)]
    found = turns(problem, moves)
    assert [turn.end_s for turn in found] == pytest.approx([3, 4, 4, 0.5])
    assert [turn.power_w * turn.end_s for turn in found] == pytest.approx([2 * 1, 2 * 2, 2 * 2, 2 * 0.5])
    assert transfer_s(problem, usable_bps(problem), moves) == pytest.approx(4)


def test_with_a_shared_radio_many_links_carry_no_more_than_one():
    devices = [{"samples": 1000, "flops_per_s": 1e9, "d2d_bps": 1e4}] + [{"samples": 10, "d2d_bps": 1e4}] * 8
    assert make_plan(ask(devices)).moves
    assert not make_plan(ask(devices, {"d2d.shared_radio": True})).moves


@pytest.mark.parametrize("seed", range(1, 13))
def test_awkward_fleets_keep_every_limit_when_cohorts_are_drawn(seed):
    rng = np.random.default_rng(seed)
    devices = awkward_fleet(rng, rng.integers(5, 14), rng.choice([10, 3000]))
    options = {
        "d2d.policy": ["balance", "mix"],
        "d2d.budget": [1, 0.3],
        "d2d.shared_radio": [False, True],
        "d2d.mix_time": [None, None, 0.1],
        "training.target_accuracy": [None, 0.9],
        "edge.policy": ["off", "off", "exact"],
    }
    problem = ask(
        devices, {"selection.devices": 3} | {key: rng.choice(np.array(v, object)) for key, v in options.items()}
    )
    first = make_plan(problem)
    slower = [p.model_copy(update={"flops_per_s": p.flops_per_s / rng.choice([1, 4])}) for p in problem.profiles]
    again = replace(problem, profiles=tuple(slower), delivered=first.moves, first_round=10, offline=frozenset({"d0"}))
    second = make_plan(again)
    before, after = matrix(problem, first.moves), matrix(again, second.moves)
    assert (after[0] <= before[0]).all() and (after[:, 0] <= before[:, 0]).all()
    for plan, loans in ((first, before), (second, after)):
        assert loans.sum() <= problem.budget and (loans.sum(axis=1) <= terms(problem)[1]).all()
        assert sum(plan.held.values()) == terms(problem)[0].sum()
    assert sum(held > 0 for held in first.held.values()) >= min(3, np.count_nonzero(terms(problem)[0]))


def one_label_each(private=0, **fields):
    rows = np.eye(4, dtype=int)[np.arange(24) % 4]
    return [
        labelled(200 * row, private * row, **{"uplink_bps": 2e4 * (1 + n % 5)} | fields) for n, row in enumerate(rows)
    ]


def skew_left(problem):
    plan = make_plan(problem)
    counts = convergence.labels_after(problem, convergence.own_labels(problem), plan.moves)
    return np.average(convergence.skews(counts), weights=list(plan.held.values()))


def test_slower_links_are_given_less_to_mix():
    left = [skew_left(ask(one_label_each(d2d_bps=bps), TARGET)) for bps in (1e7, 3e4, 100)]
    assert left[0] < 0.01 < left[1] < 0.9 and left[2] == pytest.approx(1)


@pytest.mark.parametrize("settings", [{}, {"selection.devices": 4}, {"training.target_accuracy": 0.9}])
def test_alike_shards_on_alike_devices_stay_where_they_are(settings):
    rng = np.random.default_rng(0)
    devices = [labelled(rng.multinomial(500, [0.25] * 4), d2d_bps=1e6) for _ in range(12)]
    assert not make_plan(ask(devices, {"d2d.policy": "mix"} | settings)).moves


def test_a_distant_cap_on_rounds_buys_no_longer_transfer():
    def moved(rounds):
        return make_plan(ask(one_label_each(d2d_bps=5e3), TARGET | {"training.rounds": rounds})).samples_moved

    assert 0 < moved(200) == moved(20_000)


def test_only_a_small_private_share_is_rested_and_only_on_the_way_to_a_target():
    def planned(private, settings=TARGET):
        return make_plan(ask(one_label_each(private, d2d_bps=1e7), settings, flops=1e4))

    few = planned(2)
    assert len(few.rested) >= 12 and {few.held[name] for name in few.rested} == {2}
    assert few.modelled_s == pytest.approx(planned(0).modelled_s, rel=0.1)
    assert not planned(100).rested and not planned(2, TARGET | {"training.target_accuracy": None}).rested


def test_a_label_that_few_have_keeps_its_owner_awake():
    devices = [
        labelled([200, 0, 0, 5 * (n == 0)], (2, 0, 0, 5 * (n == 0)), uplink_bps=1e4 * (1 + n)) for n in range(12)
    ]
    rested = make_plan(ask(devices, TARGET, flops=1e4)).rested
    assert "d1" in rested and "d0" not in rested


def test_rested_devices_are_named_and_wake_when_the_target_is_slow_to_come(run):
    slow = {"devices.slow.private_fraction": 0.02, "devices.slow.uplink_bps": 1e5}
    result = run(slow | {"selection.devices": 4, "training.target_accuracy": 1.0})
    assert result.summary["event_counts"] == {"devices_rested": 1, "devices_woken": 1}
    drawn = [row["round"] for row in result.devices if row["device"].startswith("slow") and row["status"] == "trained"]
    assert min(drawn) > 6


def test_those_who_are_online_are_balanced_without_the_others():
    devices = [{"samples": 500, "flops_per_s": speed} for speed in (1e9, 1e9, 1e10, 1e10)]
    plan = make_plan(ask(devices, {"devices.*.availability": SPELLS}, offline=frozenset({"d0", "d3"})))
    assert [(move.sender, move.receiver) for move in plan.moves] == [("d1", "d2")]


def test_a_plan_that_still_serves_is_kept_and_a_slowed_borrower_is_relieved():
    problem = ask(one_label_each(d2d_bps=1e6), TARGET | {"training.target_accuracy": None}, flops=1e7)
    plan = make_plan(problem)
    later = replace(problem, delivered=plan.moves, first_round=5)
    assert better_plan(later, {}, (), {}) is None
    busiest = max(plan.held, key=plan.held.get)
    slowed = [p.model_copy(update={"flops_per_s": 1e9}) if p.name == busiest else p for p in problem.profiles]
    new, _ = better_plan(replace(later, profiles=tuple(slowed)), {}, (), {})
    assert new.held[busiest] < plan.held[busiest] / 3


def test_a_traces_own_dip_brings_no_new_plan_but_a_lasting_collapse_does(run, tmp_path):
    (tmp_path / "trace.csv").write_text("uplink_bps\n" + "2e6\n" + "1e5\n" * 6 + "2e6\n" * 30)
    settings = {"devices.fast.uplink_trace": str(tmp_path / "trace.csv"), "devices.slow.clock_hz": 1e9}
    assert not run(settings).events
    collapse = {"world.changes": [{"device": "fast-0", "round": 3, "uplink_factor": 1e-3}]}
    assert [event["kind"] for event in run(settings | collapse).events] == ["replanned"]


def test_every_device_that_gains_gets_a_share_of_the_edge_when_cohorts_are_drawn():
    devices = [{"samples": 500, "flops_per_s": speed} for speed in (1e8, 1e9, 5e9, 1e10, 1e12)]
    settings = OFF | {"selection.devices": 2, "edge.policy": "learned", "edge.task": "round"}
    assert set(make_plan(ask(devices, settings)).edge_flops_per_s) == {"d0", "d1", "d2", "d3"}
