"""Counts how many of a run's answers came from earlier runs."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass


@dataclass
class ReuseCount:
    needed: int = 0
    reused: int = 0
    cache_opened: bool = False
    #: Whether the cache holds any of this run's answers.
    resumable: bool = False
    #: Whether some of the work involved user code that states no fingerprint.
    lacks_fingerprint: bool = False

    def add(self, other: "ReuseCount") -> None:
        self.needed += other.needed
        self.reused += other.reused
        self.cache_opened |= other.cache_opened
        self.resumable |= other.resumable
        self.lacks_fingerprint |= other.lacks_fingerprint


_current: ContextVar[ReuseCount] = ContextVar("reuse_count")


@contextmanager
def counting() -> Iterator[ReuseCount]:
    """Collect what is passed to `add_to_count` within the block."""
    token = _current.set(count := ReuseCount())
    try:
        yield count
    finally:
        _current.reset(token)


def is_counting() -> bool:
    return _current.get(None) is not None


def add_to_count(count: ReuseCount) -> None:
    _current.get(ReuseCount()).add(count)
