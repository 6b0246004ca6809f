"""What the scheduler works with: devices as the plan left them, invitations under way, and whoever carries them out."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Protocol

from pydantic import Field

from sidelink_shared.system.invitation import Invitation
from sidelink_shared.system.profile import Profile
from sidelink_shared.system.timeline import Timeline
from sidelink_shared.transport.orders import Report


@dataclass(frozen=True, slots=True)
class Member:
    """A device that is present."""

    profile: Profile
    samples: int  # that it trains on
    movable: int = 0  # how many of them may go to the edge; 0 if the plan gives it no share there
    layout: int = 0  # a checksum of its blocks. When it changes, what the edge holds is of no more use


@dataclass(slots=True)
class Flight:
    """One invitation, from its sending until its reply is taken or given up. Its times count from its sending."""

    device: str
    member: Member
    invitation: Invitation
    offset_s: float  # when it was sent, counted from the start of the round that is open
    status: str = "working"  # as in devices.csv, or "lost"
    timeline: Timeline | None = None
    report: Report | None = None
    update: Annotated[Any, Field(exclude=True)] = None  # an `Update`, if the reply is fit to use
    start: Annotated[Any, Field(exclude=True)] = None  # the weights that it was sent
    ticket: int = 0
    bytes_down: int = 0
    bytes_up: int = 0
    took_s: float = 0.0  # until its reply arrives, or its time runs out
    from_s: float = 0.0  # the part of it that fell in the round that closed last
    to_s: float = 0.0

    @property
    def due_s(self) -> float:
        return self.offset_s + self.took_s


class Dispatcher(Protocol):
    """Real devices, or their timelines alone."""

    download_bits: float

    @property
    def soonest_s(self) -> float:
        """No flight that has yet to settle is due before this. Minus infinity if that is not known."""

    def choose(self, round_: int, offered: list[Member]) -> list[Member]:
        """Those of the offered devices that the strategy wants."""

    def send(self, flights: Sequence[Flight]) -> None: ...

    def settle(self) -> list[Flight]:
        """Wait until one or more flights have their timelines, and a status: trained, missed, rejected or lost."""

    def abandon(self, flights: Sequence[Flight]) -> None:
        """The round has closed without these, which have not settled. Give them the timelines that were expected."""

    def wait_until(self, round_s: float) -> None:
        """Return when the open round is that old, on a clock that waits."""
