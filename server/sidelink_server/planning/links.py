"""The links between devices, and how long a transfer over them takes (Cai eq. 16-18)."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sidelink_server.planning.plan import Floats, Move, PlanningProblem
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
        nearest = np.argsort(np.where(allowed, distance_m, np.inf), axis=1, kind="stable")[:, : d2d.neighbours]
        allowed = np.zeros_like(allowed)
        np.put_along_axis(allowed, nearest, True, axis=1)
        allowed = allowed | allowed.T
    return allowed if d2d.range_m is None else allowed & (distance_m <= d2d.range_m)


def undelivered(question: PlanningProblem, moves: Iterable[Move]) -> dict[tuple[str, str], int]:
    """The samples that must still travel, by sender and receiver: the increase on each link, label by label."""
    delivered = {(move.sender, move.receiver): move for move in question.delivered}
    increases = {(m.sender, m.receiver): _increase(delivered.get((m.sender, m.receiver)), m) for m in moves}
    return {link: samples for link, samples in increases.items() if samples > 0}


def _increase(old: Move | None, new: Move) -> int:
    if old is None:
        return new.samples
    if old.by_label is None or new.by_label is None:
        return new.samples - old.samples
    return sum(max(0, wanted - there) for wanted, there in zip(new.by_label, old.by_label, strict=True))


def transfer_s(question: PlanningProblem, bps: Floats, moves: Iterable[Move]) -> float:
    """All pairs send at once, and a pair's two directions add. Latency is paid once, if anything is sent."""
    position = question.positions
    pair_s: defaultdict[frozenset[str], float] = defaultdict(float)
    for (sender, receiver), samples in undelivered(question, moves).items():
        link_bps = float(bps[position[sender], position[receiver]])
        pair_s[frozenset((sender, receiver))] += samples * question.job.sample_bits / link_bps
    return max(pair_s.values()) + question.job.scenario.world.latency_s if pair_s else 0.0


class Turn(NamedTuple):
    """A move's place on its link, in modelled time from the transfer's start, and the power that it takes."""

    start_s: float
    end_s: float
    power_w: float


def turns(question: PlanningProblem, moves: Sequence[Move]) -> list[Turn]:
    """The two directions of a link take turns, and it fades as one."""
    job, profiles = question.job, question.profiles
    network, free_at, found = links(job, profiles), dict[tuple[int, ...], float](), []
    for move in moves:
        sender, receiver = question.positions[move.sender], question.positions[move.receiver]
        pair = tuple(sorted((profiles[sender].index, profiles[receiver].index)))
        link = channel.radio_link(job.scenario, float(network.bps[sender, receiver]), network.band_hz, *pair)
        start_s = free_at.get(pair, 0.0)
        free_at[pair] = start_s + link.sending_s(job.sample_bits * move.samples, question.start_s + start_s)
        found.append(Turn(start_s, free_at[pair] + job.scenario.world.latency_s, profiles[sender].tx_power_w))
    return found
