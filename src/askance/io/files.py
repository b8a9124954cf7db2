"""Reading users' text files and listing their folders."""

import os
import re
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from askance.errors import InputError
from askance.limits import MAX_LIST_BYTES, check_limit

_SEPARATORS = re.compile(r'[\s,;"]+')
# How Python holds the bytes of a file name that it cannot decode.
_NOT_UTF8 = re.compile("[\ud800-\udfff]")


def read_text(path: Path | str, max_bytes: int | None = None) -> str:
    """A UTF-8 file's text, without any byte-order mark."""
    with open(path, "rb", buffering=0) as file:  # noqa: PTH123 (a Path costs more than a small file does)
        if max_bytes is not None:
            check_limit(os.fstat(file.fileno()).st_size, max_bytes, "bytes", path)
        try:
            return file.readall().decode("utf-8-sig")
        except UnicodeDecodeError as error:
            raise InputError(f"{path} is not UTF-8 text (byte {error.start}); save it as UTF-8") from error


def read_lines(path: Path | str, max_bytes: int = MAX_LIST_BYTES) -> Iterator[tuple[int, str]]:
    """Each line's number and text, less quotes and separators at its ends. Blank and # lines are skipped."""
    for number, line in enumerate(read_text(path, max_bytes).splitlines(), 1):
        if (text := line.strip().strip(' \t,;"')) and text[0] != "#":
            yield number, text


def read_cells(path: Path | str, max_bytes: int = MAX_LIST_BYTES) -> Iterator[tuple[int, list[str]]]:
    """Each line's number and values, which spaces, commas or semicolons separate."""
    return ((number, _SEPARATORS.split(line)) for number, line in read_lines(path, max_bytes))


def require_utf8(names: Iterable[str], place: object) -> None:
    """Refuse file names in another encoding, which no JSON document, table or page could hold."""
    if name := next(filter(_NOT_UTF8.search, names), None):
        raise InputError(f"the name {name!r} in {place} is not UTF-8; rename it")


def as_cell(text: str) -> str:
    """`text` with its separators replaced, so that `read_cells` reads it back as one value."""
    return _SEPARATORS.sub("_", text.strip()) or "_"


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


def visible_stems(folder: Path, suffix: str) -> list[str]:
    """The `visible_names` that end in `suffix`, without it. Empty if there is no such folder."""
    return [name[: -len(suffix)] for name in visible_names(folder, [suffix])] if folder.is_dir() else []


def path_within(root: Path, relative: str, source: object) -> Path:
    """`root / relative`, for a path that a data file (`source`) names. Leaving the root is refused."""
    normal = Path(os.path.normpath(relative))
    if normal.anchor or normal.parts[:1] == ("..",) or "\0" in relative:
        raise InputError(f"{source}: the path {relative!r} leaves {root}")
    return root / normal
