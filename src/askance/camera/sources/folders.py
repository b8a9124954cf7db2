"""Finding files in folders."""

import os
from collections.abc import Collection
from pathlib import Path

from askance.errors import InputError
from askance.io.files import natural_key, visible_names
from askance.io.output import RECEIPT


def files_below(folder: Path, suffixes: Collection[str]) -> list[Path]:
    """In natural order, a folder's own files first. Links are followed, and each folder is read once.

    Hidden entries are left out, and so are Askance's outputs below `folder`, which may be attacked images.
    """
    found, visited, waiting = [], set(), [folder]
    while waiting:
        parent = waiting.pop()
        if (real := parent.resolve()) in visited or (parent != folder and (parent / RECEIPT).exists()):
            continue
        visited.add(real)
        with os.scandir(parent) as entries:
            folders = {entry.name for entry in entries if entry.is_dir()}
        found += [parent / name for name in visible_names(parent, suffixes) if name not in folders]
        shown = (name for name in folders if not name.startswith((".", "__MACOSX")))
        waiting += [parent / name for name in sorted(shown, key=natural_key, reverse=True)]
    return found


def split_folder(folder: Path, split: str | None) -> Path:
    """The split asked for, else the validation one, else all of `folder`."""
    if split is None:
        return folder / "val" if (folder / "val").is_dir() else folder
    present = sorted(path.name for path in folder.iterdir() if path.is_dir())
    if split not in present:
        raise InputError(
            f"{folder} has no split {split!r}; it holds {', '.join(present[:10]) or 'no folder'}"
        )
    return folder / split
