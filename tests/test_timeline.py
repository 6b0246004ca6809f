"""The timeline, the channel and the pacer, against hand arithmetic."""

import itertools

import numpy as np
import pytest
from scipy.special import exp1

import sidelink
from sidelink_shared.config import fleet
from sidelink_shared.config.job import Job
from sidelink_shared.data.samples import Shape
from sidelink_shared.offload import rules
from sidelink_shared.offload.steps import Offloader
from sidelink_shared.offload.task import PLACEMENTS
from sidelink_shared.system import channel, clock
from sidelink_shared.system.availability import Availability
from sidelink_shared.system.invitation import Invitation
from sidelink_shared.system.profile import Profile
from sidelink_shared.system.timeline import lay_out
from sidelink_shared.system.world import Conditions, Speeds

PHONE = {"flops_per_s": 1000, "uplink_bps": 100, "downlink_bps": 400, "cpu_power_w": 2, "tx_power_w": 5}


def scenario_of(settings=None):
    return sidelink.load({"devices": [{"clock_hz": 1}], "training": {"local_steps": 2, "rounds": 1}}, settings)


def offloader_of(settings=None, placement=0, pinned=89):
    """A sample's step takes the phone 10 ms, and the model takes 2 s up and 0.5 s down."""
    sizes = {"flops_per_sample": 10, "sample_bits": 4, "model_bits": 200}
    job = Job(scenario=scenario_of(settings), shape=Shape((1,), "uint8", ("0", "1")), data_hash="", **sizes)
    profile = Profile(index=0, name="phone", position_m=(0, 0), samples=pinned + 511, **PHONE)
    return Offloader(job, profile, lambda task, rng: PLACEMENTS[placement], pinned, 511)


def timeline_of(settings=None, placement=0, edge_steps=np.inf, **invited):
    invitation = Invitation(1, 0.0, 1, 400, 5000 if placement else 0, **invited)
    return lay_out(offloader_of(settings, placement), Conditions.steady(1000, 100), invitation, edge_steps)


@pytest.mark.parametrize(
    ("end_s", "phases_s", "energy_j"),
    [
        (0.25, (0.25, 0, 0, 0), 0),
        (4.6, (0.6, 4, 0, 0), 8),
        (13.6, (0.6, 12, 0, 1), 24 + 5),
        (14.65, (0.6, 12, 0, 2.05), 24 + 10),  # latency costs no energy
        (99, (0.6, 12, 0, 2.1), 24 + 10),
    ],
)
def test_a_local_round_is_charged_up_to_any_moment(end_s, phases_s, energy_j):
    timeline, steps = timeline_of({"world.latency_s": 0.1})
    assert timeline.until(end_s)[:5] == pytest.approx((*phases_s, energy_j))
    assert (timeline.total_s, *steps.ends_s) == pytest.approx((14.7, 6.6, 12.6))


def test_an_offloaded_step_pays_for_its_blocks_once():
    timeline, _ = timeline_of(placement=256)  # the largest block: 256 samples
    first_s, later_s = (200 + 1024) / 100 + 0.512 + 0.5, 2 + 0.512 + 0.5
    assert timeline.work_s == pytest.approx(2 * 0.89 + first_s + later_s)
    assert timeline.until(99).energy_j == pytest.approx(2 * 2 * 3.44 + 5 * (12.24 + 2 + 2))
    assert timeline.block_uploads == [(pytest.approx(0.5 + 12.24), 256)]
    assert timeline_of(placement=256, at_edge=256)[0].work_s == pytest.approx(2 * (0.89 + later_s))
    assert timeline_of({"edge.keep_blocks": False}, 256)[0].work_s == pytest.approx(2 * (0.89 + first_s))
    assert timeline_of(placement=256, edge_steps=1)[0].work_s == pytest.approx(0.89 + first_s + 6)


def test_a_rounds_blocks_are_trained_after_the_upload():
    timeline, steps = timeline_of({"edge.task": "round"}, 256, at_edge=256)
    assert timeline.until(99)[:5] == pytest.approx((0.5, 2 * 3.44, 1.024, 2, 2 * 6.88 + 5 * 2))
    assert timeline.until(9.5).offload_s == pytest.approx(0.12) and steps.handed_over == 256
    assert timeline_of({"edge.task": "round"}, 256)[0].work_s == pytest.approx(2 * 0.89 + 10.24)


@pytest.mark.parametrize(
    ("task", "keep", "placement"), [*itertools.product(["step", "round"], [True, False], [0, 5, 300, 511])]
)
def test_a_policy_is_told_the_cost_that_the_timeline_charges(task, keep, placement):
    settings = {"edge.task": task, "edge.keep_blocks": keep, "training.local_steps": 1, "world.latency_s": 0.3}
    offloader, invitation = offloader_of(settings, placement), Invitation(1, 0.0, 1, 400, 5000)
    timeline, _ = lay_out(offloader, Conditions.steady(1000, 100), invitation)
    told = offloader.task(Speeds(1000, 100), invitation, 0).delay_and_energy(PLACEMENTS[placement])
    assert told == pytest.approx((timeline.work_s + timeline.edge_s, timeline.until(timeline.sends_at_s).energy_j))


@pytest.mark.parametrize("seed", range(20))
def test_phases_add_up_and_never_shrink(seed):
    rng = np.random.default_rng(seed)
    settings = {"edge.task": str(rng.choice(["step", "round"])), "training.batch_size": int(rng.integers(100, 700))}
    offloader = offloader_of(settings | {"world.latency_s": rng.random()}, pinned=int(rng.integers(3)) * 50)
    offloader.policy = rules.random
    timeline, _ = lay_out(offloader, Conditions.steady(1000, 100), Invitation(1, 0.0, 1, 400, 5000))
    ends_s = np.linspace(0, timeline.total_s, 50)
    spent = [timeline.until(end_s) for end_s in ends_s.tolist()]
    assert [part.busy_s for part in spent] == pytest.approx(ends_s)
    assert (np.diff(spent, axis=0) > -1e-9).all() and spent[-1][-3:] == (1, 1, 1)


@pytest.mark.parametrize(("deadline_s", "steps"), [(20, 4), (11.6, 3), (11.4, 2), (5.6, 1), (5.4, 4)])
def test_partial_work_leaves_time_for_the_upload(deadline_s, steps):
    settings = {"training.deadline_s": deadline_s, "training.partial_work": True, "training.batch_size": 300}
    timeline, taken = timeline_of(settings)
    assert (len(taken.ends_s), timeline.total_s) == (steps, pytest.approx(0.5 + 3 * steps + 2))


def fading_link(coherence_s, seed=0):
    scenario = scenario_of({"world.fading": "rayleigh", "world.coherence_s": coherence_s, "seed": seed})
    return channel.radio_link(scenario, 1e6, 1e6, 0)  # a signal-to-noise ratio of 1


def test_a_long_upload_meets_many_fades_and_runs_at_the_ergodic_rate():
    ergodic_bps = 1e6 * np.e * exp1(1) / np.log(2)
    times_s = [fading_link(0.01, seed).sending_s(4 * ergodic_bps, 0.003) for seed in range(100)]
    assert (np.mean(times_s), fading_link(0.01).mean_bps) == pytest.approx((4, ergodic_bps), rel=0.01)
    assert 3.4 < min(times_s) < max(times_s) < 4.6
    assert fading_link(1e-12).sending_s(4 * ergodic_bps, 0) == pytest.approx(4, rel=0.01)


def test_a_fade_lasts_its_coherence_time_and_is_rayleigh():
    link = fading_link(0.5)
    rates = np.array([[1e-3 / link.sending_s(1e-3, n / 2 + late_s) for late_s in (0.01, 0.4)] for n in range(3000)])
    np.testing.assert_allclose(rates[:, 0], rates[:, 1], rtol=1e-3)
    fades = 2 ** (rates[:, 0] / 1e6) - 1
    assert (fades.mean(), np.mean(fades < 1)) == pytest.approx((1, 1 - np.exp(-1)), abs=0.04)
    first_s = link.sending_s(1e8, 7)
    assert first_s + link.sending_s(2e8, 7 + first_s) == pytest.approx(link.sending_s(3e8, 7))


def availability_of(given, seed=0):
    return Availability(seed, fleet.devices(scenario_of({"devices.0.availability": given}))[0])


def test_spells_have_their_means_from_the_start():
    given = {"online_s": 30, "offline_s": 10}
    availability = availability_of(given)
    spells = np.array(sorted({availability.spell(at_s) for at_s in np.arange(0, 40_000, 0.2).tolist()}))
    lengths_s = spells[:, 2] - spells[:, 1]
    assert [lengths_s[spells[:, 0] == state].mean() for state in (1, 0)] == pytest.approx([30, 10], rel=0.1)
    spec = fleet.devices(scenario_of({"devices.0.availability": given}))[0]
    assert np.mean([Availability(seed, spec).spell(0)[0] for seed in range(1000)]) == pytest.approx(0.75, abs=0.04)


def test_intervals_may_overlap_and_come_in_any_order():
    availability = availability_of([[20, 30], [5, 10], [8, 12], [12, 13]])
    expected = [(False, 0, 5), (True, 5, 13), (False, 13, 20), (True, 20, 30), (False, 30, np.inf)]
    assert [availability.spell(at_s) for at_s in (0, 11, 13, 20, 1e9)] == expected


@pytest.mark.parametrize(
    ("kind", "speed", "slept_s"), [("emulated", 2, [0.5, 0.25, 0.25]), ("virtual", 1, []), ("host", 1, [])]
)
def test_the_pacer_sleeps_to_absolute_deadlines_and_no_longer(monkeypatch, kind, speed, slept_s):
    now, sleeps = [100.0], []
    monkeypatch.setattr(clock, "now", lambda: sum(now) + sum(sleeps))
    monkeypatch.setattr(clock.time, "sleep", sleeps.append)
    pacer = clock.Pacer(scenario_of({"runtime": {"clock": kind, "speed": speed}}).runtime, None)
    for modelled_s, work_s in ((1, 0), (2, 0.25), (3, 0.75), (4, 0)):  # the third is late, and the fourth makes it up
        now.append(work_s)
        pacer.wait_until(modelled_s)
    assert sleeps == slept_s
