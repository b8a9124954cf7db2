"""Images in files."""

import os
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from askance.arrays import Array, Floats
from askance.camera.detections import Detections
from askance.camera.images import read_image
from askance.camera.sources.frames import Frame
from askance.io.files import natural_key, visible_names

# Unrelated stills from one dashboard camera correlate below 0.3, and frames 0.2 s apart above 0.65.
_RESEMBLANCE = 0.5


@dataclass(frozen=True)
class ImageFile:
    path: Path
    sequence: str
    #: Whether it follows the file before it. None leaves that to how alike they look.
    follows: bool | None = None
    time_s: float | None = None


def files_below(folder: Path, suffixes: Collection[str]) -> list[Path]:
    """In natural order, a folder's own files first. Hidden files and folders are left out."""
    found = []
    for parent, folders, _ in os.walk(folder):
        folders[:] = sorted(
            (name for name in folders if not name.startswith((".", "__MACOSX"))), key=natural_key
        )
        found += [Path(parent, name) for name in visible_names(Path(parent), suffixes) if name not in folders]
    return found


def read_files(
    root: Path, files: Sequence[ImageFile], labels: Callable[[ImageFile], Detections | None] | None
) -> Iterator[Frame]:
    sequence, before = None, None
    for file in files:
        image, follows = read_image(file.path), file.follows
        if follows is None:
            outline = _outline(image)
            follows = before is not None and float(outline @ before) > _RESEMBLANCE
            before = outline
        name, truth = file.path.relative_to(root).as_posix(), labels(file) if labels else None
        yield Frame(name, image, file.sequence, follows and file.sequence == sequence, file.time_s, truth)
        sequence = file.sequence


def _outline(image: Array) -> Floats:
    """A thumbnail's detail as a unit vector, without the broad light and dark that all roads share."""
    step = max(min(image.shape[:2]) // 180, 1)
    small = cv2.resize(image[::step, ::step, 1], (48, 27), interpolation=cv2.INTER_AREA).astype(np.float32)
    detail: Floats = (small - cv2.GaussianBlur(small, (0, 0), 2)).ravel()
    return detail / max(float(np.linalg.norm(detail)), 1e-6)
