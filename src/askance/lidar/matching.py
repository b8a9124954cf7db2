"""Whether a detector found an object (ScAR's Eq. 2), and with which box."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from askance.arrays import Floats, Mask
from askance.geometry.boxes3d import best_matches
from askance.lidar.boxes import Detections, Objects
from askance.lidar.classes import iou_threshold

MIN_SCORE = 0.1
#: A lost object is mis-sized, not vanished, if a box of its class has this bird's-eye IoU with it.
COVERING_IOU = 0.1


@dataclass(frozen=True, eq=False)
class Matches:
    """Each object's best prediction of its own class."""

    ious: Floats
    thresholds: Floats
    #: (N, 7) and (N,); NaN for objects that nothing covers.
    boxes: Floats
    scores: Floats

    @property
    def found(self) -> Mask:
        return self.ious >= self.thresholds


def match(
    objects: Objects,
    found: Detections,
    min_score: float = MIN_SCORE,
    iou_of: Callable[[str], float] = iou_threshold,
) -> Matches:
    """Pair each object with the detection of its class that overlaps it most."""
    count = len(objects)
    thresholds = np.array([iou_of(label) for label in objects.labels.tolist()])
    found = found[found.scores >= min_score]
    if count == 0 or len(found) == 0:
        return Matches(np.zeros(count), thresholds, np.full((count, 7), np.nan), np.full(count, np.nan))
    best, ious = best_matches(
        objects.boxes, objects.labels, found.boxes, found.labels, COVERING_IOU, in_3d=True
    )
    covered = best >= 0
    return Matches(
        ious.clip(min=0),
        thresholds,
        np.where(covered[:, None], found.boxes[best], np.nan),
        np.where(covered, found.scores[best], np.nan),
    )
