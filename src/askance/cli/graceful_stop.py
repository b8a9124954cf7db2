"""Lets a command that runs until it is stopped finish its files first: on a signal, or if its reader goes."""

import errno
import os
import signal
import stat
import sys
from collections.abc import Iterator
from contextlib import suppress
from typing import Self, TextIO, TypeVar

from askance.cli.printing import print_json, quiet_stdout
from askance.text import printable

Item = TypeVar("Item")


class StopHandler:
    """Within its block, Ctrl-C, SIGTERM, a hang-up and a closed standard output only end `until_stopped`."""

    _stopped = _interruptible = False
    #: Why standard output could not be written, unless its reader simply went away.
    failure: str | None = None

    def __enter__(self) -> Self:
        numbers = [signal.SIGINT, signal.SIGTERM]
        # nohup ignores hang-ups so that the command goes on.
        if sys.platform != "win32" and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
            numbers.append(signal.SIGHUP)
        self._previous = {number: signal.signal(number, self._stop) for number in numbers}
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._previous.items():
            signal.signal(number, handler)

    def _stop(self, *_: object) -> None:
        self._stopped = True
        if self._interruptible:
            self._interruptible = False
            raise KeyboardInterrupt

    def until_stopped(self, items: Iterator[Item]) -> Iterator[Item]:
        """`items`, with anything that they print sent to standard error.

        A signal interrupts the wait for an item, but not the caller's work on one, so outputs stay in step.
        """
        while not self._stopped:
            item = None
            with quiet_stdout(), suppress(KeyboardInterrupt):
                try:
                    self._interruptible = True
                    item = next(items, None)
                finally:
                    self._interruptible = False
            if item is None:
                return
            yield item

    def print_line(self, document: object) -> None:
        """Print one line of JSON. If that fails, as on a closed pipe, `until_stopped` ends."""
        try:
            print_json(document, one_line=True)
        except OSError as error:
            is_file = stat.S_ISREG(os.fstat(sys.stdout.fileno()).st_mode)
            _discard(sys.stdout)
            self._stopped = True
            if is_file or error.errno not in (errno.EPIPE, errno.EIO, errno.ECONNRESET):
                self.failure = f"writing standard output failed: {error.strerror}"


def print_status(text: str) -> None:
    """Print on standard error, unless that can no longer be written."""
    try:
        print(printable(text), file=sys.stderr, flush=True)
    except OSError:
        _discard(sys.stderr)


def _discard(stream: TextIO) -> None:
    """Point `stream` at the null device, so that later writes and Python's flush at exit succeed."""
    null = os.open(os.devnull, os.O_WRONLY)
    os.dup2(null, stream.fileno())
    os.close(null)
