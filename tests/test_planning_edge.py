"""The forecast against a step-by-step run, and plans that count the edge."""

from dataclasses import replace

import numpy as np
import pytest

from planning_fleets import ask, awkward_fleet, plain_fleet, simulated_s
from sidelink.planning import plan
from sidelink.scenarios import load
from sidelink_server.planning import edge
from sidelink_server.planning.planner import make_plan

JOINT = {"edge.policy": "learned", "edge.energy_weight": 0.0}


def draw(rng, settings):
    """The same problem under any further settings: an awkward fleet, with any sizes and any edge."""
    devices = awkward_fleet(rng, rng.integers(1, 8), 600)
    drawn = {
        "training.rounds": int(rng.choice([1, 2, 7])),
        "training.local_steps": int(rng.choice([1, 3])),
        "training.batch_size": rng.choice([None, None, 150]),
        "training.deadline_s": rng.choice([None, None, None, 0.1]),
        "world.latency_s": rng.choice([0, 0.002]).item(),
        "edge.task": rng.choice(["step", "round"]).item(),
        "edge.keep_blocks": bool(rng.random() < 0.7),
        "edge.clock_hz": 10 ** rng.uniform(8, 10.5),
        "d2d.budget": rng.choice([1, 0.3]).item(),
    }
    sizes = {name: 10 ** rng.uniform(2.5, high) for name, high in [("flops", 8), ("sample_bits", 5), ("model_bits", 5)]}
    return lambda more={}: ask(devices, drawn | settings | more, **sizes)


@pytest.mark.parametrize("policy", ["off", "learned", "exact", "all", "random"])
@pytest.mark.parametrize("seed", range(12))
def test_the_forecast_is_what_devices_do_step_by_step(seed, policy):
    rng = np.random.default_rng(seed)
    settings = {"edge.policy": policy, "edge.energy_weight": [0.0, 0.0, 1.0][seed % 3]}
    problem = draw(rng, settings | {"d2d.policy": ["balance", "mix"][seed % 2]})()
    problem = replace(problem, first_round=int(rng.integers(1, problem.rounds + 1)))
    result = make_plan(problem)
    rounds_s = simulated_s(problem, result.moves, result.edge_flops_per_s)
    assert result.modelled_s - result.transfer_s == pytest.approx(rounds_s, rel=1e-9)
    assert not {profile.name for profile in problem.profiles if not profile.uses_edge} & set(result.edge_flops_per_s)


@pytest.mark.parametrize("d2d", ["off", "balance", "mix"])
@pytest.mark.parametrize("seed", range(24))
def test_turning_the_edge_on_never_slows_the_run(seed, d2d):
    problem = draw(np.random.default_rng(100 + seed), {"d2d.policy": d2d})
    with_edge = make_plan(problem({"edge.policy": ["learned", "exact"][seed % 2]}))
    assert with_edge.modelled_s <= make_plan(problem()).modelled_s
    assert d2d == "mix" or with_edge.modelled_s <= with_edge.baseline_s


def test_cai2019_gives_the_reference_rounds():
    def steady_s(settings):
        return max(plan(load("cai2019", JOINT | settings)).round_s.values())

    assert steady_s({"d2d.policy": "off"}) == pytest.approx(0.988, rel=0.005)
    assert steady_s({}) == pytest.approx(0.664, rel=0.005)
    assert plan(load("cai2019", JOINT)).bound_s / 40 == pytest.approx(0.664, rel=0.002)
    assert max(plan(load("default")).round_s.values()) <= 0.70


def test_shares_divide_the_cores_among_those_allowed_and_never_exceed_one():
    devices = [{"samples": 100}] * 4 + [{"samples": 100, "uses_edge": False}]
    core = 3e9 * 16
    assert edge.offered(ask(devices, JOINT)).tolist() == [0.75 * core] * 4 + [0]
    assert edge.offered(ask(devices, JOINT | {"edge.cores": 9})).tolist() == [core] * 4 + [0]
    assert not edge.offered(ask(devices)).any()


def test_a_share_is_withheld_only_from_policies_that_seek_the_least_delay():
    """The second device waits for the first anyway, and its upload would only lengthen round 1."""
    devices = [{"samples": 4000}, {"samples": 600, "uplink_bps": 1e6}]

    def served(settings):
        return set(make_plan(ask(devices, {"d2d.policy": "off"} | settings)).edge_flops_per_s)

    assert served({"edge.policy": "exact", "training.rounds": 40}) == {"d0"}
    for settings in (
        {"edge.policy": "all"},
        {"edge.policy": "random"},
        {"edge.policy": "exact", "edge.energy_weight": 1},
    ):
        assert served(settings) == {"d0", "d1"}


@pytest.mark.parametrize(
    "settings",
    [{"edge.policy": "all"}, {"edge.policy": "exact", "edge.energy_weight": 100.0}, {"edge.policy": "exact"}],
)
def test_rounds_are_balanced_for_what_devices_really_choose(settings):
    devices = plain_fleet(np.random.default_rng(0), 6, 3000, 5000)
    devices[0] |= {"uses_edge": False}
    devices[1] |= {"private": 1000}
    devices[2] |= {"uplink_bps": 3e6}
    round_s = make_plan(ask(devices, settings | {"training.rounds": 2000})).round_s.values()
    assert max(round_s) < 1.05 * min(round_s)


def test_no_load_is_planned_around_an_upload_that_costs_more_than_it_saves():
    """The third device is quicker with the edge in a steady round, but round 1 would wait half a minute for it."""
    devices = [{"samples": 6000}] * 2 + [{"samples": 6000, "uplink_bps": 8e5}]
    result = make_plan(ask(devices, {"edge.policy": "exact", "training.rounds": 80, "edge.clock_hz": 1e9}))
    assert set(result.edge_flops_per_s) == {"d0", "d1"}
    assert result.round_s["d2"] == pytest.approx(result.round_s["d0"], rel=0.02)
