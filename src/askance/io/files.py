"""Reading users' text files and listing their folders."""

import os
import re
from collections.abc import Collection
from pathlib import Path

from askance.errors import InputError
from askance.limits import check_limit


def read_text(path: Path | str, max_bytes: int | None = None) -> str:
    """A UTF-8 file's text, without any byte-order mark."""
    with open(path, "rb", buffering=0) as file:  # noqa: PTH123 (a Path costs more than a small file does)
        if max_bytes is not None:
            check_limit(os.fstat(file.fileno()).st_size, max_bytes, "bytes", path)
        try:
            return file.readall().decode("utf-8-sig")
        except UnicodeDecodeError as error:
            raise InputError(f"{path} is not UTF-8 text (byte {error.start}); save it as UTF-8") from error


def natural_key(name: str) -> list[str | int]:
    """A sort key under which `frame2` comes before `frame10`."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d+)", name))]


def visible_names(folder: Path, suffixes: Collection[str] = ("",)) -> list[str]:
    """Names in `folder` that end in one of the lower-case `suffixes`, in natural order.

    Hidden files, such as `.DS_Store` and `._000001.bin`, are left out.
    """
    endings = tuple(suffixes)
    names = (entry.name for entry in os.scandir(folder))
    return sorted(
        (name for name in names if name[0] != "." and name.lower().endswith(endings)), key=natural_key
    )


def path_within(root: Path, relative: str, source: object) -> Path:
    """`root / relative`, for a path that a data file (`source`) names. Leaving the root is refused."""
    normal = Path(os.path.normpath(relative))
    if normal.anchor or normal.parts[:1] == ("..",):
        raise InputError(f"{source}: the path {relative!r} leaves {root}")
    return root / normal
