"""BDD100K's images and tracking sequences."""

import re
from pathlib import Path

from askance.camera.images import IMAGE_SUFFIXES
from askance.camera.sources.folders import files_below, split_folder
from askance.camera.sources.stills import ImageFile

_TRACKING_FPS = 5
# A tracking frame is VIDEO/VIDEO-NUMBER.jpg, counted from 1.
_TRACKING_NAME = re.compile(r"(.+)/\1-(\d{1,9})")
_VIDEO_NAME = re.compile(r"[0-9a-f]{8}-[0-9a-f]{8}")


def find_images(root: Path, split: str | None) -> list[ImageFile] | None:
    """The stills of a BDD100K root or, if it has none, its tracking sequences. None if `root` is not one."""
    for name in ("images/100k", "images/10k", "100k", "10k"):
        if (root / name).is_dir():
            # The names are hexadecimal, so natural order would shuffle them.
            paths = sorted(files_below(split_folder(root / name, split), IMAGE_SUFFIXES))
            return [ImageFile(path, name, follows=False) for path in paths]
    tracking = root / "images/track" if (root / "images/track").is_dir() else root / "images"
    if not tracking.is_dir():
        return None
    # A bare `images` folder may be anyone's frames, at another rate.
    plainly_bdd, files = tracking.name == "track" or (root / "labels").is_dir(), []
    for path in files_below(split_folder(tracking, split), IMAGE_SUFFIXES):
        match = _TRACKING_NAME.fullmatch(f"{path.parent.name}/{path.stem}")
        if match is None or not (plainly_bdd or _VIDEO_NAME.fullmatch(match[1])):
            return None
        files.append(ImageFile(path, match[1], True, (int(match[2]) - 1) / _TRACKING_FPS))
    return files or None
