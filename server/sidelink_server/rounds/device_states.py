"""The state that algorithms and codecs keep on devices: which version counts, and copies of it for checkpoints."""

from collections.abc import Collection, Iterable

from pydantic import BaseModel, Field

from sidelink_server.rounds.flight import Flight
from sidelink_server.rounds.membership import Membership
from sidelink_shared.learning.algorithms.base import Arrays
from sidelink_shared.transport.orders import Body, RestoreState, SaveState


class SavedStates(BaseModel):
    issued: int = 0
    kept: dict[str, int] = {}  # by device, the ticket of its last reply that was used
    copies: dict[str, Arrays] = Field(default_factory=dict, exclude=True)

    model_config = {"arbitrary_types_allowed": True}


class DeviceStates:
    """A round leaves its new state on the device under a ticket. The next order names the ticket to go on from."""

    def __init__(self, membership: Membership, saved: SavedStates) -> None:
        self._membership, self._saved = membership, saved
        self._uncopied: set[str] = set()

    def tickets(self, name: str) -> tuple[int, int]:
        """A new one, and the one that the device starts from."""
        self._saved.issued += 1
        return self._saved.issued, self._saved.kept.get(name, 0)

    def keep(self, flights: Iterable[Flight]) -> None:
        for flight in flights:
            if flight.status == "trained" and flight.report and (flight.report.has_state or self._saved.kept):
                self._saved.kept[flight.device] = flight.ticket
                self._uncopied.add(flight.device)

    def forget(self, names: Collection[str]) -> None:
        """These devices have left, or started afresh."""
        for name in names if self._saved.kept else ():
            self._saved.kept.pop(name, None)
            self._saved.copies.pop(name, None)
            self._uncopied.discard(name)

    def save(self) -> SavedStates:
        orders = {name: SaveState(ticket=self._saved.kept[name]) for name in sorted(self._uncopied)}
        self._saved.copies |= {name: body.arrays for name, body in self._membership.ask(orders, Body).items()}
        self._uncopied.clear()
        return self._saved

    def restore(self) -> None:
        saved = self._saved
        self._membership.ask({n: RestoreState(ticket=saved.kept[n], arrays=a) for n, a in saved.copies.items()}, Body)
