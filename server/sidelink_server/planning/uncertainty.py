"""What the planner may know of a changing world: its statistics, and draws from them."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np

from sidelink_server.planning.plan import Floats, Ints, Mask, PlanningProblem
from sidelink_server.planning.round_times import RoundTimes
from sidelink_shared.config.data import TraceSource
from sidelink_shared.config.fleet import DeviceSpec
from sidelink_shared.config.scenario import Spells
from sidelink_shared.data.trace_logs import Direction
from sidelink_shared.system.trace import load_trace

TRACE_LOOKS = 97  # moments of a trace at which a payload is timed. A prime, so as not to fall in step with its pattern
FADE_SPREAD = 0.5  # roughly, the standard deviation of the logarithm of a link's rate in one fade
UNKNOWN_SPELLS = Spells(online_s=120, offline_s=60)  # assumed of a table of intervals, whose future is not looked at


@dataclass(frozen=True)
class Luck:
    """Tables of (pass, device)."""

    order: Ints  # each pass's shuffle of the fleet
    online: Mask
    absent: Mask
    jitter: Floats  # standard normal
    newness: Floats  # uniform
    download_s: Floats
    upload_s: Floats


def specs(problem: PlanningProblem) -> list[DeviceSpec]:
    return [problem.specs[profile.index] for profile in problem.profiles] if problem.specs else []


def online_shares(problem: PlanningProblem, span_s: float) -> Floats:
    """The share of the next `span_s` that each device can expect online, given its state now.

    With exponential spells, the chance decays to its long-run value at the rate 1/online_s + 1/offline_s.
    """
    shares = np.array([profile.name not in problem.offline for profile in problem.profiles], float)
    for device, spec in enumerate(specs(problem)):
        if (spells := UNKNOWN_SPELLS if isinstance(spec.availability, tuple | Path) else spec.availability) is not None:
            usual = spells.online_s / (spells.online_s + spells.offline_s)
            changes = max(1e-9, span_s / spells.online_s + span_s / spells.offline_s)
            shares[device] = usual - (shares[device] - usual) * np.expm1(-changes) / changes
    return shares


def trace_slowness(source: TraceSource, direction: Direction, bits: float) -> Floats:
    """The time that these bits take at moments spread over the trace, over their time at its mean rate."""
    trace, moments = load_trace(source, direction), np.arange(TRACE_LOOKS) / TRACE_LOOKS
    return np.array([trace.sending_s(bits, at * trace.period_s) for at in moments.tolist()]) * trace.mean_bps / bits


def draw(times: RoundTimes, online: Floats, passes: int, rng: np.random.Generator) -> Luck:
    problem, job, world = times.problem, times.job, times.job.scenario.world
    shape, modelled = (passes, len(online)), job.scenario.runtime.clock != "host"
    download_s = np.tile(job.download_bits / problem.each("downlink_bps"), (passes, 1))
    upload_s = np.tile(times.upload_s, (passes, 1))
    if world.fading != "none" and modelled:
        sigma = FADE_SPREAD / np.sqrt(np.maximum(1, times.upload_s / world.coherence_s))
        upload_s *= np.exp(sigma * rng.standard_normal(shape))

    slowness = cache(trace_slowness)
    # Devices with one trace meet the same moment of it in a round.
    moment = np.resize(rng.permutation(TRACE_LOOKS), passes)
    for device, spec in enumerate(specs(problem) if modelled else ()):
        if spec.uplink_trace:
            upload_s[:, device] = (
                times.upload_s[device] * slowness(spec.uplink_trace, "uplink", job.upload_bits)[moment]
            )
        if spec.downlink_trace:
            download_s[:, device] *= slowness(spec.downlink_trace, "downlink", job.download_bits)[moment]
    return Luck(
        order=rng.permuted(np.tile(np.arange(len(online)), (passes, 1)), axis=1),
        online=rng.random(shape) < online,
        absent=rng.random(shape) < world.dropout,
        jitter=rng.standard_normal(shape),
        newness=rng.random(shape),
        download_s=download_s,
        upload_s=upload_s,
    )
