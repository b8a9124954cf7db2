"""The files that a detector's strings may name. They count as read, since native code opens files unseen."""

import itertools
import os
import re
from collections.abc import Iterator
from pathlib import Path

from askance.execution.surroundings import MOST_FILES, file_state
from askance.io.output import RECEIPT


def _existing(texts: set[str], folders: set[Path]) -> Iterator[Path]:
    for text in texts:
        paths = {folder / os.path.expanduser(text) for folder in folders}  # noqa: PTH111 (pathlib's raises)
        yield from filter(file_state, paths)


def _may_hold_a_model(path: Path, homes: set[Path]) -> bool:
    """Folders above the code, and outputs of ours, are full of what does not concern a detector."""
    above = any(home.is_relative_to(path) for home in homes)
    return path.is_dir() and not above and not file_state(path / RECEIPT)


def _listed(folder: Path) -> list[Path]:
    return list(itertools.islice(folder.glob("*"), MOST_FILES + 1))


def named_files(strings: set[str], homes: set[Path]) -> set[Path]:
    """Those that `strings` lead to from `homes`: by a path, by its parts, by a folder, or by a suffix."""
    texts = strings - {".."}
    endings = tuple(text for text in texts if re.fullmatch(r"[\w-]*\.[a-z]\w+", text))
    named = {path for home in homes for path in _listed(home) if path.name.endswith(endings)}
    folders, searched = homes, set(homes)
    while folders:
        found = {Path(os.path.normpath(path)) for path in _existing(texts, folders)}
        folders = {path for path in found - searched if _may_hold_a_model(path, homes)}
        searched |= folders
        named |= found.union(*map(_listed, folders))
    return {path for path in named if path.suffix not in (".py", ".log") and path.is_file()}
