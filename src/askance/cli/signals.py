"""Makes Ctrl-C and SIGTERM stop a command, wherever they arrive.

Python discards an exception that is raised in a `__del__` or in a callback from C, and Numba runs many of
both while it compiles. So once a signal has come, KeyboardInterrupt is raised again until it takes effect.
"""

import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager

_REPEAT_S = 0.05
_received: list[int] = []


def stop_requested() -> bool:
    return bool(_received)


def _stop(number: int, _: object) -> None:
    _received.append(number)
    if os.name == "posix":
        signal.signal(signal.SIGALRM, _stop_again)
        signal.setitimer(signal.ITIMER_REAL, _REPEAT_S, _REPEAT_S)
    raise KeyboardInterrupt


def _stop_again(*_: object) -> None:
    # While an exception is being handled, the command is already clearing up.
    if sys.exception() is None:
        raise KeyboardInterrupt


def _report_unless_interrupt(discarded: "sys.UnraisableHookArgs") -> None:
    if not (_received or isinstance(discarded.exc_value, KeyboardInterrupt)):
        sys.__unraisablehook__(discarded)


@contextmanager
def stopping_on_signals() -> Iterator[None]:
    """For a process that runs one command. A cancelled job then clears up, as it does after Ctrl-C."""
    sys.unraisablehook = _report_unless_interrupt
    signal.signal(signal.SIGTERM, _stop)
    # A shell starts background jobs with Ctrl-C ignored.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, _stop)
    try:
        yield
    finally:
        if _received and os.name == "posix":
            signal.setitimer(signal.ITIMER_REAL, 0)
            signal.signal(signal.SIGALRM, signal.SIG_IGN)
