"""Files that a dataset keeps open between frames, although it is pickled, forked and used from threads."""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Generic, TypeVar

Value = TypeVar("Value")


class HeldOpen(Generic[Value]):
    """The last thing opened, which is never shared with another process."""

    def __init__(self) -> None:
        self._lock, self._process = threading.Lock(), os.getpid()
        self._held: tuple[object, Value] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return HeldOpen, ()

    @contextmanager
    def using(self, key: object, open_it: Callable[[], Value]) -> Iterator[Value]:
        """Yield what `open_it` gave for `key`, to one thread at a time. A failure drops it."""
        if self._process != os.getpid():
            self._lock, self._process, self._held = threading.Lock(), os.getpid(), None
        with self._lock:
            held, self._held = self._held, None
            if held is None or held[0] != key:
                held = key, open_it()
            yield held[1]
            self._held = held
