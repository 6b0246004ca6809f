"""Real hosts of a deployment on loopback, for the tests."""

import contextlib
import os
import random
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import psutil

PORTS = 15


def free_ports():
    """The first of a row of free ports, below those that the system hands out."""
    while True:
        first = random.SystemRandom().randrange(15_000, 30_000)
        with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
            for port in range(first, first + PORTS):
                stack.enter_context(socket.socket()).bind(("127.0.0.1", port))
            return first


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


class Running:
    """A command in a process group of its own, which ends with the block."""

    def __init__(self, command, log):
        self.log = log
        path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
        with log.open("wb") as file:
            self.process = subprocess.Popen(
                command, stdout=file, stderr=file, env=os.environ | {"PATH": path}, start_new_session=True
            )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self.process.poll() is None:
            self.each_child(psutil.Process.kill, recursive=True)
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()

    def until_ready(self):
        deadline = time.monotonic() + 240
        while "is ready" not in self.log.read_text():
            assert self.process.poll() is None and time.monotonic() < deadline, self.log.read_text()
            time.sleep(0.1)
        return self

    def each_child(self, ask, recursive=False):
        """`ask(child)` for the children that outlive the question. A start script runs a new `sleep` every second."""
        answers = {}
        for child in psutil.Process(self.process.pid).children(recursive):
            with contextlib.suppress(psutil.NoSuchProcess):
                answers[child] = ask(child)
        return answers

    def child(self, word):
        commands = self.each_child(psutil.Process.cmdline)
        return next(child for child, command in commands.items() if word in " ".join(command))
