"""What a user's Python detector depends on outside itself, learnt by watching its calls.

Python's audit events show the files that a call opens, and whether it turns to a service or another program.
"""

import functools
import importlib.util
import json
import os
import site
import sys
import sysconfig
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import askance

#: A detector that depends on more files than this counts as one that cannot be known.
MOST_FILES = 500
_READING = {"open", "os.listdir", "os.scandir", "ctypes.dlopen"}
_WRITING = os.O_WRONLY | os.O_APPEND | os.O_TRUNC | os.O_EXCL
# SQLite is here since its changes may sit in a journal beside the file that it opened.
_TURNING_ELSEWHERE = {
    *("socket.connect", "socket.sendto", "socket.sendmsg", "sqlite3.connect"),
    *("subprocess.Popen", "os.system", "os.posix_spawn", "os.spawn", "os.fork"),
}


@functools.cache
def library_folders() -> tuple[str, ...]:
    return (sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages())


def file_state(path: str | Path) -> str:
    """Its size and times of change, or nothing if it is absent."""
    try:
        facts = Path(path).stat()
    except (OSError, ValueError):
        return ""
    return f"{facts.st_size} {facts.st_mtime_ns} {facts.st_ctime_ns}"


@dataclass(eq=False)
class Activity:
    """What a stretch of a user's code did. A file counts as read or written by what was done to it last."""

    read: dict[str, str] = field(default_factory=dict)
    written: set[str] = field(default_factory=set)
    turned_elsewhere: bool = False

    def opened(self, path: Path, writes: bool) -> None:
        if path.parent.name == "__pycache__" or ".pyc" in path.suffixes:
            if writes or path.suffix != ".pyc":
                return
            # A module imported from bytecode never opens its source.
            with suppress(ValueError):
                path = Path(importlib.util.source_from_cache(path))
        name = str(path)
        if name.startswith((*library_folders(), *askance.__path__, "/proc/", "/sys/", "/dev/")):
            return
        if writes:
            self.written.add(name)
            self.read.pop(name, None)
        elif name not in self.read:
            self.written.discard(name)
            self.read[name] = file_state(name)


_in_progress: list[Activity] = []


def _on_event(event: str, arguments: tuple[Any, ...]) -> None:
    # Threads of ours, such as the one that reads frames ahead, are no part of a detector.
    if not _in_progress or threading.current_thread().name.startswith("askance"):
        return
    # Imports list the current folder, which changes with every output; PyTorch's also runs ldconfig.
    if event == "os.listdir" and sys._getframe(1).f_globals.get("__name__", "").startswith("importlib."):
        return
    if event == "subprocess.Popen" and arguments[0] == "/sbin/ldconfig":
        return
    for activity in _in_progress:
        if event in _TURNING_ELSEWHERE:
            activity.turned_elsewhere = True
        elif event in _READING and isinstance(arguments[0], str | bytes | os.PathLike):
            writes = event == "open" and bool(arguments[2] & _WRITING)
            activity.opened(Path(os.fsdecode(arguments[0])).absolute(), writes)


@functools.cache
def _start_listening() -> None:
    sys.addaudithook(_on_event)


@contextmanager
def watch() -> Iterator[Activity]:
    """What happens within the block, on the user's threads too."""
    _start_listening()
    _in_progress.append(activity := Activity())
    try:
        yield activity
    finally:
        _in_progress.remove(activity)


@dataclass(eq=False)
class Surroundings:
    """The files behind a detector's answers so far, apart from those that it writes, such as logs."""

    read: dict[str, str]
    written: set[str] = field(default_factory=set)
    #: Whether its answers depend on something that cannot be checked later.
    unknowable: bool = False

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Add what happens within the block."""
        with watch() as call:
            try:
                yield
            finally:
                written = set(filter(file_state, call.written))
                self.add(Surroundings(call.read, written, call.turned_elsewhere))

    def add(self, other: "Surroundings") -> None:
        self.written = (self.written - other.read.keys()) | other.written
        self.read = {
            name: state for name, state in (other.read | self.read).items() if name not in self.written
        }
        self.unknowable |= other.unknowable or len(self.read) + len(self.written) > MOST_FILES
        if self.unknowable:
            self.read, self.written = {}, set()

    def still_hold(self, now: "Surroundings") -> bool:
        """Whether no file has changed, and the detector whose surroundings are `now` has read no other."""
        return all(self.read.get(name) == now.read[name] for name in now.read.keys() - self.written) and all(
            file_state(name) == state for name, state in self.read.items()
        )

    def to_json(self) -> str:
        return json.dumps([self.read, sorted(self.written), self.unknowable])

    @classmethod
    def from_json(cls, text: str | bytes) -> "Surroundings":
        read, written, unknowable = json.loads(text)
        return cls(read, set(written), unknowable)
