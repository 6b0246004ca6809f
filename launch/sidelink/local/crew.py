"""Starting and ending the worker processes of a run in memory. spare_cores.py gives them their work."""

import contextlib
import os
import select
import subprocess
import sys
from dataclasses import dataclass, field
from typing import BinaryIO

from sidelink.local import parcel, process
from sidelink.local.descent_worker import DONE, IDLE, Board
from sidelink_shared.config.job import Job
from sidelink_shared.config.scenario import Scenario
from sidelink_shared.learning import models
from sidelink_shared.system import host

_MOST_WORKERS = 7


@dataclass
class Worker:
    process: subprocess.Popen[bytes]
    news: int  # the descriptor on which it says DONE for each device, and then IDLE
    described: BinaryIO
    shared: BinaryIO
    board: Board = field(init=False)
    done: int = 0
    idle: bool = False
    gone: bool = False

    def brief(self, job: Job, size: int, slots: int) -> None:
        """The model has `size` weights, and the board gets room for `slots` replies."""
        with parcel.plain_errors():
            self.board = Board.new(self.shared, size, slots)
            self.described.write(job.model_dump_json().encode())
            self.described.seek(0)
        with contextlib.suppress(BrokenPipeError):
            self.say("")

    def say(self, line: str) -> None:
        assert self.process.stdin
        self.process.stdin.write(line.encode() + b"\n")
        self.process.stdin.flush()

    def listen(self, timeout_s: float) -> bool:
        poll = select.poll()
        poll.register(self.news)
        if self.gone or not poll.poll(1000 * timeout_s):
            return False
        news = os.read(self.news, 1 << 16)
        self.done, self.idle, self.gone = self.done + news.count(DONE), news.endswith(IDLE), not news
        return True


def usable_cores() -> int:
    """A process that is one of many, as a study's worker is, has been told to keep to one thread."""
    return 1 if os.environ.get("OMP_NUM_THREADS") == "1" else host.cores()


class Crew(contextlib.ExitStack):
    """No worker outlives its block. They start at once if they can import PyTorch while this process does."""

    def __init__(self, scenario: Scenario) -> None:
        super().__init__()
        self.workers: list[Worker] = []
        in_memory = scenario.runtime.transport == "memory"
        fits = in_memory and scenario.model.device == "cpu" and not scenario.selection.concurrency
        self.size = min(usable_cores() - 1, scenario.invited - 1, _MOST_WORKERS) if fits else 0
        self._libraries = models.libraries(scenario) if self.size else []
        if models.TORCH in self._libraries and "torch" not in sys.modules:
            self.start()

    def start(self) -> None:
        with contextlib.ExitStack() as stack:
            self.samples = stack.enter_context(parcel.new())
            self.workers = [self._start(stack) for _ in range(self.size)]
            self.push(stack.pop_all())

    def _start(self, stack: contextlib.ExitStack) -> Worker:
        shared, described = (stack.enter_context(parcel.new()) for _ in range(2))
        news, theirs = os.pipe()
        stack.callback(os.close, news)
        descriptors = (described.fileno(), self.samples.fileno(), shared.fileno(), theirs)
        arguments = [*map(str, descriptors), " ".join(self._libraries), *sys.path]
        with os.fdopen(theirs, "wb"):
            child = subprocess.Popen(
                [*process.command("sidelink.local.descent_worker"), *arguments],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,  # what fails there fails here too, and is reported from here
                env=os.environ | process.ENVIRONMENT,
                pass_fds=descriptors,
                start_new_session=True,
            )
        stack.callback(child.communicate)
        stack.callback(child.kill)
        return Worker(child, news, described, shared)
