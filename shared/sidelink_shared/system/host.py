"""The cores and memory that this process may use, which in a container or a batch job are fewer than the machine's."""

import contextlib
import math
import os
from collections.abc import Iterator
from pathlib import Path

import psutil

_MEMBERSHIP = Path("/proc/self/cgroup")
_CGROUPS = Path("/sys/fs/cgroup")
# The limit, the usage, and the key in memory.stat of the page cache that can be reclaimed: cgroup v2, then v1.
_MEMORY_FILES = (
    ("memory.max", "memory.current", "inactive_file"),
    ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
)


def cores() -> int:
    """The least of the CPU affinity and every cgroup's quota, rounded up."""
    counts = [os.process_cpu_count() or 1]
    for group in _groups("cpu"):
        quota = _numbers(group / "cpu.max") or _numbers(group / "cpu.cfs_quota_us", group / "cpu.cfs_period_us")
        if len(quota) == 2:
            counts.append(math.ceil(quota[0] / quota[1]))
    return max(1, min(counts))


def total_bytes() -> int:
    return min([psutil.virtual_memory().total, *(limit for limit, _ in _memory_limits())])


def available_bytes() -> int:
    """What can still be allocated without swapping or passing a cgroup's limit."""
    return max(0, min([psutil.virtual_memory().available, *(limit - used for limit, used in _memory_limits())]))


def _memory_limits() -> Iterator[tuple[int, int]]:
    """Each cgroup's limit, and how much of it is in use."""
    for group in _groups("memory"):
        for limit_file, usage_file, cache_key in _MEMORY_FILES:
            if limit := _numbers(group / limit_file):
                words = _text(group / "memory.stat").split()
                cache = int(dict(zip(words[::2], words[1::2], strict=False)).get(cache_key, 0))
                yield limit[0], max(0, sum(_numbers(group / usage_file)) - cache)


def _groups(controller: str) -> Iterator[Path]:
    """This process's cgroup and those above it. A container may see its own as the root, whatever its name."""
    for line in _text(_MEMBERSHIP).splitlines():
        _, controllers, name = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            relative = Path(name.lstrip("/"))
            yield from (_CGROUPS / (controllers and controller) / part for part in (relative, *relative.parents))


def _numbers(*paths: Path) -> list[int]:
    """`max` and -1, which mean no limit, are left out."""
    return [int(word) for path in paths for word in _text(path).split() if word.isdigit()]


def _text(path: Path) -> str:
    with contextlib.suppress(OSError):
        return path.read_text()
    return ""
