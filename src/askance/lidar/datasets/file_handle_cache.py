"""Keeps a dataset's last file open between frames, safely across pickling, forks and threads."""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Generic, TypeVar

Value = TypeVar("Value")


class LastOpened(Generic[Value]):
    """A cache of one open file, or of what was read from it. Each process opens its own."""

    def __init__(self) -> None:
        self._lock, self._process = threading.Lock(), os.getpid()
        self._held: tuple[object, Value] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return LastOpened, ()

    @contextmanager
    def using(self, key: object, open_it: Callable[[], Value]) -> Iterator[Value]:
        """Yield the cached value for `key`, or else `open_it()`, to one thread at a time.

        If the block raises, the value is dropped, since a reader may be left in any state.
        """
        if self._process != os.getpid():
            self._lock, self._process, self._held = threading.Lock(), os.getpid(), None
        with self._lock:
            held, self._held = self._held, None
            if held is None or held[0] != key:
                held = key, open_it()
            yield held[1]
            self._held = held
