"""What a finished round gives the recorder. docs/run-folder.md explains each column."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

NOT_WAITING = ("idle", "absent", "left")  # a device with such a row is not being kept waiting by the others


@dataclass
class DeviceRow:
    """A row of devices.csv. The recorder adds the round, the transfer and the waiting."""

    device: str
    status: str
    samples: int
    start_s: float = 0.0
    download_s: float = 0.0
    compute_s: float = 0.0
    offload_s: float = 0.0
    upload_s: float = 0.0
    energy_j: float = 0.0
    bytes_down: int = 0
    bytes_up: int = 0
    bytes_edge: int = 0
    measured_s: float = 0.0
    measured_compute_s: float = 0.0
    placement: str = ""
    components_offloaded: int = 0
    offloaded_share: float = 0.0
    staleness: int | None = None
    round: int = 0
    transfer_s: float = 0.0
    bytes_d2d: int = 0
    waiting_s: float = 0.0

    @property
    def busy_s(self) -> float:
        return self.download_s + self.compute_s + self.offload_s + self.upload_s


@dataclass
class Sent:
    """One device's part in the transfers before a round."""

    transfer_s: float = 0.0
    energy_j: float = 0.0
    bytes: int = 0


@dataclass
class Transfers:
    """All that moved before a round."""

    modelled_s: float = 0.0
    measured_s: float = 0.0
    by_device: dict[str, Sent] = field(default_factory=dict)
    loans: list[dict[str, Any]] = field(default_factory=list)  # rows of transfers.csv
    rows: list[int] = field(default_factory=list)  # of the samples that arrived


@dataclass(frozen=True)
class Score:
    accuracy: float | None = None
    loss: float | None = None
    scoring_s: float = 0.0


@dataclass
class Finished:
    """A round that has ended. Round 0 has transfers only."""

    round: int
    rows: Sequence[DeviceRow]  # of every device that was at work, or took part in a transfer
    transfers: Transfers = field(default_factory=Transfers)
    modelled_s: float = 0.0  # like measured_s, without the transfers
    measured_s: float = 0.0
    score: Score = field(default_factory=Score)
    train_loss: float | None = None
    averaged: int = 0
    wasted_j: float = 0.0  # of invitations that ended in this round, and whose reply was not used
    wasted_s: float = 0.0
    samples_sent: int = 0
    asynchronous: bool = False  # devices go on at once, so none waits
