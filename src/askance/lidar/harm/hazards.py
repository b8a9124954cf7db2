"""Whether a detector's boxes put each object in danger.

The measure is the support distance of Deng et al., "Revisiting 3D Object Detection From an Egocentric
Perspective": a box's least distance to the x axis and to the y axis through the sensor, seen from above.
"""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from askance.arrays import Floats, Ints, Mask
from askance.geometry.boxes3d import best_matches
from askance.lidar.boxes import Detections, Objects
from askance.lidar.matching import COVERING_IOU, Matches
from askance.models.class_names import canonical_class

# Their labels have a yaw, but they have no front.
_WITHOUT_HEADING = {"barrier", "bollard", "construction barrel", "construction cone", "sign", "traffic cone"}


class Outcome(IntEnum):
    """What became of an object. It takes the highest that applies, and the last two are hazards."""

    FOUND = 0
    MIS_SIZED = 1
    REVERSED = 2
    WRONG_CLASS = 3
    TOO_FAR = 4
    VANISHED = 5


def support_distances_m(boxes: Floats, origin: Floats) -> Floats:
    """(N, 2): each footprint's least |x| and least |y| from `origin`; 0 where it straddles that axis."""
    turn = np.abs(np.column_stack([np.cos(boxes[:, 6]), np.sin(boxes[:, 6])]))
    half_extents = (boxes[:, 3:4] * turn + boxes[:, 4:5] * turn[:, ::-1]) / 2
    return np.asarray((np.abs(boxes[:, :2] - origin[:2]) - half_extents).clip(min=0))


def support_errors_m(truth: Floats, boxes: Floats, origin: Floats) -> Floats:
    """(N, 2): how much further away than the truth each box lies, along x and along y."""
    return support_distances_m(boxes, origin) - support_distances_m(truth, origin)


@dataclass(frozen=True, eq=False)
class Cover:
    """For each object, the box of any class that overlaps it most from above. NaN where none covers it."""

    boxes: Floats
    scores: Floats
    #: The larger of the box's two support errors.
    errors_m: Floats

    @classmethod
    def of(cls, objects: Objects, found: Detections, origin: Floats, min_score: float) -> "Cover":
        found = found[found.scores >= min_score]
        one_class = np.zeros(len(objects)), np.zeros(len(found))
        best, _ = best_matches(
            objects.boxes, one_class[0], found.boxes, one_class[1], COVERING_IOU, in_3d=False
        )
        # An object without a box has the index -1, which takes the appended NaN.
        boxes = np.vstack([found.boxes, np.full(7, np.nan)])[best]
        errors_m = support_errors_m(objects.boxes, boxes, origin).max(axis=1)
        return cls(boxes, np.append(found.scores, np.nan)[best], errors_m)


def reversed_headings(objects: Objects, matches: Matches) -> Mask:
    """Whether each object's box of its own class points more than 90° away from where the object does."""
    has_front = [canonical_class(label) not in _WITHOUT_HEADING for label in objects.labels.tolist()]
    return np.asarray((np.cos(matches.boxes[:, 6] - objects.boxes[:, 6]) < 0) & np.array(has_front, bool))


def outcomes_of(matches: Matches, cover: Cover, is_reversed: Mask, tolerance_m: float) -> Ints:
    """Each object's `Outcome`."""
    applies = {
        Outcome.MIS_SIZED: ~matches.found,
        Outcome.REVERSED: is_reversed,
        Outcome.WRONG_CLASS: np.isnan(matches.scores),
        Outcome.TOO_FAR: cover.errors_m > tolerance_m,
        Outcome.VANISHED: np.isnan(cover.scores),
    }
    return np.asarray(np.max([int(outcome) * mask for outcome, mask in applies.items()], axis=0))
