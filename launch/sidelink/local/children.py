"""Forked processes that log to a file, report why they failed, and never outlive their parent."""

import contextlib
import os
import select
import signal
import sys
import threading
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

from sidelink.local.freeze import FreezeWatch
from sidelink.local.launch_spec import Failure
from sidelink_shared.errors import InputError, RunError, SidelinkError, explain

FAILED = 3  # the exit status of a child that has reported its failure
STOPPED = 130
_LOOK_AGAIN_S = 0.1
_LONGEST_REPORT = 2000  # characters, so that one write to the pipe takes it whole


class Children:
    """The parent must not have used gRPC, which does not survive a fork."""

    def __init__(self, logs: Path, reports_fd: int, patience_s: float) -> None:
        """`patience_s` is how long a service may stay frozen."""
        self._logs, self._reports_fd, self._patience_s = logs, reports_fd, patience_s
        self._lifeline, self._lifeline_end = os.pipe()
        self.names: dict[int, str] = {}  # by process id

    def start(self, name: str, main: Callable[[], None]) -> None:
        if pid := os.fork():
            self.names[pid] = name
        else:
            self._live(name, main)

    def start_service(self, name: str, main: Callable[[Callable[[str], None]], None]) -> str:
        """The service's address, or "" if it died before it had one."""
        reader, writer = os.pipe()

        def announce(address: str) -> None:
            os.write(writer, f"{address}\n".encode())

        self.start(name, lambda: main(announce))
        os.close(writer)
        with os.fdopen(reader) as pipe:
            watch = self.watch(name)
            while not select.select([pipe], [], [], _LOOK_AGAIN_S)[0]:
                self.check(watch, name)
            return pipe.readline().strip()

    def watch(self, name: str) -> FreezeWatch:
        return FreezeWatch(next(pid for pid, other in self.names.items() if other == name), self._patience_s)

    def check(self, watch: FreezeWatch, name: str) -> None:
        if watch.frozen():
            self.signal(name, signal.SIGKILL)
            raise RunError(watch.verdict(name))

    def reap(self) -> list[tuple[str, int]]:
        """The name and exit status of each child that has ended. A negative status is a signal."""
        ended = []
        while self.names and (result := os.waitpid(-1, os.WNOHANG))[0]:
            ended.append((self.names.pop(result[0]), os.waitstatus_to_exitcode(result[1])))
        return ended

    def signal(self, name: str, number: int) -> None:
        for pid in [pid for pid, other in self.names.items() if other == name]:
            os.kill(pid, number)

    def kill_all(self) -> None:
        for pid in self.names:
            os.kill(pid, signal.SIGKILL)
        while self.names:
            os.waitpid(self.names.popitem()[0], 0)

    def report(self, message: str, bad_input: bool = False) -> None:
        with contextlib.suppress(OSError):
            line = Failure(message=message[:_LONGEST_REPORT], bad_input=bad_input).model_dump_json()
            os.write(self._reports_fd, f"{line}\n".encode())

    def _live(self, name: str, main: Callable[[], None]) -> NoReturn:
        status, log = FAILED, self._logs / f"{name}.log"
        try:
            os.close(self._lifeline_end)
            threading.Thread(target=self._die_with_parent, daemon=True).start()
            signal.signal(signal.SIGTERM, signal.default_int_handler if name == "server" else signal.SIG_DFL)
            with log.open("a") as file, open(os.devnull) as nothing:  # noqa: PTH123
                for source, target in ((nothing, sys.stdin), (file, sys.stdout), (file, sys.stderr)):
                    os.dup2(source.fileno(), target.fileno())
            main()
            status = 0
        except KeyboardInterrupt:
            status = STOPPED
        except BaseException as error:
            expected = isinstance(error, SidelinkError | OSError)
            self.report(explain(error) + ("" if expected else f" (see {log})"), isinstance(error, InputError))
            traceback.print_exc()
        finally:
            os._exit(status)

    def _die_with_parent(self) -> None:
        os.read(self._lifeline, 1)
        os._exit(STOPPED)
