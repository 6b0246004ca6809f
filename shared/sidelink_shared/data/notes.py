"""Wording for the notes on what was done to the data."""

from collections.abc import Sequence

_SHOWN = 8


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def listed(names: Sequence[str]) -> str:
    """Users' names, each on one line and without control characters."""
    shown = ["".join(filter(str.isprintable, name))[:60] for name in names[:_SHOWN]]
    return ", ".join(shown) + (f" and {len(names) - _SHOWN:,} more" if len(names) > _SHOWN else "")
