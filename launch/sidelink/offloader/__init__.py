"""Training the offloader's network, and judging every placement rule against the optimum."""

from collections.abc import Callable

from sidelink_shared.errors import InputError

# The command line shows these defaults, so this module imports nothing heavy.
TRAINING_TASKS, EPOCHS = 500_000, 30
TEST_TASKS = 10_000
MAX_SEED = 2**63 - 1

Progress = Callable[[str, int, int], None]  # the stage, how much of it is done, and its total


def silent(stage: str, done: int, total: int) -> None:
    """Show no progress."""


def check_range(name: str, value: int, low: int, high: int) -> None:
    if not low <= value <= high:
        raise InputError(f"{name}: should be from {low:,} to {high:,}, not {value:,}")
