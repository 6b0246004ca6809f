"""Made-up fleets for the planner's tests, and answers worked out without the planner."""

import numpy as np

from sidelink.scenarios import load
from sidelink_server.planning.links import links
from sidelink_server.planning.plan import PlanningProblem
from sidelink_shared.config.job import Job
from sidelink_shared.data.samples import Shape
from sidelink_shared.offload.policies import load_policy
from sidelink_shared.offload.steps import Offloader
from sidelink_shared.system.invitation import Invitation
from sidelink_shared.system.profile import Profile
from sidelink_shared.system.timeline import lay_out
from sidelink_shared.system.world import Conditions

LABELS = 4


def ask(devices, settings=None, flops=1e6, sample_bits=6000.0, model_bits=6000.0, **problem):
    """A problem about devices given as dicts of profile fields."""
    scenario = load({"devices": [{"count": len(devices), "clock_hz": 1e9}]}, settings)
    shape = Shape((1,), "uint8", tuple(map(str, range(LABELS))))
    sizes = {"flops_per_sample": flops, "sample_bits": sample_bits, "model_bits": model_bits}
    job = Job(scenario=scenario, shape=shape, data_hash="", **sizes)
    usual = {"flops_per_s": 1e10, "uplink_bps": 1e8, "downlink_bps": 1e9, "cpu_power_w": 0.6, "tx_power_w": 2.0}
    profiles = tuple(
        Profile(index=n, name=f"d{n}", **(usual | {"position_m": (10.0 * n, 0.0)} | device))
        for n, device in enumerate(devices)
    )
    return PlanningProblem(job, profiles, **problem)


def labelled(counts, private=(0,) * LABELS, **fields):
    lendable = tuple(int(count - kept) for count, kept in zip(counts, private, strict=True))
    totals = {"samples": int(sum(counts)), "private": int(sum(private))}
    return totals | {"label_counts": tuple(map(int, counts)), "lendable_counts": lendable} | fields


def plain_fleet(rng, count, low, high):
    return [
        labelled(
            rng.multinomial(rng.integers(low, high), rng.dirichlet([0.3] * LABELS)),
            flops_per_s=rng.uniform(8e9, 5e10),
            position_m=tuple(rng.uniform(-150, 150, 2)),
        )
        for _ in range(count)
    ]


def awkward_fleet(rng, count, most):
    """Empty devices, 1,000-fold speeds, nearly dead links, slow uplinks, private samples and every restriction."""
    devices = []
    for device in plain_fleet(rng, count, 0, most):
        counts = np.array(device["label_counts"]) * (rng.random() > 0.15)
        device |= labelled(counts, rng.binomial(counts, rng.choice([0, 0, 0, 0.4, 1])))
        odd = {
            "flops_per_s": 10 ** rng.uniform(8, 11),
            "uplink_bps": 10 ** rng.uniform(4, 8),
            "d2d_bps": 10 ** rng.uniform(-2, 7),
            "lends_to": tuple(f"d{n}" for n in range(count) if rng.random() < 0.5),
            "uses_edge": False,
        }
        device |= {key: value for key, value in odd.items() if rng.random() < 0.25}
        devices.append(device | ({"label_counts": None, "lendable_counts": None} if rng.random() < 0.15 else {}))
    return devices


def terms(problem):
    """Cai's terms: own and lendable samples, a round's overhead, a sample's compute, and its time on each link."""
    job, profiles = problem.job, problem.profiles
    own = np.array([p.samples for p in profiles])
    lendable = own - [p.private for p in profiles]
    up_s = np.array([job.model_bits / p.uplink_bps for p in profiles])
    overhead_s = job.model_bits / min(p.downlink_bps for p in profiles) + up_s + 2 * job.scenario.world.latency_s
    sample_s = np.array([job.scenario.training.local_steps * job.flops_per_sample / p.flops_per_s for p in profiles])
    with np.errstate(divide="ignore"):
        return own, lendable, overhead_s, sample_s, job.sample_bits / links(job, profiles).bps


def matrix(problem, moves):
    loans = np.zeros((len(problem.profiles),) * 2, int)
    for move in moves:
        loans[int(move.sender[1:]), int(move.receiver[1:])] += move.samples
    return loans


def simulated_s(problem, moves, shares):
    """Every step of every round, as devices take them."""
    job, profiles = problem.job, problem.profiles
    training, loans = job.scenario.training, matrix(problem, moves)
    downlink_bps = min(p.downlink_bps for p in profiles)
    kept_off = np.array([not p.uses_edge for p in profiles])
    rounds_s = np.zeros(training.rounds + 1)
    for n, profile in enumerate(profiles):
        kept = profile.samples - loans[n].sum()
        held, pinned = (
            kept + loans[:, n].sum(),
            (profile.private if profile.uses_edge else kept) + loans[kept_off, n].sum(),
        )
        share = shares.get(profile.name, 0)
        offloader = Offloader(job, profile, load_policy(job.scenario), int(pinned), int(held - pinned))
        conditions, at_edge = Conditions.steady(profile.flops_per_s, profile.uplink_bps), 0
        for round_ in range(problem.first_round, training.rounds + 1) if held else ():
            invitation = Invitation(round_, 0.0, len(profiles), downlink_bps, share, at_edge)
            timeline, _ = lay_out(offloader, conditions, invitation)
            round_s = timeline.total_s
            at_edge |= sum(blocks for _, blocks in timeline.block_uploads) * job.scenario.edge.keep_blocks
            rounds_s[round_] = max(rounds_s[round_], min(round_s, training.deadline_s or np.inf))
    return rounds_s.sum()
