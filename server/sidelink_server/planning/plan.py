"""What the planner is asked, and what it answers."""

from dataclasses import dataclass

from sidelink_shared.job import Job
from sidelink_shared.profile import Profile


@dataclass(frozen=True)
class Move:
    """`sender` lends `samples` of its own samples to `receiver`, chosen by label if `by_label` is given."""

    sender: str
    receiver: str
    samples: int
    by_label: tuple[int, ...] | None = None


@dataclass(frozen=True)
class Question:
    job: Job
    profiles: tuple[Profile, ...]  # the devices that are present
    first_round: int = 1  # the plan covers this round to the last
    delivered: tuple[Move, ...] = ()  # loans already in place: keeping or ending them costs nothing


@dataclass(frozen=True)
class Plan:
    moves: tuple[Move, ...]  # every loan that should stand, delivered or not; at most one for each direction of a link
    edge_flops_per_s: dict[str, float]  # each device's share of the edge; devices without one are left out
    held: dict[str, int]  # the samples that each device then trains on
    round_s: dict[str, float]  # each device's modelled time in a steady round, broadcast and upload included
    transfer_s: float  # modelled, for the samples not yet delivered
    modelled_s: float  # the transfer and all the rounds
    baseline_s: float  # the same rounds with no D2D and no edge
    bound_s: float  # no plan is faster
    solve_s: float  # measured
