"""Which files an output may replace."""

import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from askance.errors import InputError


def refuse_replacing(path: Path, kind: str, is_ours: Callable[[Path], bool]) -> None:
    """Call this before the work. Only an empty file may be replaced, or an earlier output of this `kind`."""
    home = next(folder for folder in path.absolute().parents if folder.exists())
    if not (home.is_dir() and os.access(home, os.W_OK)):
        raise InputError(f"{path} cannot be written, since {home} is no folder that you may write to")
    if not path.exists():
        return
    with suppress(InputError):
        if path.is_file() and (path.stat().st_size == 0 or is_ours(path)):
            return
    raise InputError(f"{path} exists and is not {kind} that Askance wrote; name another file")
