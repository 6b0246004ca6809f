"""The modelled time of the rounds under given loans and edge shares, from the offloader that devices run."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sidelink_server.planning.network import AffineCost
from sidelink_server.planning.plan import Floats, Ints, Move, PlanningProblem
from sidelink_shared.offload.policies import load_policy
from sidelink_shared.offload.steps import STEADY_POLICIES, Offloader
from sidelink_shared.offload.task import Policy
from sidelink_shared.system.invitation import Invitation
from sidelink_shared.system.profile import broadcast_s
from sidelink_shared.system.timeline import lay_out
from sidelink_shared.system.world import Conditions


@dataclass(frozen=True)
class Holdings:
    held: Ints  # the samples that each device trains on
    pinned: Ints  # how many of them may not reach the edge


def holdings(question: PlanningProblem, moves: Iterable[Move]) -> Holdings:
    profiles, position = question.profiles, question.positions
    held = [profile.samples for profile in profiles]
    pinned = [profile.private if profile.uses_edge else profile.samples for profile in profiles]
    for move in moves:
        sender, receiver = position[move.sender], position[move.receiver]
        for counts in (held,) if profiles[sender].uses_edge else (held, pinned):
            counts[sender] -= move.samples
            counts[receiver] += move.samples
    return Holdings(np.array(held), np.array(pinned))


class Forecaster:
    """Round times for one question. A table of them has a row per device and a column per round.

    A table stops once every device has settled: its last column stands for all later rounds too.
    """

    def __init__(self, question: PlanningProblem, at_edge: Mapping[str, int] | None = None) -> None:
        """`at_edge` has the blocks that devices have uploaded, which count only while their shards stay as they are."""
        self.question, self.job, self._at_edge = question, question.job, at_edge or {}
        self.down_s = broadcast_s(self.job, question.profiles)
        scenario = self.job.scenario
        #: What a round costs a device that holds any sample: the broadcast and its upload.
        self.overhead_s = self.down_s + self.job.upload_bits / question.each("uplink_bps") + scenario.world.latency_s
        #: What each sample adds to a round, computed locally (Cai eq. 9).
        self.sample_s = scenario.training.local_steps * self.job.flops_per_sample / question.each("flops_per_s")
        self._simulated: dict[tuple[int, int, int, float], list[float]] = {}

    @cached_property
    def _policy(self) -> Policy:
        return load_policy(self.job.scenario)

    @property
    def local_pace(self) -> AffineCost:
        return AffineCost(self.overhead_s, self.sample_s)

    def local(self, held: Ints) -> Floats:
        """The table with no edge. Empty devices sit out."""
        return np.where(held > 0, self.overhead_s + self.sample_s * held, 0.0)[:, None]

    def table(self, holding: Holdings, shares: Floats) -> Floats:
        """The table when each device has `shares` FLOP/s at the edge."""
        users = np.flatnonzero((shares > 0) & (holding.held > holding.pinned)).tolist()
        keys = [(n, int(holding.pinned[n]), int(holding.held[n] - holding.pinned[n]), float(shares[n])) for n in users]
        self._simulated |= {key: self._simulate(*key) for key in keys if key not in self._simulated}
        rows = [self._simulated[key] for key in keys]
        table = self.local(holding.held).repeat(max(map(len, rows), default=1), axis=1)
        for device, row in zip(users, rows, strict=True):
            table[device] = row + row[-1:] * (table.shape[1] - len(row))
        return table

    def sum_s(self, table: Floats) -> Floats:
        """Each row's sum over all the rounds."""
        steady_s = table[..., -1]
        return steady_s * self.question.rounds + (table - steady_s[..., None]).sum(axis=-1)

    def capped(self, table: Floats) -> Floats:
        return np.minimum(table, self.job.scenario.training.deadline_s or np.inf)

    def total_s(self, table: Floats) -> float:
        """Every round lasts as long as its slowest device, or until the deadline."""
        return float(self.sum_s(self.capped(table.max(axis=0))))

    def _simulate(self, device: int, pinned: int, movable: int, share: float) -> list[float]:
        profile = self.question.profiles[device]
        offloader, rounds_s = Offloader(self.job, profile, self._policy, pinned, movable), []
        conditions = Conditions.steady(profile.flops_per_s, profile.uplink_bps)
        scenario, at_edge = self.job.scenario, self._at_edge.get(profile.name, 0)
        downlink_bps = min(self.question.each("downlink_bps").tolist())
        for round_ in range(self.question.first_round, scenario.training.rounds + 1):
            invitation = Invitation(round_, 0.0, scenario.invited, downlink_bps, share, at_edge)
            timeline, _ = lay_out(offloader, conditions, invitation)
            rounds_s.append(timeline.total_s)
            uploaded = sum(blocks for _, blocks in timeline.block_uploads) * scenario.edge.keep_blocks
            if not uploaded and scenario.edge.policy in STEADY_POLICIES:
                break
            at_edge |= uploaded
        return rounds_s


def forecast_s(
    question: PlanningProblem,
    moves: Iterable[Move],
    edge_flops_per_s: Mapping[str, float],
    at_edge: Mapping[str, int] | None = None,
) -> float:
    """The modelled time of rounds `first_round` to the last under these loans and shares, without the transfer.

    Loans to or from a device that is not present have ended, and are ignored.
    """
    forecaster = Forecaster(question, at_edge)
    shares = np.array([edge_flops_per_s.get(profile.name, 0.0) for profile in question.profiles])
    shares *= question.each("uses_edge") * question.job.edge_on
    return forecaster.total_s(forecaster.table(holdings(question, standing(question, moves)), shares))


def standing(question: PlanningProblem, moves: Iterable[Move]) -> tuple[Move, ...]:
    """The loans whose owner and borrower are both present."""
    return tuple(move for move in moves if move.sender in question.positions and move.receiver in question.positions)
