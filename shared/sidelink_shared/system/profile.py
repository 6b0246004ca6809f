"""What a device tells the coordinator about itself. The planner knows nothing else."""

from sidelink_shared.config.fields import NonNegative, Positive, Section


class Profile(Section):
    index: int
    name: str
    position_m: tuple[float, float]
    flops_per_s: Positive
    uplink_bps: Positive  # in the long run, when the usual number of devices is invited
    downlink_bps: Positive
    cpu_power_w: NonNegative
    tx_power_w: Positive
    samples: int  # its own, private ones included
    private: int = 0  # how many of them never leave it
    lends_to: tuple[str, ...] | None = None  # None is anyone
    uses_edge: bool = True  # whether its samples may reach the edge, from it or from a borrower
    label_counts: tuple[int, ...] | None = None  # None if the device keeps them to itself
    lendable_counts: tuple[int, ...] | None = None  # the same without the private samples
    d2d_bps: Positive | None = None  # replaces the modelled rate of every link from this device
    measured_d2d_bps: dict[str, float] | None = None  # by peer; where given, other peers have no link
