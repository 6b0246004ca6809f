"""What the coordinator asks of a device and what the device answers, as the content of Flower messages."""

from typing import Literal, Self

from flwr.app import ConfigRecord, RecordDict
from pydantic import BaseModel, ConfigDict, NonNegativeFloat, NonNegativeInt, PositiveFloat

from sidelink_shared.system.profile import Profile
from sidelink_shared.transport.flower_records import filled

INTRODUCE, SURVEY, DIAL = "query.introduce", "query.survey", "query.dial"
LEND, ASSIGN, TRAIN = "query.lend", "query.assign", "train"
BAD_INPUT = 1000  # the code of an error reply that the user's own input caused, so that the run ends at once

Rows = list[int]


class Body(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    def record(self) -> ConfigRecord:
        return filled(ConfigRecord, {"json": self.model_dump_json()})

    def content(self) -> RecordDict:
        return filled(RecordDict, {"sidelink": self.record()})

    @classmethod
    def read(cls, content: RecordDict) -> Self:
        """Raises ValueError or KeyError if the content holds anything else."""
        return cls.model_validate_json(str(content["sidelink"]["json"]))


class Introduce(Body):
    fingerprint: str


class Introduction(Body):
    profile: Profile
    address: str  # of its peer service
    rows: Rows
    host_s_per_sample: NonNegativeFloat  # the real cost of one gradient, to tell whether the host can keep up
    edge_flops_per_s: PositiveFloat | None = None  # of one core, where the device measured it


class Peers(Body):
    """Whose links to time, or only to open."""

    addresses: dict[str, str]  # by name


class Surveyed(Body):
    d2d_bps: dict[str, PositiveFloat]


class Loan(Body):
    borrower: str
    address: str
    samples: NonNegativeInt
    by_label: tuple[NonNegativeInt, ...] | None = None
    rows: Rows | None = None  # exactly these samples, when a run resumes
    start_s: NonNegativeFloat = 0.0  # its turn on the link, in modelled time
    end_s: NonNegativeFloat = 0.0


class Lend(Body):
    epoch: int
    sent_at: float | None
    already_lent: Rows
    loans: list[Loan]


class Delivery(Body):
    rows: Rows = []  # grouped by label if the loan asked for labels
    failure: str | None = None
    bytes: int = 0
    measured_s: float = 0.0


class Deliveries(Body):
    loans: list[Delivery]  # in the order asked


class Assign(Body):
    """The ledger as it concerns one device. Samples that arrived but are not listed are never trained on."""

    epoch: int
    lent: Rows
    borrowed: dict[str, Rows]  # by owner
    edge_flops_per_s: NonNegativeFloat
    down_s: NonNegativeFloat
    at_edge: str | None = None  # when a run resumes, the blocks whose upload is already paid for


class Assigned(Body):
    rows: Rows
    label_counts: list[int] | None


class Train(Body):
    epoch: int
    round: int
    start_s: float  # modelled time since the run began
    sent_at: float | None  # the server's monotonic clock, if the device shares it


class Report(Body):
    """One device's round. The phases are modelled, follow one another, and end at its deadline if it missed it."""

    status: Literal["trained", "missed", "absent", "rejected", "idle"]
    samples: NonNegativeInt
    download_s: NonNegativeFloat = 0.0
    compute_s: NonNegativeFloat = 0.0
    offload_s: NonNegativeFloat = 0.0  # spent waiting for the edge, beyond its own share of each step
    upload_s: NonNegativeFloat = 0.0
    energy_j: NonNegativeFloat = 0.0
    measured_s: NonNegativeFloat = 0.0  # from the order's arrival to the reply
    measured_compute_s: NonNegativeFloat = 0.0  # of which, in gradient steps
    bytes_down: NonNegativeInt = 0
    bytes_up: NonNegativeInt = 0
    bytes_edge: NonNegativeInt = 0
    placement: str = ""  # of the last step, smallest block first; 1 is on the edge
    components_offloaded: NonNegativeInt = 0
    offloaded_share: NonNegativeFloat = 0.0  # of the round's work
    at_edge: str = ""
    edge_failure: str | None = None
    flops_per_s: PositiveFloat | None = None  # as the device found them in this round
    uplink_bps: PositiveFloat | None = None

    @property
    def modelled_s(self) -> float:
        return self.download_s + self.compute_s + self.offload_s + self.upload_s
