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
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import askance

#: A detector that depends on more files than this counts as one that cannot be known.
MOST_FILES = 500
_READING = {"open", "os.listdir", "os.scandir", "ctypes.dlopen"}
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
class _Call:
    read: dict[str, str] = field(default_factory=dict)
    written: set[str] = field(default_factory=set)
    turned_elsewhere: bool = False

    def opened(self, path: Path, writes: bool) -> None:
        if path.parent.name == "__pycache__":
            if writes or path.suffix != ".pyc":
                return
            # A module imported from bytecode never opens its source.
            path = Path(importlib.util.source_from_cache(path))
        name = str(path)
        if name.startswith((*library_folders(), *askance.__path__, "/proc/", "/sys/", "/dev/")):
            return
        if writes:
            self.written.add(name)
        elif name not in self.read:
            self.read[name] = file_state(name)


_calls_in_progress: list[_Call] = []


def _on_event(event: str, arguments: tuple[Any, ...]) -> None:
    # Threads of ours, such as the one that reads frames ahead, are no part of a detector.
    if not _calls_in_progress or threading.current_thread().name.startswith("askance"):
        return
    for call in _calls_in_progress:
        if event in _TURNING_ELSEWHERE:
            call.turned_elsewhere = True
        elif event in _READING and isinstance(arguments[0], str | bytes | os.PathLike):
            writes = event == "open" and bool(arguments[2] & (os.O_WRONLY | os.O_TRUNC | os.O_EXCL))
            call.opened(Path(os.fsdecode(arguments[0])).absolute(), writes)


@functools.cache
def _start_listening() -> None:
    sys.addaudithook(_on_event)


@dataclass(eq=False)
class Surroundings:
    """The files behind a detector's answers so far, apart from those that it writes, such as logs."""

    read: dict[str, str]
    written: set[str] = field(default_factory=set)
    #: Whether its answers depend on something that cannot be checked later.
    unknowable: bool = False

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Add what happens, on the detector's threads too, within the block."""
        _start_listening()
        _calls_in_progress.append(call := _Call())
        try:
            yield
        finally:
            _calls_in_progress.remove(call)
            read = {name: state for name, state in call.read.items() if name not in call.written}
            written = set(filter(file_state, call.written))
            self.add(Surroundings(read, written, call.turned_elsewhere))

    def add(self, other: "Surroundings") -> None:
        self.written |= other.written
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
