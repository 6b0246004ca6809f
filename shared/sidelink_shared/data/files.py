"""What every reader of users' files checks: that the file opens, and that its contents are within the limits."""

import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sidelink_shared.config import limits
from sidelink_shared.errors import InputError
lazy from sidelink_shared.system import host  # keeps psutil off the start-up path

_ALWAYS_FITS_BYTES = 512 << 20
_TRAINING_BYTES_PER_VALUE = 4  # models work on a float32 copy


@contextmanager
def reading(path: Path, kind: str) -> Iterator[None]:
    """Turn whatever a missing or damaged file raises into an error that names it."""
    try:
        yield
    except UnicodeDecodeError:
        raise InputError(f"{path}: not UTF-8 text; save it as UTF-8") from None
    except MemoryError:
        raise InputError(f"{path}: too large for this machine's memory") from None
    except (OSError, ValueError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
        cause = getattr(error, "strerror", None) or f"not a readable {kind}: {error}"
        raise InputError(f"{path}: {cause}") from None


def check_size(origin: object, samples: int, values: int, stored_bytes: int) -> None:
    """Refuse data that is past a limit or plainly can't fit in memory, before it is unpacked."""
    if samples > limits.SAMPLES:
        raise InputError(f"{origin}: {samples:,} samples are past the limit of {limits.SAMPLES:,}")
    if stored_bytes > limits.DATA_BYTES:
        raise InputError(f"{origin}: unpacks to {_gib(stored_bytes)}, past the limit of {_gib(limits.DATA_BYTES)}")
    needed_bytes = stored_bytes + _TRAINING_BYTES_PER_VALUE * values
    if needed_bytes <= _ALWAYS_FITS_BYTES:
        return
    if needed_bytes > (free_bytes := host.available_bytes()):
        raise InputError(f"{origin}: needs at least {_gib(needed_bytes)} of memory, and {_gib(free_bytes)} is free")


def _gib(size_bytes: int) -> str:
    return f"{size_bytes / 2**30:,.1f} GiB"
