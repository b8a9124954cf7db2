"""Checks whether a dataset has labels, and refuses one whose labels are broken or misplaced."""

import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from askance.errors import InputError
from askance.io.files import read_cells, visible_names
from askance.io.receipts import written_by
from askance.limits import MAX_FRAME_TEXT_BYTES


def has_labels(
    folder: Path,
    suffix: str,
    contents: str,
    holds_labels: Callable[[Path], bool],
    also_in: Path | None = None,
) -> bool:
    """Whether the label folder `folder` exists. One that is broken or misnamed is an error.

    Without labels a detector is compared with its own boxes, so a slip here would make any detector look
    perfect.

    Args:
        suffix: That of the label files.
        contents: What the folder must hold, for the message.
        holds_labels: Whether a folder of another name holds this format's label files.
        also_in: Where to look for such a folder, other than beside `folder`.
    """
    if not os.path.lexists(folder):
        for place in filter(None, (folder.parent, also_in)):
            for other in sorted([*place.glob("[!.]*/"), *place.glob("[!.]*.zip"), *place.glob("[!.]*.tar*")]):
                if ("label" in other.name.lower() or holds_labels(other)) and written_by(other) is None:
                    raise InputError(
                        f"{folder} is missing, but there is {other}. If that holds the labels, rename or "
                        "unpack it; if the data has none, move it away"
                    )
        return False
    if not folder.exists():
        raise InputError(f"the label folder {folder} is a link to {folder.readlink()}, which does not exist")
    if not (folder.is_dir() and visible_names(folder, [suffix])):
        raise InputError(f"{folder} must hold {contents}. For data without labels, remove it")
    return True


def holds_lines_of(value_count: int, folder: Path) -> bool:
    """Whether the text files in `folder` have so many values a line. Predictions have one more."""
    for path in folder.glob("[!.]*.txt"):
        with suppress(InputError, OSError):
            _, cells = next(read_cells(path, MAX_FRAME_TEXT_BYTES), (0, []))
            # Empty files, and lists such as classes.txt, say nothing.
            if len(cells) > 1:
                return len(cells) == value_count
    return False
