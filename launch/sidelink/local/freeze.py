"""Telling a frozen process from a busy one."""

import time

import psutil

_LONGEST_LOOK_S = 0.25


class FreezeWatch:
    """Asks the system whether a process is stopped, so a long plan or a busy host is never mistaken for that.

    Only time that the watcher itself lived through counts, so neither is a suspend of everything.
    """

    def __init__(self, pid: int, patience_s: float) -> None:
        self._process, self._patience_s = psutil.Process(pid), patience_s
        self._looked_at, self._stopped_s = time.monotonic(), 0.0

    def frozen(self) -> bool:
        """Call this several times a second."""
        now = time.monotonic()
        step_s, self._looked_at = min(now - self._looked_at, _LONGEST_LOOK_S), now
        try:
            stopped = self._process.status() == psutil.STATUS_STOPPED
        except psutil.NoSuchProcess:
            stopped = False
        self._stopped_s = self._stopped_s + step_s if stopped else 0.0
        return self._stopped_s >= self._patience_s

    def verdict(self, name: str) -> str:
        return f"the {name} was frozen for {self._patience_s:g} s (runtime.heartbeat_timeout_s), so the run was stopped"
