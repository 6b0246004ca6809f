"""What this process has already made of files, so that a study's many runs read each file once."""

import time
from collections.abc import Callable, Hashable, Iterable
from pathlib import Path
from typing import Any

_MOST_BYTES = 1 << 30
_MOST_ENTRIES = 1 << 10
_SETTLED_NS = 50_000_000  # a file's times move in ticks, so a change this soon after another could go unseen
_COARSE_SETTLED_NS = 2_000_000_000  # on file systems that keep whole seconds

_entries: dict[Hashable, tuple[Any, int]] = {}  # with their sizes, the least recently used first


def cached[T](paths: Iterable[Path], settings: Hashable, make: Callable[[], T], size_bytes: Callable[[T], int]) -> T:
    """`make()`, unless it has been called with these settings since the files last changed. Never change the result."""
    try:
        stats = [(path, path.stat()) for path in paths]
    except OSError:
        return make()
    key = (settings, *((path, s.st_dev, s.st_ino, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for path, s in stats))
    if entry := _entries.pop(key, None):
        _entries[key] = entry
        return entry[0]
    now_ns = time.time_ns()
    settled = all(
        now_ns - s.st_ctime_ns > (_SETTLED_NS if s.st_ctime_ns % 10**9 else _COARSE_SETTLED_NS) for _, s in stats
    )
    made = make()
    if settled and (size := size_bytes(made)) <= _MOST_BYTES:
        _entries[key] = made, size
        excess = sum(size for _, size in _entries.values()) - _MOST_BYTES
        while excess > 0 or len(_entries) > _MOST_ENTRIES:
            excess -= _entries.pop(next(iter(_entries)))[1]
    return made


def clear() -> None:
    _entries.clear()
