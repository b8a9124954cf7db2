"""An image's labels as their file gives them, so that other readings of the numbers can be tried."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from askance.arrays import Floats, Mask, Names
from askance.camera.detections import Detections

#: What four numbers mean: two corners, the top left corner and the size, or the centre and the size.
Layout = Literal["xyxy", "xywh", "cxcywh"]


@dataclass(frozen=True, eq=False)
class Labels:
    #: (K, 4), in `layout`.
    numbers: Floats
    names: Names
    #: Which boxes are around a crowd, in which no object has its own label.
    is_crowd: Mask
    layout: Layout = "xyxy"
    #: Whether the numbers are fractions of the image's sides, and not pixels.
    normalised: bool = False
    #: The image's width and height according to the file.
    stated_size: tuple[float, float] | None = None
    #: The width and height of the image as it was read, and whether an EXIF tag turned it.
    image_size: tuple[int, int] = (1, 1)
    image_turned: bool = False

    @classmethod
    def checked(
        cls, numbers: ArrayLike, names: ArrayLike, source: object, is_crowd: ArrayLike = False
    ) -> "Labels":
        rows = np.array(numbers, np.float64).reshape(np.size(names), 4)
        labels = cls(rows, np.asarray(names, object), np.broadcast_to(np.array(is_crowd, bool), len(rows)))
        checked = Detections.checked(labels.boxes, np.ones(len(rows)), names, source)
        return replace(labels, names=checked.labels)

    @property
    def boxes(self) -> Floats:
        """(K, 4) as x1, y1, x2, y2 in pixels."""
        first, second = self.numbers[:, :2], self.numbers[:, 2:]
        start = first - second / 2 if self.layout == "cxcywh" else first
        corners = np.stack([start, second if self.layout == "xyxy" else start + second], axis=1)
        return np.sort(corners * (self.image_size if self.normalised else 1), axis=1).reshape(-1, 4)

    @property
    def objects(self) -> Detections:
        return Detections(self.boxes, np.ones(len(self.names)), self.names)[~self.is_crowd]

    @property
    def crowds(self) -> Detections:
        return Detections(self.boxes, np.ones(len(self.names)), self.names)[self.is_crowd]
