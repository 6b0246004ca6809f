"""Links, users' own D2D policies, and `sidelink plan`."""

import json
import math
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from planning_fleets import ask, labelled
from sidelink.planning import plan
from sidelink.scenarios import load
from sidelink_server.planning.links import links
from sidelink_server.planning.plan import Move
from sidelink_server.planning.planner import make_plan
from sidelink_shared.config import plugins
from sidelink_shared.errors import InputError

EXAMPLES = Path(__file__).parents[1] / "examples"


def on_a_line(settings=None, **first):
    devices = [{"samples": 1, "position_m": (x, 0.0)} for x in (0.0, 10.0, 30.0, 100.0)]
    problem = ask([devices[0] | first, *devices[1:]], settings)
    return links(problem.job, problem.profiles)


def test_only_allowed_pairs_in_range_have_links_and_divide_the_band():
    assert on_a_line().band_hz == 100e6 / 6
    chain = on_a_line({"d2d.neighbours": 1})
    assert ((chain.bps > 0) == np.eye(4, k=1) + np.eye(4, k=-1)).all()
    near = on_a_line({"d2d.neighbours": 1, "d2d.range_m": 20.0})
    assert (chain.band_hz, near.band_hz) == (100e6 / 3, 50e6)
    assert not near.bps[3].any()
    assert near.bps[0, 1] == pytest.approx(50e6 * math.log2(1 + 2 * 10**-1.53 * 10**-3.76 / (10**-20.4 * 50e6)))


def test_a_devices_own_rules_shape_the_links_from_it():
    assert on_a_line({"d2d.range_m": 50.0}, d2d_bps=5.0).bps[0].tolist() == [0, 5, 5, 0]
    assert on_a_line(d2d_bps=5.0, lends_to=("d0", "d2")).bps[0].tolist() == [0, 0, 5, 0]
    assert on_a_line(measured_d2d_bps={"d1": 7.0, "d2": 8.0}, lends_to=("d1", "d3")).bps[0].tolist() == [0, 7, 0, 0]
    assert on_a_line(lends_to=()).bps[1:, 0].all()


def plan_with(monkeypatch, policy):
    monkeypatch.setattr(plugins, "load", lambda *_: policy)
    devices = [
        labelled([60, 40, 0, 0], private=(10, 0, 0, 0), d2d_bps=6e5),
        {"samples": 100, "lends_to": ("d0",), "d2d_bps": 3e5},
        {"samples": 0},
    ]
    return make_plan(ask(devices, {"d2d.policy": "mine:policy", "d2d.budget": 0.6}))


def test_a_users_moves_are_priced_as_they_are(monkeypatch):
    def policy(problem, rng):
        problem.link_samples_per_s[:] = problem.sample_s[:] = 0
        return [Move("d0", "d1", np.int64(30), np.array([10, 20, 0, 0])), Move("d1", "d0", 10), Move("d1", "d2", 0)]

    result = plan_with(monkeypatch, policy)
    assert result.moves == (Move("d0", "d1", 30, (10, 20, 0, 0)), Move("d1", "d0", 10))
    assert type(result.moves[0].samples) is int
    assert result.modelled_s == pytest.approx(0.3 + 0.2 + 40 * (6e-6 + 6e-5 + 120 * 5e-4))
    assert result.bound_s <= result.baseline_s < result.modelled_s


@pytest.mark.parametrize(
    ("answer", "fault"),
    [
        (None, "should return a list of Move, not None"),
        ([("d0", "d1", 1)], "one entry is"),
        ([Move("d0", "d1", 1.5)], "whole numbers"),
        ([Move("d0", "d9", 1)], "named 'd9'"),
        ([Move("d0", "d0", 1)], "lends to itself"),
        ([Move("d0", "d1", -1)], "negative"),
        ([Move("d0", "d1", 1)] * 2, "two moves from d0 to d1"),
        ([Move("d1", "d2", 1)], "d1 has no link to d2"),
        ([Move("d0", "d1", 91)], "only 90 that may leave"),
        ([Move("d0", "d2", 5), Move("d2", "d1", 5)], "d2 would lend 5 samples"),
        ([Move("d0", "d1", 90), Move("d1", "d0", 31)], "d2d.budget allows 120"),
        ([Move("d0", "d1", 1, (1,))], "1 label counts"),
        ([Move("d0", "d1", 2, (1, 0, 0, 0))], "sum to 1"),
        ([Move("d0", "d1", 51, (51, 0, 0, 0))], "51 samples of label 0"),
        ([Move("d0", "d1", 1, (1, 0, 0, 0)), Move("d0", "d2", 1)], "all of its moves or in none"),
        ([Move("d1", "d0", 1, (1, 0, 0, 0))], "keeps its label counts"),
    ],
)
def test_a_users_fault_is_named(monkeypatch, answer, fault):
    with pytest.raises(InputError, match=f"d2d.policy: mine:policy.*{fault}"):
        plan_with(monkeypatch, lambda problem, rng: answer)


def test_a_users_exception_becomes_a_message(monkeypatch):
    with pytest.raises(InputError, match="mine:policy failed: ZeroDivisionError"):
        plan_with(monkeypatch, lambda problem, rng: 1 / 0)


def test_the_example_policy_gains_less_than_balance():
    result = plan(load("cai2019", {"d2d.policy": "d2d_policy:pair_off", "python_path": [str(EXAMPLES)]}))
    assert [(move.sender[:4], move.receiver[:4]) for move in result.moves] == [("slow", "fast")] * 3
    assert 43.2 < result.modelled_s < 48


def sidelink_plan(*arguments):
    return subprocess.run([sys.executable, "-m", "sidelink", "plan", *arguments], capture_output=True, text=True)


def test_the_command_prints_the_plan_as_json_or_a_table():
    result = json.loads(sidelink_plan("cai2019", "--json").stdout)
    assert (
        sum(move["samples"] for move in result["moves"] if move["from"] == "slow-0") == 4500 - result["held"]["slow-0"]
    )
    assert result["gap"] == pytest.approx(result["modelled_s"] / result["bound_s"] - 1)
    assert result["baseline_s"] / result["modelled_s"] == pytest.approx(2.135, abs=0.001)
    assert result["solve_s"] > 0
    assert "2.135 times faster" in sidelink_plan("cai2019").stdout


def test_the_command_reports_a_missing_policy_as_bad_input():
    result = sidelink_plan("cai2019", "--set", "d2d.policy=nowhere:nothing")
    assert result.returncode == 2
    assert result.stderr.startswith("error: d2d.policy: cannot load nowhere:nothing")
