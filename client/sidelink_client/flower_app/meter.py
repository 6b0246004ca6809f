"""Measuring what a ClientApp does with one message: its CPU time, and how long it asks to sleep."""

import contextlib
import os
import resource
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass

import psutil


@dataclass
class Usage:
    limit_s: float  # no sleep really lasts longer, since the reply is then too late anyway
    thread: int
    cpu_s: float = 0.0
    slept_s: float = 0.0


class Meter:
    def __init__(self) -> None:
        self._sleep, self._usage = time.sleep, Usage(0.0, 0)

    def sleep(self, seconds: float) -> None:
        """Stands in for `time.sleep`. It does sleep, since the app may be waiting for something real."""
        usage = self._usage
        if threading.get_ident() != usage.thread or not seconds >= 0:
            return self._sleep(seconds)
        usage.slept_s += min(float(seconds), 2 * usage.limit_s)
        return self._sleep(min(seconds, usage.limit_s))

    @contextlib.contextmanager
    def measuring(self, limit_s: float) -> Iterator[Usage]:
        self._usage = usage = Usage(limit_s, threading.get_ident())
        began_s = _children_cpu_s() + time.process_time()
        yield usage
        usage.cpu_s, usage.thread = max(0.0, time.process_time() + _children_cpu_s() - began_s), 0


def _children_cpu_s() -> float:
    """Of those that have ended, and of those that live on, such as a data loader's persistent workers."""
    total_s = 0.0
    for child in psutil.Process().children(recursive=True) if _may_have_children() else ():
        with contextlib.suppress(psutil.Error):
            total_s += sum(child.cpu_times()[:4])
    ended = resource.getrusage(resource.RUSAGE_CHILDREN)
    return total_s + ended.ru_utime + ended.ru_stime


def _may_have_children() -> bool:
    """Listing them reads every process of the machine, which takes longer than a small message does."""
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return False
    return True
