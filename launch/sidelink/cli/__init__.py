"""The command line's entry. It imports next to nothing, so that Ctrl-C is handled from the first moment."""

import errno
import gc
import os
import signal
import sys

INTERRUPTED = 130
_GC_ALLOCATIONS = 100_000  # imports make objects that last, and by default a tenth of start-up goes to visiting them


def main() -> None:
    interrupts: list[int] = []

    def interrupt(number: int, frame: object) -> None:
        interrupts.append(number)
        raise KeyboardInterrupt

    def report_unraisable(unraisable: sys.UnraisableHookArgs) -> None:
        """Python drops an exception that is raised in a finaliser, and imports run many. Raise it again later."""
        if unraisable.exc_type is not KeyboardInterrupt:
            return sys.__unraisablehook__(unraisable)
        signal.signal(signal.SIGALRM, interrupt)
        signal.setitimer(signal.ITIMER_REAL, 0.01)

    try:
        if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
            signal.signal(signal.SIGINT, interrupt)
            sys.unraisablehook = report_unraisable
        _run()
    except (KeyboardInterrupt, Exception) as error:
        if not interrupts and not isinstance(error, KeyboardInterrupt):
            raise
        sys.exit(INTERRUPTED)  # an import that is cut short may turn Ctrl-C into any error
    finally:
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # there is nothing left to stop
        gc.freeze()  # or exiting would visit every object


def _run() -> None:
    from sidelink_shared.errors import SidelinkError, explain

    try:
        gc.set_threshold(_GC_ALLOCATIONS)
        from sidelink.cli.commands import app

        app(prog_name="sidelink")
    except SidelinkError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(error.exit_status)
    except OSError as error:
        few_files = error.errno == errno.EMFILE
        limit = f"too many open files: the limit is {os.sysconf('SC_OPEN_MAX')}; raise it with `ulimit -n`"
        print(f"error: {limit if few_files else explain(error)}", file=sys.stderr)
        sys.exit(1)
