"""What the server asks of a device, and what the device answers. Any transport can carry these."""

import logging
from typing import Any, ClassVar, Protocol

from pydantic import BaseModel, ConfigDict, Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, SkipValidation

from sidelink_shared.errors import InputError, explain
from sidelink_shared.system.invitation import Invitation
from sidelink_shared.system.profile import Profile
from sidelink_shared.system.timeline import Timeline

Rows = list[int]


class Body(BaseModel):
    """Its fields travel as JSON, and its arrays as they are in memory."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False, defer_build=True)

    arrays: SkipValidation[dict[str, Any]] = Field(default_factory=dict, exclude=True)


class Order(Body):
    KIND: ClassVar[str]  # the type of the Flower message that carries it
    ANSWER: ClassVar[type[Body]] = Body


class Handler(Protocol):
    def handle(self, order: Order) -> Body: ...


class Failure(Exception):
    """In place of an answer. The codes are Flower's, but for the last."""

    CRASHED, UNAVAILABLE, BAD_INPUT = 2, 5, 1000  # BAD_INPUT is the user's own, so the run ends at once

    def __init__(self, code: int, reason: str) -> None:
        super().__init__(reason)
        self.code, self.reason = code, reason


def carry_out(device: Handler, order: Order) -> Body:
    """The device's answer. Raises Failure, whatever went wrong."""
    try:
        return device.handle(order)
    except InputError as error:
        raise Failure(Failure.BAD_INPUT, str(error)) from None
    except Exception as error:
        logging.getLogger("sidelink").info("an order failed", exc_info=True)
        raise Failure(Failure.CRASHED, explain(error)) from None


class Introduction(Body):
    profile: Profile
    address: str  # of its peer service
    rows: Rows
    host_s_per_sample: NonNegativeFloat  # the real cost of one gradient, to tell whether the host can keep up
    edge_flops_per_s: PositiveFloat | None = None  # of one core, where the device measured it


class Introduce(Order):
    KIND, ANSWER = "query.introduce", Introduction

    fingerprint: str


class LinkRates(Body):
    d2d_bps: dict[str, PositiveFloat]


class ProbeLinks(Order):
    KIND, ANSWER = "query.probe", LinkRates

    addresses: dict[str, str]  # by peer


class OpenLinks(Order):
    KIND = "query.dial"

    addresses: dict[str, str]


class Loan(BaseModel):
    borrower: str
    address: str
    samples: NonNegativeInt
    by_label: tuple[NonNegativeInt, ...] | None = None
    rows: Rows | None = None  # exactly these samples, when a run resumes
    start_s: NonNegativeFloat = 0.0  # its turn on the link, in modelled time
    end_s: NonNegativeFloat = 0.0


class Delivery(BaseModel):
    rows: Rows = []  # grouped by label if the loan asked for labels
    failure: str | None = None
    bytes: int = 0
    measured_s: float = 0.0


class Deliveries(Body):
    loans: list[Delivery]  # in the order asked


class Lend(Order):
    KIND, ANSWER = "query.lend", Deliveries

    plan_version: int
    sent_at: float | None  # the server's monotonic clock, if the device shares it
    already_lent: Rows
    loans: list[Loan]


class Assigned(Body):
    rows: Rows
    movable: Rows  # those in the edge's blocks, in the blocks' order
    label_counts: list[int] | None


class Assign(Order):
    """The ledger as it concerns one device. Samples that arrived but are not listed are never trained on."""

    KIND, ANSWER = "query.assign", Assigned

    plan_version: int
    lent: Rows
    borrowed: dict[str, Rows]  # by owner
    uses_edge: bool


class Report(Body):
    """One device's round. If it has `finished` in the time allowed, the arrays are its upload."""

    finished: bool
    timeline: Timeline
    samples: NonNegativeInt  # that it holds
    loss: float | None = None  # summed over the samples of its first pass; None if that is NaN or infinite
    loss_samples: NonNegativeInt = 0
    loss_rms: float | None = None
    effective_steps: float = 0.0
    measured_s: NonNegativeFloat = 0.0  # from the order's arrival to the reply
    measured_compute_s: NonNegativeFloat = 0.0  # of which, in gradient steps
    bytes_edge: NonNegativeInt = 0
    placement: NonNegativeInt = 0  # of the last step, or of the round
    components_offloaded: NonNegativeInt = 0
    offloaded_share: NonNegativeFloat = 0.0  # of the round's work
    edge_failure: str | None = None
    edge_version: int | None = None  # under which the edge holds the blocks that it is to train on
    s_per_flop: NonNegativeFloat = 0.0  # as the device found its CPU; 0 if the round did not show it
    uplink_slowness: NonNegativeFloat = 0.0  # its upload's time, over what the link's mean rate would take
    has_state: bool = False


class Train(Order):
    """The arrays are the weights, and what the client algorithm broadcasts."""

    KIND, ANSWER = "train", Report

    plan_version: int
    invitation: Invitation
    config: dict[str, Any]
    ticket: int  # names the state that this round will leave on the device
    kept: int  # the ticket of its last reply that was used, whose state it starts from
    paced: bool  # whether it holds itself to its timeline. If not, the server holds the reply
    sent_at: float | None
    in_vain: bool = False  # the round has closed before it could reply, so its timeline will do, without the steps
    wants_loss_rms: bool = False


class SendBlocks(Order):
    """Upload every block to the edge, for centralised training."""

    KIND, ANSWER = "query.upload", Report

    invitation: Invitation


class SaveState(Order):
    """The answer's arrays are the state of the device's algorithm and codec, for a checkpoint."""

    KIND = "query.save"

    ticket: int


class RestoreState(Order):
    KIND = "query.restore"

    ticket: int


ORDERS = {kind.KIND: kind for kind in Order.__subclasses__()}
