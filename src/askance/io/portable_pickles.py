"""Writes a pickled list item by item, in a form that Python 3.7 with NumPy 1 can load."""

import pickle
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

# This protocol names modules in plain lines and has no framing, so pickles can be spliced.
_PROTOCOL = 3
_OPENING = pickle.PROTO + bytes([_PROTOCOL])


@contextmanager
def pickled_list(path: Path) -> Iterator[Callable[[object], None]]:
    """Yield a function that appends to the list in `path`, without keeping the items in memory."""
    with path.open("wb") as file:

        def append(item: object) -> None:
            body = pickle.dumps(item, _PROTOCOL).removeprefix(_OPENING).removesuffix(pickle.STOP)
            # NumPy 2 still loads the old name of this module; NumPy 1 does not know the new one.
            body = body.replace(b"cnumpy._core.multiarray\n", b"cnumpy.core.multiarray\n")
            file.write(body + pickle.APPEND)

        file.write(_OPENING + pickle.EMPTY_LIST)
        yield append
        file.write(pickle.STOP)
