"""A message of a user's ServerApp on its way, and the wave that it left in."""

from dataclasses import dataclass, field

import numpy as np
from flwr.app import Error, Message
from numpy.typing import NDArray

from sidelink_server.rounds.flight import Flight
from sidelink_shared.transport import flower
from sidelink_shared.transport.app_orders import Deliver, Reply, unpacked

_ERRORS = {
    "absent": (flower.NODE_UNAVAILABLE, "the device is offline, or sits this round out"),
    "left": (flower.NODE_UNAVAILABLE, "the device went offline before it had answered"),
    "lost": (flower.NODE_UNAVAILABLE, "the device's process ended or stopped answering heartbeats"),
    "missed": (flower.MESSAGE_EXPIRED, "no reply came within the message's time to live"),
}


@dataclass
class Wave:
    """Messages that leave the server together. Devices go by their indexes."""

    kind: str
    group: str
    round: int
    start_s: float  # modelled
    sent_at: float  # monotonic
    online: NDArray[np.bool_]
    until_s: NDArray[np.float64]  # when each device's present spell ends
    at_work: set[int]  # on earlier messages. They keep their part of the band
    announced: set[int]  # known to be getting a message, perhaps from a thread that has yet to send it
    addressed: set[int] = field(default_factory=set)
    collected: int = 0  # messages whose outcome the ServerApp has been given
    heard_at: float = 0.0  # monotonic: the last real answer
    sent_bytes: int = 0  # a broadcast sends each distinct record once
    ends: dict[bytes, int] = field(default_factory=dict)  # by a record's digest, the bytes sent once it is out
    shares: tuple[int, float] | None = None  # how many divide the band, and the broadcast's rate, once worked out


@dataclass(eq=False)
class Exchange:
    """One message, from its sending until the ServerApp has the outcome. Any reply counts as `trained`."""

    order: Deliver  # without its arrays
    index: int
    wave: Wave
    flight: Flight  # its invitation starts when the device turns to it
    queued_bytes: int  # that a broadcast has sent once this message is out
    reply: Reply | None = None
    awaited: bool = False  # its device has yet to answer in real time
    priced: bool = False  # its flight has a status and a length
    asked_in: int = -1  # the last round in which the ServerApp asked for it
    measured_s: float | None = None  # until the ServerApp had the outcome
    wasted: tuple[float, float] = (0.0, 0.0)  # the joules and seconds that rounds have counted as wasted

    @property
    def node(self) -> int:
        return flower.FIRST_NODE_ID + self.index

    @property
    def category(self) -> str:
        return category(self.order.type)

    @property
    def due_s(self) -> float:
        return self.flight.invitation.start_s + self.flight.took_s

    @property
    def timed_out(self) -> bool:
        """The caller's timeout came before the message's own time to live, so it gets no reply at all."""
        return self.flight.status == "missed" and self.order.limit_s < self.order.ttl_s

    def outcome(self) -> Message:
        error = _ERRORS.get(self.flight.status) or (self.reply and self.reply.error)
        if error:
            return flower.reply_to(self.order.message(self.node), Error(*error))
        assert self.reply
        return flower.reply_to(self.order.message(self.node), unpacked(self.reply))


def category(message_type: str) -> str:
    return message_type.partition(".")[0]
