"""A long-lived child process that is talked to over pipes, and whose failures show its last output."""

import os
import shlex
import signal
import subprocess
import sys
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import suppress
from typing import IO, Any, TypeVar

from askance.errors import InputError

Result = TypeVar("Result")

_KEPT_LINES, _LINE_BYTES = 30, 1000
_POLL_S, _GRACE_S = 0.5, 2.0


def _arguments(command: str) -> list[str]:
    try:
        # Backslashes are no escapes in Windows paths.
        words = shlex.split(command.replace("\\", "\\\\") if os.name == "nt" else command)
    except ValueError as error:
        raise InputError(f"the command {command!r} cannot be split into words: {error}") from error
    if not words:
        raise InputError("the command is empty")
    return [os.path.expanduser(word) for word in words]  # noqa: PTH111 (a Path would tidy what is no path)


def _keep_lines(stream: IO[bytes], lines: deque[bytes]) -> None:
    with stream:
        while line := stream.readline(_LINE_BYTES):
            lines.append(line)


def _kill(process: "subprocess.Popen[bytes]") -> None:
    """End the process and whatever it started, such as the real worker behind `conda run`."""
    with suppress(ProcessLookupError, PermissionError):
        if sys.platform == "win32":
            process.kill()
        else:
            os.killpg(process.pid, signal.SIGKILL)
    process.wait()


def _stop(process: Any, owner: int) -> None:
    if os.getpid() != owner:
        return
    # The raw pipe, since closing a buffered one waits for a write that may be stuck.
    with suppress(OSError, subprocess.TimeoutExpired):
        process.stdin.raw.close()
        process.wait(_GRACE_S)
    _kill(process)


class Child:
    """Started without a shell. It ends when this object is closed or dropped, or the program exits."""

    def __init__(self, command: str, folder: str | None) -> None:
        self._command, pipe = command, subprocess.PIPE
        arguments = _arguments(command)
        try:
            self._process: Any = subprocess.Popen(
                arguments,
                stdin=pipe,
                stdout=pipe,
                stderr=pipe,
                cwd=folder,
                start_new_session=True,
            )
        except (OSError, ValueError) as error:
            raise InputError(
                f"the command {command!r} cannot be started: {error}. No shell runs it; "
                "use `env NAME=VALUE ...` or a script of your own where you need one"
            ) from error
        self.close = weakref.finalize(self, _stop, self._process, os.getpid())
        #: The last lines that it printed.
        self.output: deque[bytes] = deque(maxlen=_KEPT_LINES)
        self._listener = threading.Thread(
            target=_keep_lines, args=(self._process.stderr, self.output), daemon=True
        )
        self._listener.start()

    def talk(
        self, exchange: Callable[[IO[bytes], IO[bytes]], Result], timeout_s: float, advice: str
    ) -> Result:
        """Call `exchange(stdin, stdout)`, which raises EOFError for no answer and ValueError for a bad one.

        Any failure ends the child. `advice` is added to the message about a timeout.
        """
        outcome: Future[Result] = Future()

        def run() -> None:
            try:
                outcome.set_result(exchange(self._process.stdin, self._process.stdout))
            except Exception as error:
                outcome.set_exception(error)

        threading.Thread(target=run, daemon=True).start()
        deadline = time.monotonic() + timeout_s
        try:
            while not wait([outcome], min(_POLL_S, timeout_s)).done:
                if self._process.poll() is not None:
                    raise EOFError
                if time.monotonic() > deadline:
                    raise self._failure(f"gave no answer in {timeout_s:g} s; {advice}")
            try:
                return outcome.result()
            except ValueError as error:
                raise self._failure(f"gave a garbled answer: {error}") from error
        except (EOFError, OSError) as error:
            raise self._failure(self._ending()) from error
        except BaseException:
            _kill(self._process)
            self.close()
            raise

    def _ending(self) -> str:
        try:
            status = self._process.wait(_GRACE_S)
        except subprocess.TimeoutExpired:
            return "closed its input or output"
        return (
            f"ended with status {status}"
            if status >= 0
            else f"was ended by a signal ({signal.strsignal(-status)})"
        )

    def _failure(self, fault: str) -> InputError:
        _kill(self._process)
        self.close()
        self._listener.join(_GRACE_S)
        text = b"".join(self.output.copy()).decode("utf-8", "replace").strip()
        text = "".join(letter if letter.isprintable() or letter in "\n\t" else " " for letter in text)
        printed = f"Its last output:\n{text}" if text else "It printed nothing."
        return InputError(f"the command {self._command!r} {fault}. {printed}")
