"""A study's worker processes on this machine."""

import contextlib
import os
import select
import signal
import subprocess
import sys
from collections import deque
from collections.abc import Generator, Sequence
from pathlib import Path

from sidelink.local import process
from sidelink.study.orders import Order, Outcome
from sidelink.study.tasks import Task
from sidelink_shared.system import host

LOOK_AGAIN_S = 0.1

_STOP_S = 4.0
_WORKER_BYTES = 300 << 20
_COPIES_OF_DATA = 8  # the source, its shards, and those as floats


class Worker:
    """It has a session of its own, so Ctrl-C reaches the study alone."""

    def __init__(self) -> None:
        self._process = subprocess.Popen(
            process.command("sidelink.study.worker"),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | process.ENVIRONMENT,
            start_new_session=True,
        )
        assert self._process.stdin and self._process.stdout
        self._orders, self._outcomes = self._process.stdin, self._process.stdout

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def fileno(self) -> int:
        return self._outcomes.fileno()

    def send(self, order: Order) -> None:
        with contextlib.suppress(BrokenPipeError):  # `outcome` says how it died
            self._orders.write(order.model_dump_json().encode() + b"\n")
            self._orders.flush()

    def outcome(self) -> Outcome | None:
        """None while its run goes on."""
        alive, readable = self.alive, wait([self], 0)
        if readable and (line := self._outcomes.readline()):
            return Outcome.model_validate_json(line)
        if alive and not readable:
            return None
        self.close()
        status = self._process.returncode
        cause = f"was killed by {signal.Signals(-status).name}" if status < 0 else f"ended with status {status}"
        return Outcome(error=f"the worker process {cause}")

    def dismiss(self) -> None:
        with contextlib.suppress(OSError):
            self._orders.close()

    def close(self) -> None:
        """Neither it nor any process that it started is left."""
        if self._outcomes.closed:
            return
        try:
            self.dismiss()
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(_STOP_S)
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()
            self._outcomes.close()


def wait(workers: Sequence[Worker], timeout_s: float) -> bool:
    """Whether any has something to say."""
    poller = select.poll()
    for worker in workers:
        poller.register(worker, select.POLLIN)
    return bool(poller.poll(1000 * timeout_s))


def workers_for(data_bytes: int) -> int:
    """One for each core, or as many as fit in the free memory."""
    return max(1, min(host.cores(), host.available_bytes() // (_WORKER_BYTES + _COPIES_OF_DATA * data_bytes)))


class Pool:
    """Workers start when they are first needed, and one that dies is replaced."""

    def __init__(self) -> None:
        self.size = 1
        self._idle: list[Worker] = []
        self._busy: dict[Worker, Task] = {}

    def warm_up(self) -> None:
        """Start a worker now, which imports while the caller does something else."""
        self._idle.append(Worker())

    def run(self, tasks: Sequence[Task]) -> Generator[list[Task]]:
        """A run whose time is measured has the machine to itself."""
        yield from self._run([task for task in tasks if task.scenario.runtime.clock == "virtual"], self.size)
        yield from self._run([task for task in tasks if task.scenario.runtime.clock != "virtual"], 1)

    def close(self) -> None:
        workers = [*self._idle, *self._busy]
        for worker in workers:
            worker.dismiss()
        for worker in workers:
            worker.close()

    def _run(self, tasks: Sequence[Task], at_once: int) -> Generator[list[Task]]:
        left = deque(tasks)
        while left or self._busy:
            news = self._ended()
            while left and len(self._busy) < at_once:
                news.append(self._start(left.popleft()))
            yield news
            if self._busy:
                wait(list(self._busy), LOOK_AGAIN_S)

    def _start(self, task: Task) -> Task:
        while self._idle and not self._idle[-1].alive:
            self._idle.pop().close()
        worker = self._idle.pop() if self._idle else Worker()
        self._busy[worker] = task
        python_path = [str(Path(entry).absolute()) for entry in sys.path]
        worker.send(Order(scenario=task.scenario, folder=task.folder.absolute(), python_path=python_path))
        return task

    def _ended(self) -> list[Task]:
        ended = []
        for worker in list(self._busy):
            if outcome := worker.outcome():
                ended.append(task := self._busy.pop(worker))
                task.ended, task.error = True, outcome.error
                self._idle.append(worker)
        return ended
