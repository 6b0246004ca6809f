"""The links between devices, and how long a transfer over them takes (Cai eq. 16-18)."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sidelink_server.planning.plan import NEVER_S, Floats, Move, PlanningProblem
from sidelink_shared.config.job import Job
from sidelink_shared.config.scenario import D2D
from sidelink_shared.system import channel
from sidelink_shared.system.profile import Profile


@dataclass(frozen=True)
class Links:
    bps: Floats  # (sender, receiver), in the order of the profiles; 0 is no link
    band_hz: float  # of one link, shared by its two directions


def links(job: Job, profiles: Sequence[Profile]) -> Links:
    """Every link's rate. The band is divided among the pairs that `d2d.neighbours` and `d2d.range_m` allow."""
    settings = job.scenario.radio
    points = np.array([complex(*profile.position_m) for profile in profiles])
    distance_m = np.abs(points[:, None] - points)
    allowed = _allowed_pairs(job.scenario.d2d, distance_m)
    band_hz = settings.bandwidth_hz / max(1, int(allowed.sum()) // 2)
    power_w = np.array([profile.tx_power_w for profile in profiles])
    bps = np.zeros(allowed.shape)
    received_w = channel.gain(settings, distance_m[allowed]) * np.repeat(power_w, allowed.sum(axis=1))
    bps[allowed] = channel.rate_bps(settings, band_hz, received_w)
    names = [profile.name for profile in profiles]
    for row, profile in zip(bps, profiles, strict=True):
        if profile.measured_d2d_bps is not None:
            row[:] = [profile.measured_d2d_bps.get(name, 0.0) for name in names]
        elif profile.d2d_bps is not None:
            row[:] = profile.d2d_bps
        if profile.lends_to is not None:
            borrowers = set(profile.lends_to)
            row *= [name in borrowers for name in names]
    return Links(bps * allowed, band_hz)


def _allowed_pairs(d2d: D2D, distance_m: Floats) -> NDArray[np.bool_]:
    allowed = ~np.eye(len(distance_m), dtype=bool)
    if d2d.neighbours is not None and d2d.neighbours < len(distance_m) - 1:
        others_m, last = np.where(allowed, distance_m, np.inf), d2d.neighbours - 1
        farthest_m = np.partition(others_m, last, axis=1)[:, [last]]
        allowed = others_m <= farthest_m
        for row in np.flatnonzero(allowed.sum(axis=1) > d2d.neighbours):  # a tie goes to the earlier device
            allowed[row, np.argsort(others_m[row], kind="stable")[d2d.neighbours :]] = False
        allowed = allowed | allowed.T
    return allowed if d2d.range_m is None else allowed & (distance_m <= d2d.range_m)


def undelivered(problem: PlanningProblem, moves: Iterable[Move]) -> dict[tuple[str, str], int]:
    """The samples that must still travel, by sender and receiver: the increase on each link, label by label."""
    delivered = {(move.sender, move.receiver): move for move in problem.delivered}
    increases = {(m.sender, m.receiver): _increase(delivered.get((m.sender, m.receiver)), m) for m in moves}
    return {link: samples for link, samples in increases.items() if samples > 0}


def _increase(old: Move | None, new: Move) -> int:
    if old is None:
        return new.samples
    if old.by_label is None or new.by_label is None:
        return new.samples - old.samples
    return sum(max(0, wanted - there) for wanted, there in zip(new.by_label, old.by_label, strict=True))


def transfer_s(problem: PlanningProblem, bps: Floats, moves: Iterable[Move]) -> float:
    """The busiest link's time, or with `d2d.shared_radio` the busiest radio's. Latency is paid once."""
    position, shared = problem.positions, problem.job.scenario.d2d.shared_radio
    busy_s: defaultdict[object, float] = defaultdict(float)
    for (sender, receiver), samples in undelivered(problem, moves).items():
        link_bps = float(bps[position[sender], position[receiver]])
        for carrier in (sender, receiver) if shared else (frozenset((sender, receiver)),):
            busy_s[carrier] += samples * problem.job.sample_bits / link_bps
    return max(busy_s.values()) + problem.job.scenario.world.latency_s if busy_s else 0.0


class Turn(NamedTuple):
    """A move's place on its link, in modelled time from the transfer's start, and the power that it takes."""

    start_s: float
    end_s: float
    power_w: float


def turns(problem: PlanningProblem, moves: Sequence[Move]) -> list[Turn]:
    """The two directions of a link take turns, and it fades as one.

    With `d2d.shared_radio`, a device divides its radio's time among the links that carry something to or from it, in
    proportion to what each needs. A link runs at the smaller of its two ends' shares, and so does its mean power.
    """
    job, profiles = problem.job, problem.profiles
    network, spans = links(job, profiles), []
    link_s, radio_s = defaultdict[tuple[int, ...], float](float), defaultdict[int, float](float)
    for move in moves:
        sender, receiver = problem.positions[move.sender], problem.positions[move.receiver]
        pair = tuple(sorted((profiles[sender].index, profiles[receiver].index)))
        link = channel.radio_link(job.scenario, float(network.bps[sender, receiver]), network.band_hz, *pair)
        start_s = link_s[pair]
        link_s[pair] += link.sending_s(job.sample_bits * move.samples, problem.start_s + start_s)
        spans.append((pair, start_s, link_s[pair], profiles[sender].tx_power_w))
        for end in pair:
            radio_s[end] += link_s[pair] - start_s
    found = []
    for pair, start_s, end_s, power_w in spans:
        share = link_s[pair] / max(radio_s[end] for end in pair) if job.scenario.d2d.shared_radio and end_s else 1.0
        found.append(Turn(start_s / share, end_s / share + job.scenario.world.latency_s, power_w * share))
    return found


def usable_bps(problem: PlanningProblem) -> Floats:
    """The rates of the links that can carry a sample now."""
    bps = links(problem.job, problem.profiles).bps
    offline = [problem.positions[name] for name in problem.offline & problem.positions.keys()]
    bps[offline] = bps[:, offline] = 0
    bps[bps * NEVER_S < problem.job.sample_bits] = 0
    return bps
