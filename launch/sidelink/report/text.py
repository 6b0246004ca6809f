"""Numbers and names as tables and figures show them."""

import json
import math
from collections.abc import Mapping
from typing import Any

MEGABYTE = 1e6
_DIGITS = 3
_PLAIN_FROM, _PLAIN_BELOW = 1e-5, 1e9
_LABEL_LENGTH = 40


def number(amount: float, like: float | None = None) -> str:
    """Three significant digits, or as many decimals as `like` would get."""
    size = abs(amount if like is None else like)
    if not _PLAIN_FROM <= size < _PLAIN_BELOW:
        return f"{amount:.{_DIGITS}g}"
    return f"{amount:,.{max(0, _DIGITS - 1 - math.floor(math.log10(size)))}f}"


def ratio(times: float) -> str:
    return "∞" if times == math.inf else number(times)


def percent(share: float, decimals: int = 1) -> str:
    return f"{share:.{decimals}%}"


def count(how_many: int, noun: str) -> str:
    return f"{how_many:,} {noun}{'' if how_many == 1 else 's'}"


def tally(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{how_many:,} {kind}" for kind, how_many in counts.items())


def clock_name(clock: str, speed: float) -> str:
    return f"{clock} clock" + (f" at speed {speed:g}" if clock == "emulated" and speed != 1 else "")


def label(text: str, length: int = _LABEL_LENGTH) -> str:
    """A user's text, printable and short enough for a figure."""
    text = "".join(letter if letter.isprintable() else " " for letter in text)
    return text if len(text) <= length else f"{text[: length // 2 - 1]}…{text[-(length // 2) :]}"


def value(setting: Any) -> str:
    """A scenario's value, as it would be typed."""
    return "none" if setting is None else setting if isinstance(setting, str) else json.dumps(setting, default=str)


def settings(values: Mapping[str, Any]) -> str:
    return ", ".join(f"{key.removeprefix('training.')}={value(setting)}" for key, setting in values.items())
