"""A process that makes one run after another, so that it imports and loads the data only once.

Each order is a line of JSON on stdin, and each outcome a line on stdout. When stdin closes, because the study said so
or died, the run under way is interrupted and the process ends.
"""

import os
import queue
import signal
import sys
import threading
import time
import traceback
from pathlib import Path

from sidelink.following import Watcher
from sidelink.running import resume, run
from sidelink.study.orders import Order, Outcome, set_aside
from sidelink_shared.errors import InputError, SidelinkError, explain

_GRACE_S = 3.0  # for an interrupted run to close its folder


class _Logging(Watcher):
    """What a user's code prints goes to the run's own log."""

    has_begun = False

    def began(self, folder: Path, rounds: int) -> None:
        self.has_begun = True
        (folder / "logs").mkdir(exist_ok=True)
        _print_to(folder / "logs" / "worker.log")


def _attempt(order: Order) -> str | None:
    """Run or resume, and return the cause if that fails."""
    sys.path += [entry for entry in order.python_path if entry not in sys.path]
    try:
        if not (order.folder.exists() and _resumed(order.folder)):
            run(order.scenario, out=order.folder, report=False, watcher=_Logging())
    except (Exception, SystemExit) as error:
        if not isinstance(error, SidelinkError):
            traceback.print_exc()
        return explain(error).partition("\n")[0]
    finally:
        _print_to(Path(os.devnull))
    return None


def _resumed(folder: Path) -> bool:
    """A folder that `resume` refuses makes way for a new run."""
    try:
        resume(folder, report=False, watcher=(watcher := _Logging()))
    except InputError:
        if watcher.has_begun:
            raise
        set_aside(folder)
        return False
    return True


def _print_to(path: Path) -> None:
    with path.open("a") as file:
        for stream in (sys.stdout, sys.stderr):
            os.dup2(file.fileno(), stream.fileno())


def _listen(descriptor: int, orders: queue.SimpleQueue[bytes]) -> None:
    for line in os.fdopen(descriptor, "rb"):
        orders.put(line)
    signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGINT)
    time.sleep(_GRACE_S)
    _end()


def _end() -> None:
    os.killpg(os.getpid(), signal.SIGKILL)  # with whatever a user's code started; this process leads the group


def main() -> None:
    signal.signal(signal.SIGINT, signal.default_int_handler)
    orders, outcomes = queue.SimpleQueue[bytes](), os.fdopen(os.dup(sys.stdout.fileno()), "w")
    listener = threading.Thread(target=_listen, args=(os.dup(sys.stdin.fileno()), orders), daemon=True)
    os.dup2(os.open(os.devnull, os.O_RDONLY), sys.stdin.fileno())
    _print_to(Path(os.devnull))
    try:
        listener.start()
        while True:
            error = _attempt(Order.model_validate_json(orders.get()))
            print(Outcome(error=error).model_dump_json(), file=outcomes, flush=True)
    finally:
        _end()


if __name__ == "__main__":
    main()
