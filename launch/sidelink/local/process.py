"""The supervisor's process, as the launcher sees it. Importing this is cheap, so that it can start first."""

import contextlib
import os
import select
import signal
import socket
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass

lazy from sidelink_shared.config.scenario import Scenario

_STOP_S = 4.0
ENVIRONMENT = {
    # Each process stands for one device, so it gets one thread for its arithmetic.
    **dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"), "1"),
    "GRPC_VERBOSITY": "NONE",
    "PYTHONUNBUFFERED": "1",
    "PYTORCH_NVML_BASED_CUDA_CHECK": "1",  # or an import that asks whether there is a GPU spoils CUDA for every fork
}


def command(module: str) -> list[str]:
    """`python -m module`, but with garbage collected seldom, which makes its imports a sixth quicker."""
    run = f"runpy.run_module({module!r}, run_name='__main__', alter_sys=True)"
    return [sys.executable, "-P", "-c", f"import gc, runpy; gc.set_threshold(100_000); {run}"]


@dataclass(frozen=True)
class Supervisor:
    """`channel` is its stdin, a socket that can carry descriptors. Failures come back on its stdout."""

    process: subprocess.Popen[str]
    channel: socket.socket

    def stop(self) -> None:
        assert self.process.stdout
        if self.channel.fileno() < 0:
            return
        try:
            with contextlib.suppress(OSError, subprocess.TimeoutExpired):
                with self.channel:
                    self.channel.shutdown(socket.SHUT_RDWR)  # a fork of this process may hold a copy
                self.process.send_signal(signal.SIGCONT)
                self.process.wait(_STOP_S)
        finally:
            if self.process.returncode is None or self.process.returncode < 0:  # it could not clean up after itself
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(self.process.pid, signal.SIGKILL)
                self.process.wait()
                hung_up = select.poll()  # once the last of its children is gone, and the folder's lock with them
                hung_up.register(self.process.stdout, select.POLLHUP)
                hung_up.poll(1000 * _STOP_S)


@contextlib.contextmanager
def supervisor() -> Iterator[Supervisor]:
    """It has a session of its own, so Ctrl-C reaches the launcher alone. No process of it outlives the block."""
    ours, theirs = socket.socketpair()
    with ours, theirs:
        process = subprocess.Popen(
            command("sidelink.local.supervisor"),
            stdin=theirs.fileno(),
            stdout=subprocess.PIPE,
            env=os.environ | ENVIRONMENT,
            start_new_session=True,
            text=True,
        )
        theirs.close()
        handle = Supervisor(process, ours)
        try:
            yield handle
        finally:
            if ours.fileno() >= 0:  # it was given no run, so need not finish importing
                process.kill()
            handle.stop()
            assert process.stdout
            process.stdout.close()


def supervisor_for(scenario: Scenario) -> contextlib.AbstractContextManager[Supervisor | None]:
    """None for a run that stays in this process."""
    return contextlib.nullcontext() if scenario.runtime.transport == "memory" else supervisor()
