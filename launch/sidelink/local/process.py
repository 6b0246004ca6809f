"""The supervisor's process, as the launcher sees it. Importing this is cheap, so that it can start first."""

import contextlib
import os
import signal
import subprocess
import sys
from collections.abc import Iterator

_STOP_S = 4.0
_ENVIRONMENT = {
    # Each process stands for one device, so it gets one thread for its arithmetic.
    **dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"), "1"),
    "GRPC_VERBOSITY": "NONE",
    "PYTHONUNBUFFERED": "1",
}


@contextlib.contextmanager
def supervisor() -> Iterator["subprocess.Popen[str]"]:
    """It has a session of its own, so Ctrl-C reaches the launcher alone. No process of it outlives the block."""
    process = subprocess.Popen(
        [sys.executable, "-P", "-m", "sidelink.local.supervisor"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=os.environ | _ENVIRONMENT,
        start_new_session=True,
        text=True,
    )
    try:
        yield process
    finally:
        stop(process)
        assert process.stdout
        process.stdout.close()


def stop(process: "subprocess.Popen[str]") -> None:
    assert process.stdin
    if process.stdin.closed:
        return
    try:
        with contextlib.suppress(OSError, subprocess.TimeoutExpired):
            process.stdin.close()
            process.wait(_STOP_S)
    finally:
        if process.returncode is None or process.returncode < 0:  # it could not clean up after itself
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
