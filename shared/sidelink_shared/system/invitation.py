"""What a device is granted when it is invited to train, and how a round's resources are divided."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from sidelink_shared.config.scenario import Scenario
from sidelink_shared.system.channel import Link


@dataclass(slots=True)
class Invitation:
    round: int
    start_s: float  # modelled time since the run began
    invited: int  # how many devices divide the uplink band
    downlink_bps: float  # at which it gets the weights
    edge_flops_per_s: float = 0.0  # its share of the edge; 0 is none
    at_edge: int = 0  # the blocks whose upload is already paid for
    limit_s: float | None = None  # this long after the start, the deadline comes or the device goes offline
    turn: int = 0  # its earlier invitations in this round
    download_bits: float | None = None  # where they are not the job's usual

    @property
    def allowed_s(self) -> float:
        return math.inf if self.limit_s is None else self.limit_s


def downlinks_bps(scenario: Scenario, links: Sequence[Link], bits: float, at_s: float) -> list[float]:
    """The rate at which each of these devices gets `bits`. A broadcast runs at the worst of them (Cai eq. 7)."""
    rates = [bits / link.sending_s(bits, at_s) for link in links]
    return rates if scenario.radio.downlink == "unicast" else [min(rates)] * len(rates)


def edge_share(scenario: Scenario, users: float) -> float:
    """Each device's FLOP/s at the edge when that many divide its cores: at most one core."""
    edge = scenario.edge
    return min(1, edge.cores / max(1, users)) * edge.clock_hz * edge.flops_per_cycle
