"""The two kinds of failure that users see. Each message is complete without a traceback."""


class SidelinkError(Exception):
    """A failure that Sidelink can explain."""

    exit_status = 1


class InputError(SidelinkError):
    """A file, key or option is wrong. The message names it and the cause."""

    exit_status = 2


class RunError(SidelinkError):
    """The input was valid, but the run could not finish."""


def explain(error: BaseException) -> str:
    """One line for any failure."""
    if isinstance(error, SidelinkError):
        return str(error)
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    return f"{type(error).__name__}: {error}"
