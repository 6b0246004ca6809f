"""The two kinds of failure that users see. Each message is complete without a traceback."""


class SidelinkError(Exception):
    """A failure that Sidelink can explain."""

    exit_status = 1


class InputError(SidelinkError):
    """A file, key or option is wrong. The message names it and the cause."""

    exit_status = 2


class RunError(SidelinkError):
    """The input was valid, but the run could not finish."""
