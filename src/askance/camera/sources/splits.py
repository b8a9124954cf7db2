"""Choosing among a dataset's train, val and test folders."""

from pathlib import Path

from askance.errors import InputError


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
