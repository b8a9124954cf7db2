"""Which files an output may replace."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from askance.errors import InputError


def refuse_replacing(path: Path, kind: str, is_ours: Callable[[Path], bool]) -> None:
    """Only an empty file may be replaced, or an earlier output of the same `kind`, such as "a monitor"."""
    if not path.exists():
        return
    with suppress(InputError):
        if path.is_file() and (path.stat().st_size == 0 or is_ours(path)):
            return
    raise InputError(f"{path} exists and is not {kind} that Askance wrote; name another file")
