"""Whether a detector found an object (ScAR's Eq. 2), and with which box."""

from dataclasses import dataclass

import numpy as np

from askance.arrays import Floats, Mask
from askance.geometry import iou_3d, iou_bev
from askance.lidar.boxes import Detections, Objects
from askance.lidar.classes import iou_threshold

MIN_SCORE = 0.1
#: A lost object is mis-sized, not vanished, if a box of its class overlaps it this much from above.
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


def match(objects: Objects, found: Detections, min_score: float = MIN_SCORE) -> Matches:
    count = len(objects)
    thresholds = np.array([iou_threshold(label) for label in objects.labels.tolist()])
    if count == 0 or len(found) == 0:
        return Matches(np.zeros(count), thresholds, np.full((count, 7), np.nan), np.full(count, np.nan))
    eligible = (objects.labels[:, None] == found.labels) & (found.scores >= min_score)
    covering = eligible & (iou_bev(objects.boxes, found.boxes) >= COVERING_IOU)
    ious = np.where(covering, iou_3d(objects.boxes, found.boxes), -1)
    best, covered = ious.argmax(axis=1), covering.any(axis=1)
    return Matches(
        ious.max(axis=1).clip(min=0),
        thresholds,
        np.where(covered[:, None], found.boxes[best], np.nan),
        np.where(covered, found.scores[best], np.nan),
    )
