"""What the benchmarks share: a drawn fleet, and measuring a command's processes from outside."""

import contextlib
import subprocess
import sys
import time

import psutil

SIDELINK = [sys.executable, "-m", "sidelink"]


def drawn_fleet(devices, samples_each):
    speeds = {"clock_hz": {"uniform": [1e9, 3e9]}, "flops_per_cycle": {"choice": [8, 12, 16]}}
    return [{"count": devices, "samples": samples_each, **speeds}]


def pss_bytes(pid):
    """The proportional set size of a process and all its descendants. Needs Linux."""
    total = 0
    with contextlib.suppress(psutil.Error):
        root = psutil.Process(pid)
        for process in [root, *root.children(recursive=True)]:
            with contextlib.suppress(psutil.Error):
                total += process.memory_full_info().pss
    return total


def watch(command, every_s=None):
    """The command's start on the monotonic clock, its duration, and its memory every `every_s` if that is given."""
    began, memory = time.monotonic(), []
    process = subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)
    while True:
        try:
            _, stderr = process.communicate(timeout=every_s)
            break
        except subprocess.TimeoutExpired:
            memory.append(pss_bytes(process.pid))
    if process.returncode:
        raise RuntimeError(f"{command} failed:\n{stderr.decode()}")
    return began, time.monotonic() - began, memory
