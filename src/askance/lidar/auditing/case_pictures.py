"""Cuts the surroundings of one object or phantom out of a frame, as a model was shown it."""

from dataclasses import dataclass, replace

import numpy as np

from askance.arrays import Array, Floats
from askance.geometry import iou_bev
from askance.geometry.containment import owned_points
from askance.lidar.auditing.outcomes import ModelOutcomes
from askance.lidar.auditing.results import CLEAN
from askance.lidar.boxes import Detections
from askance.lidar.harm.hazards import Outcome
from askance.lidar.matching import COVERING_IOU
from askance.lidar.perturbations.scaling import scale_scene
from askance.lidar.scene import Scene

_MAX_POINTS = 3000


@dataclass(frozen=True, eq=False)
class CasePicture:
    """The surroundings of one object or phantom, with one model's boxes of every class."""

    model: str
    attacked: bool
    #: (P, 3)
    points: Floats
    origin: Floats
    label_boxes: Floats
    predicted_boxes: Floats
    #: The object's own label, or the phantom.
    box: Floats
    #: The score of the box that lies on it. NaN if none does.
    score: float
    #: The rest describe an object. `error_m` is how much too far its box lies; NaN if it has none.
    outcome: Outcome | None = None
    iou: float = 0.0
    error_m: float = np.nan
    #: How many points lie in `box`.
    points_inside: int = 0

    @property
    def covered(self) -> bool:
        return not np.isnan(self.score)


@dataclass(frozen=True, eq=False)
class AttackedFrame:
    """One frame as one model was shown it under one attack."""

    model: str
    attack: str
    points: Floats
    origin: Floats
    outcomes: Array
    found: Detections

    @classmethod
    def of(cls, model: ModelOutcomes, attack: str, scene: Scene, frame: int) -> "AttackedFrame | None":
        """None if the attacked points cannot be made again."""
        stored = model.attacks[attack]
        outcomes = stored.outcomes()[model.labels.rows(scene.frame_id)].copy()
        points: Floats | None
        if stored.only_scaled:
            points = scale_scene(scene, outcomes["scales"], model.rules.scaling).points
        else:
            points = model.attacked_points(attack, scene)
        found = stored.frame_detections(frame)
        found = found[found.scores >= model.rules.min_score]
        return None if points is None else cls(model.name, attack, points, scene.origin, outcomes, found)

    def same_scene(self, other: "AttackedFrame") -> bool:
        same_labels = np.array_equal(self.outcomes["true_box"], other.outcomes["true_box"])
        return same_labels and np.array_equal(self.points, other.points)

    def _around(self, box: Floats, reach_m: float, score: float) -> CasePicture:
        def near(rows: Floats, slack_m: float) -> Floats:
            return rows.compress(np.abs(rows[:, :2] - box[:2]).max(axis=1) < reach_m + slack_m, axis=0)

        points = near(self.points, 0)[:, :3]
        return CasePicture(
            model=self.model,
            attacked=self.attack != CLEAN,
            points=points[:: len(points) // _MAX_POINTS + 1].copy(),
            origin=self.origin,
            label_boxes=near(self.outcomes["true_box"], reach_m),
            predicted_boxes=near(self.found.boxes, reach_m),
            box=box,
            score=score,
            points_inside=len(owned_points(points, box[None])[1]),
        )

    def of_object(self, index: int, reach_m: float) -> CasePicture:
        own = self.outcomes[index]
        picture = self._around(own["true_box"], reach_m, float(own["cover_score"]))
        return replace(
            picture, outcome=Outcome(own["outcome"]), iou=float(own["iou"]), error_m=float(own["error_m"])
        )

    def of_phantom(self, box: Floats, reach_m: float) -> CasePicture:
        scores = self.found.scores[iou_bev(box[None], self.found.boxes)[0] >= COVERING_IOU]
        return self._around(box, reach_m, float(max(scores, default=np.nan)))
