"""What a model-aware search wants of each object. Its *slack* falls below 0 once that has happened."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from askance.arrays import Floats, Ints, Mask
from askance.geometry.boxes3d import paired_iou_3d
from askance.lidar.attacks.base import Rules
from askance.lidar.boxes import Detections
from askance.lidar.harm.hazards import Cover, support_errors_m
from askance.lidar.scene import Scene

# The search's prior is in units of IoU. A car's box loses this much by slipping a metre along.
_IOU_PER_M = 0.4


class Goal(Protocol):
    def targets(self, scene: Scene) -> Mask:
        """The objects worth attacking."""

    def observed(self, scene: Scene, found: Detections) -> tuple[Floats, Floats]:
        """Each object's slack, and the predicted box that sets it."""

    def expected(self, scene: Scene, rows: Ints, truth: Floats, boxes: Floats) -> Floats:
        """The slack of the objects `rows`, if their labels were `truth` and the predictions `boxes`."""


@dataclass(frozen=True)
class Loss:
    """ScAR's goal: no box reaches the object's IoU threshold."""

    rules: Rules

    def targets(self, scene: Scene) -> Mask:
        return self.rules.targets(scene.objects)

    def observed(self, scene: Scene, found: Detections) -> tuple[Floats, Floats]:
        matches = self.rules.match(scene.objects, found)
        return matches.ious - matches.thresholds, matches.boxes

    def expected(self, scene: Scene, rows: Ints, truth: Floats, boxes: Floats) -> Floats:
        thresholds = np.array(list(map(self.rules.criteria.iou_of, scene.objects.labels.tolist())))
        return np.asarray(paired_iou_3d(truth, boxes) - thresholds[rows])


@dataclass(frozen=True)
class Hazard:
    """An object in the zone is reported too far away, or vanishes."""

    rules: Rules

    def _slack(self, errors_m: Floats) -> Floats:
        return np.nan_to_num(_IOU_PER_M * (self.rules.criteria.tolerance_m - errors_m), nan=-1.0)

    def targets(self, scene: Scene) -> Mask:
        in_zone = self.rules.criteria.in_zone(scene.objects.boxes, scene.origin, scene.heading)
        return np.asarray(self.rules.targets(scene.objects) & in_zone)

    def observed(self, scene: Scene, found: Detections) -> tuple[Floats, Floats]:
        cover = Cover.of(scene.objects, found, scene.origin, self.rules.min_score)
        return self._slack(cover.errors_m), cover.boxes

    def expected(self, scene: Scene, rows: Ints, truth: Floats, boxes: Floats) -> Floats:
        return self._slack(support_errors_m(truth, boxes, scene.origin).max(axis=1))
