"""Holding real work to modelled time. Nothing else in a round sleeps."""

import time

from sidelink_shared.config.scenario import Runtime

now = time.monotonic


class Pacer:
    """Deadlines are absolute, so one step's lateness is made up in the next instead of adding to it."""

    def __init__(self, runtime: Runtime, origin: float | None) -> None:
        """`origin` is the monotonic time at which modelled time is zero; by default, now."""
        self._origin = now() if origin is None else origin
        self._speed = runtime.speed if runtime.clock == "emulated" else None

    def wait_until(self, modelled_s: float) -> None:
        if self._speed and (left_s := self._origin + modelled_s / self._speed - now()) > 0:
            time.sleep(left_s)
