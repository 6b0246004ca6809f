"""Who may call a run's services: holders of its secret on one machine, or of its certificates across machines."""

import hmac
from dataclasses import dataclass, field
from typing import Any, ClassVar, Protocol

import grpc

Options = list[tuple[str, Any]]
_HEADER = "sidelink-token"


class Access(Protocol):
    remote: ClassVar[bool]  # whether its links may cross a network, where data can queue

    @property
    def metadata(self) -> tuple[tuple[str, str], ...]:
        """What a caller attaches to each call."""

    def bind(self, server: grpc.Server, address: str) -> int:
        """Listen on `address`, and return the port."""

    def channel(self, address: str, name: str, options: Options) -> grpc.Channel:
        """A channel to the party called `name`."""

    def route(self, address: str, name: str) -> str:
        """Calls with the same route may share a channel."""

    def admits(self, context: grpc.ServicerContext, name: str | None) -> bool:
        """Whether the caller belongs to the run and, if it claims to be `name`, is that party."""


@dataclass(frozen=True)
class Token:
    """A random secret that the run's processes inherit. It travels in clear, so it serves on loopback only."""

    remote: ClassVar[bool] = False
    secret: str = field(repr=False)

    @property
    def metadata(self) -> tuple[tuple[str, str], ...]:
        return ((_HEADER, self.secret),)

    def bind(self, server: grpc.Server, address: str) -> int:
        return server.add_insecure_port(address)

    def channel(self, address: str, name: str, options: Options) -> grpc.Channel:
        return grpc.insecure_channel(address, options)

    def route(self, address: str, name: str) -> str:
        return address

    def admits(self, context: grpc.ServicerContext, name: str | None) -> bool:
        offered = dict(context.invocation_metadata()).get(_HEADER, "")
        return hmac.compare_digest(offered.encode(), self.secret.encode())
