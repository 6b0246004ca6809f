"""What a submitted run is waiting for, from the command until round 0 has ended. That can take minutes."""

from pathlib import Path

from sidelink.deploy.hosts import Announce
from sidelink.following import Tail
from sidelink_shared.config.scenario import Scenario
from sidelink_shared.system import clock
from sidelink_shared.transport.flower_daemons import SuperLink

_LOOK_AGAIN_S = 1.0
_REPEAT_S = 30.0
_NAMES_SHOWN = 5


class Opening:
    def __init__(
        self, folder: Path, scenario: Scenario, superlink: SuperLink, keys: dict[str, bytes], announce: Announce
    ) -> None:
        self._folder, self._scenario, self._announce = folder, scenario, announce
        self._superlink, self._keys = superlink, keys
        self._rounds = Tail(folder / "rounds.csv")
        self._began = self._said_at = self._next_look = clock.now()
        self._said, self._over = "", False

    def tell(self) -> None:
        """Announce the stage when it changes, and again when it lasts."""
        if self._over or (now := clock.now()) < self._next_look:
            return
        self._next_look = now + _LOOK_AGAIN_S
        if self._rounds.new_rows():
            self._over = True
        elif (stage := self._stage()) != self._said or now - self._said_at > _REPEAT_S:
            self._announce(f"{now - self._began:.0f} s: {stage}")
            self._said, self._said_at = stage, now

    def _stage(self) -> str:
        online = self._superlink.online_keys()
        missing = [name for name, key in self._keys.items() if key not in online]
        connected = f"{len(self._keys) - len(missing)} of {len(self._keys)} devices are connected."
        if missing:
            more = f" and {len(missing) - _NAMES_SHOWN:,} more" if len(missing) > _NAMES_SHOWN else ""
            return f"{connected} Missing: {', '.join(missing[:_NAMES_SHOWN])}{more}."
        if not (self._folder / "summary.json").exists():
            return f"{connected} Flower is starting the ServerApp."
        timing = "time their CPUs and links, then " if self._scenario.runtime.clock == "host" else ""
        return f"{connected} They {timing}get their orders and make any loans."
