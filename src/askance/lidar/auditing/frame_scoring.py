"""From a detector's boxes on one frame to each object's outcome, and the frame's phantoms."""

from dataclasses import dataclass

import numpy as np

from askance.arrays import Floats, Ints, Mask
from askance.lidar.attacks import Rules
from askance.lidar.auditing.outcomes import OUTCOME, FrameOutcomes, Standing
from askance.lidar.boxes import Detections
from askance.lidar.harm.hazards import Cover, Outcome, outcomes_of, reversed_headings
from askance.lidar.harm.phantoms import on_nothing
from askance.lidar.perturbations.scaling.boxes import size_ratios
from askance.lidar.scene import Scene


def beyond_range(boxes: Floats, bounds_m: tuple[float, ...] | None) -> Mask:
    """Whether each box's centre is outside a model's range, seen from above. None is, if it states none."""
    if bounds_m is None:
        return np.zeros(len(boxes), bool)
    return np.asarray(((boxes[:, :2] < bounds_m[:2]) | (boxes[:, :2] > bounds_m[3:5])).any(axis=1))


def standings(clean: Scene, object_points: Ints, bounds_m: tuple[float, ...] | None, rules: Rules) -> Ints:
    """Each object's `Standing`. The clean scene settles it, so no attack can take an object out of count."""
    boxes = clean.objects.boxes
    standing = np.where(object_points > 0, Standing.JUDGED, Standing.WITHOUT_POINTS)
    standing[beyond_range(boxes, bounds_m)] = Standing.BEYOND_RANGE
    standing[~rules.criteria.in_zone(boxes, clean.origin, clean.heading)] = Standing.OUTSIDE_ZONE
    return standing


@dataclass(frozen=True, eq=False)
class FrameScorer:
    """Scores one frame under any attack. It reads no points."""

    clean: Scene
    standings: Ints
    rules: Rules
    #: On data without labels, the detector's clean boxes: even an unsure one may be a real object.
    possible_objects: Detections | None = None

    def _phantoms(self, attacked: Scene, found: Detections) -> Mask:
        rules, real = self.rules, attacked.objects.boxes
        if (possible := self.possible_objects) is not None:
            real = np.concatenate([real, possible.boxes[possible.scores >= rules.min_score]])
        in_zone = rules.criteria.in_zone(found.boxes, attacked.origin, attacked.heading)
        phantom = (found.scores >= rules.min_score) & in_zone
        phantom[phantom] = on_nothing(found.boxes[phantom], real, attacked)
        return np.asarray(phantom)

    def score_clean(self, found: Detections) -> FrameOutcomes:
        return self.score(self.clean, np.ones((len(self.clean.objects), 3)), found)

    def score(
        self, attacked: Scene, scales: Floats | None, found: Detections, margins: Floats | None = None
    ) -> FrameOutcomes:
        """Match what was `found` to the `attacked` labels. `scales` is None unless the attack only scaled."""
        rules, before, objects = self.rules, self.clean.objects.boxes, attacked.objects
        matches = rules.match(objects, found)
        cover = Cover.of(objects, found, attacked.origin, rules.min_score)
        outcomes = np.empty(len(objects), OUTCOME)
        outcomes["true_box"] = objects.boxes
        outcomes["scales"] = size_ratios(before, objects.boxes) if scales is None else scales
        outcomes["margins"] = np.nan if margins is None else margins
        outcomes["box"], outcomes["score"] = matches.boxes, matches.scores
        outcomes["iou"], outcomes["found"] = matches.ious, matches.found
        outcomes["range_m"] = np.hypot(*(before[:, :2] - self.clean.origin[:2]).T)
        outcomes["cover_score"] = cover.scores
        outcomes["error_m"], outcomes["standing"] = cover.errors_m, self.standings
        outcomes["reversed"] = reversed_headings(objects, matches)
        outcomes["outcome"] = outcomes_of(matches, cover, outcomes["reversed"], rules.criteria.tolerance_m)
        outcomes["hazard"] = (outcomes["outcome"] >= Outcome.TOO_FAR) & (self.standings == Standing.JUDGED)
        phantoms = self._phantoms(attacked, found)
        return FrameOutcomes(outcomes, found, phantoms, scales is not None, attacked.displacement)
