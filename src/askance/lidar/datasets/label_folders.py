"""Telling data that has no labels from data whose labels cannot be found."""

import os
import re
from difflib import SequenceMatcher
from pathlib import Path

from askance.errors import InputError
from askance.io.files import visible_names
from askance.io.receipts import written_by

_LABEL_WORDS = re.compile(r"lab(el|le)|annot|^gt$|ground.?truth")


def has_labels(folder: Path, suffix: str, contents: str, *, also_in: Path | None = None) -> bool:
    """Whether the label folder `folder` exists. One that is broken or seems to be misnamed is an error.

    Without labels a detector is compared with its own boxes, so a slip here would make any detector look
    perfect.

    Args:
        suffix: That of the label files.
        contents: What the folder must hold, for the message.
        also_in: Another folder in which the labels may have been put by mistake.
    """
    if not os.path.lexists(folder):
        for place in filter(None, (folder.parent, also_in)):
            _refuse_misnamed(place, folder)
        return False
    if not folder.exists():
        raise InputError(f"the label folder {folder} is a link to {folder.readlink()}, which does not exist")
    if not (folder.is_dir() and visible_names(folder, [suffix])):
        raise InputError(f"{folder} must hold {contents}. For data without labels, remove it")
    return True


def _refuse_misnamed(place: Path, expected: Path) -> None:
    with os.scandir(place) as entries:
        names = sorted(entry.name for entry in entries if entry.name[0] != "." and not entry.is_file())
    for name in names:
        path, spelling = place / name, name.lower()
        similar = SequenceMatcher(None, spelling, expected.name).ratio() >= 0.8
        if (similar or _LABEL_WORDS.search(spelling)) and written_by(path) is None:
            raise InputError(
                f"{expected} is missing, but there is {path}. If that holds the labels, rename it; "
                "if the data has none, move it away"
            )
