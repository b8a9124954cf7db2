"""Zooms each detected object in place, and collects the detector's box for it at each zoom."""

from dataclasses import dataclass

import numpy as np

from askance.arrays import Floats, Ints, Mask
from askance.geometry.boxes3d import best_matches
from askance.geometry.containment import box_members
from askance.lidar.boxes import Detections, Objects
from askance.lidar.matching import COVERING_IOU
from askance.lidar.perturbations.scaling.boxes import scaled_boxes
from askance.lidar.perturbations.scaling.stretch import stretch
from askance.lidar.scene import Scene

#: The logarithms of the zooms that an object can be shown at, 0.76 to 1.31. A *step* indexes them.
LOG_ZOOMS = 0.09 * np.arange(-3, 4)
UNZOOMED = 3
# The zoomed region is the initial box, widened. It is widened more where the object may be larger than it.
_WIDENING_TO_ENLARGE, _WIDENING_TO_SHRINK = 1.1, 1.3
# A box's fit is measured on the points in this region, in units of its sides. It leaves out the ground.
_NEARBY_SIDES, _NEARBY_LIFT = (1.24, 1.36, 1.12), 0.24
# The fit of an object with this many points gets half weight.
_HALF_WEIGHT_POINTS = 15


def zoomed_cloud(cloud: Floats, initial: Detections, steps: Ints) -> Floats:
    """The cloud with each initial box's points scaled by its own zoom, standing on the same ground."""
    zooms = np.exp(LOG_ZOOMS[steps])[:, None] * np.ones(3)
    regions = scaled_boxes(
        initial.boxes, np.where(zooms > 1, _WIDENING_TO_ENLARGE, _WIDENING_TO_SHRINK), grounded=True
    )
    return stretch(Scene("", cloud, Objects(regions, initial.labels)), zooms).points


def _misfits(cloud: Floats, boxes: Floats) -> Floats:
    """(N, 2): how far the highest point is from the roof, in heights, and the share of points outside."""
    nearby = scaled_boxes(boxes, np.array(_NEARBY_SIDES), grounded=False)
    nearby[:, 2] += _NEARBY_LIFT * boxes[:, 5]
    rows, holders, _ = box_members(cloud, nearby)
    own = boxes[holders]
    dx, dy, dz = (cloud[rows, :3] - own[:, :3]).T
    cos, sin = np.cos(own[:, 6]), np.sin(own[:, 6])
    local = np.column_stack([dx * cos + dy * sin, dy * cos - dx * sin, dz]) / own[:, 3:6]
    counts, highest = np.bincount(holders, minlength=len(boxes)), np.full(len(boxes), -0.5)
    np.maximum.at(highest, holders, local[:, 2])
    outside = np.bincount(holders, np.abs(local).max(axis=1) > 0.5, len(boxes))
    return np.asarray(
        np.column_stack([np.abs(highest - 0.5) * counts, outside]) / (counts + _HALF_WEIGHT_POINTS)[:, None]
    )


@dataclass(frozen=True, eq=False)
class ZoomResults:
    """Arrays of (objects, steps, ...), of which `seen` says which entries hold an answer."""

    seen: Mask
    #: At the objects' real size, with yaw within a quarter turn of the initial box's.
    boxes: Floats
    scores: Floats
    misfits: Floats
    #: Objects of one class in one frame share a number.
    groups: Ints

    @classmethod
    def of(cls, cloud: Floats, initial: Detections) -> "ZoomResults":
        shape = len(initial), len(LOG_ZOOMS)
        groups = np.unique(initial.labels, return_inverse=True)[1]
        results = cls(
            np.zeros(shape, bool), np.zeros((*shape, 7)), np.zeros(shape), np.zeros((*shape, 2)), groups
        )
        results._store(
            cloud, np.arange(len(initial)), np.full(len(initial), UNZOOMED), initial.boxes, initial.scores
        )
        return results

    def _store(self, cloud: Floats, rows: Ints, steps: Ints, boxes: Floats, scores: Floats) -> None:
        self.seen[rows, steps], self.boxes[rows, steps], self.scores[rows, steps] = True, boxes, scores
        self.misfits[rows, steps] = _misfits(cloud, boxes)

    def add(self, cloud: Floats, initial: Detections, steps: Ints, found: Detections) -> None:
        """Record what was `found` in `zoomed_cloud(cloud, initial, steps)`."""
        if len(found) == 0:
            return
        best, _ = best_matches(
            initial.boxes, initial.labels, found.boxes, found.labels, COVERING_IOU, in_3d=False
        )
        rows = np.flatnonzero(best >= 0)
        answers, first = found[best[rows]], initial.boxes[rows]
        zooms, feet = np.exp(LOG_ZOOMS[steps[rows], None]), first[:, :3] - first[:, 5:6] * [0, 0, 0.5]
        turns = (answers.boxes[:, 6] - first[:, 6] + np.pi / 2) % np.pi - np.pi / 2
        centres = feet + (answers.boxes[:, :3] - feet) / zooms
        boxes = np.column_stack([centres, answers.boxes[:, 3:6] / zooms, first[:, 6] + turns])
        self._store(cloud, rows, steps[rows], boxes, answers.scores)
