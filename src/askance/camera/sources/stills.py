"""Images in files."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from askance.arrays import Array, Floats
from askance.camera.detections import Detections
from askance.camera.images import read_image, size_of
from askance.camera.sources.frames import Frame
from askance.errors import InputError

# Unrelated stills from one dashboard camera correlate below 0.3, and frames 0.2 s apart above 0.65.
_RESEMBLANCE = 0.5
# A box may start a little past the edge, as when its object has just left the picture.
_LABEL_REACH = 1.1


@dataclass(frozen=True)
class ImageFile:
    path: Path
    sequence: str
    #: Whether it follows the file before it. None leaves that to how alike they look.
    follows: bool | None = None
    time_s: float | None = None


#: An image's true boxes, or None if it has not been labelled.
Labeller = Callable[[ImageFile], Detections | None]


def read_files(root: Path, files: Sequence[ImageFile], labels: Labeller | None) -> Iterator[Frame]:
    sequence, before = None, None
    for file in files:
        image, follows = read_image(file.path), file.follows
        if follows is None:
            outline = _outline(image)
            follows = before is not None and float(outline @ before) > _RESEMBLANCE
            before = outline
        name, truth = file.path.relative_to(root).as_posix(), labels(file) if labels else None
        if truth and (truth.boxes[:, :2] > np.multiply(size_of(image), _LABEL_REACH)).any():
            raise InputError(
                f"a label lies far outside {file.path}; were the images resized after labelling?"
            )
        yield Frame(name, image, file.sequence, follows and file.sequence == sequence, file.time_s, truth)
        sequence = file.sequence


def _outline(image: Array) -> Floats:
    """A thumbnail's detail as a unit vector, without the broad light and dark that all roads share."""
    step = max(min(image.shape[:2]) // 180, 1)
    small = cv2.resize(image[::step, ::step, 1], (48, 27), interpolation=cv2.INTER_AREA).astype(np.float32)
    detail: Floats = (small - cv2.GaussianBlur(small, (0, 0), 2)).ravel()
    return detail / max(float(np.linalg.norm(detail)), 1e-6)
