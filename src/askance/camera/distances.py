"""How far two sets of detections of one scene are apart. Boxes may be 3D, except for `recovery`."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

import numpy as np

from askance.arrays import Floats, Ints, Mask
from askance.camera.detections import Detections
from askance.geometry import iou_2d, iou_3d, nms_2d
from askance.geometry.boxes2d import pair_iou_2d
from askance.geometry.matching import best_pairs
from askance.geometry.validation import as_rows
from askance.kernels.jit import kernel
from askance.metrics.average_precision import average_precision, greedy_hits

MIN_OVERLAP = 0.5
#: For the distances that use weak boxes too, which are placed less well.
SAME_OBJECT_IOU = 0.3
# The constants of `recovery`. The prior keeps one faint box on an empty road from counting for much.
_LOSS_WEIGHT, _PRIOR_SCORE = 0.25, 0.5


@dataclass(frozen=True)
class WapConstants:
    """The constants of Algorithm 1, which the paper does not give. These did best on our design images."""

    a: float = 0.5
    gamma: float = 0.01
    #: The weights of paired, extra and missed boxes.
    alpha: tuple[float, float, float] = (1.0, 4.0, 1.0)


WAP_CONSTANTS = WapConstants()


def same_class_overlaps(first: Detections, second: Detections) -> Floats:
    """IoU, or 0 between boxes of different classes."""
    solid = 7 in (first.boxes.shape[1], second.boxes.shape[1])
    overlaps = (iou_3d if solid else iou_2d)(first.boxes, second.boxes)
    rows, columns = np.divmod(np.flatnonzero(overlaps > 0), max(len(second), 1))
    differ = first.labels[rows] != second.labels[columns]
    overlaps[rows[differ], columns[differ]] = 0
    return overlaps


def disputed_boxes(original: Detections, views: Sequence[Detections], min_score: float) -> Floats:
    """The boxes of the objects that every view finds and the frame does not, or that only the frame finds."""
    frame, first, *others = (found[found.scores >= min_score] for found in (original, *views))

    def also_in(found: Detections, other: Detections) -> Mask:
        return np.asarray((same_class_overlaps(found, other) > SAME_OBJECT_IOU).any(axis=1))

    gained = np.all([~also_in(first, frame), *(also_in(first, other) for other in others)], axis=0)
    kept = np.any([also_in(frame, view) for view in (first, *others)], axis=0)
    return np.concatenate([first.boxes[gained], frame.boxes[~kept]])


def wap(original: Detections, squeezed: Detections, constants: WapConstants = WAP_CONSTANTS) -> float:
    """The paper's weighted average precision distance (Algorithm 1), with boxes paired one to one."""
    overlaps = same_class_overlaps(original, squeezed)
    rows, columns = best_pairs(overlaps, MIN_OVERLAP)
    sides = original.areas, original.scores, squeezed.areas, squeezed.scores
    paired, extra, missed = _wap_terms(
        overlaps, rows, columns, *sides, float(constants.a), float(constants.gamma)
    )
    alpha = constants.alpha
    return (alpha[0] * paired + alpha[1] * extra + alpha[2] * missed) / sum(alpha)


@kernel
def _weighed(part: float, whole: float, a: float) -> float:
    """The paper's F(x) = x / (x + a), where x is `part` / `whole`. An empty side gives 0."""
    return part / (part + a * whole) if part > 0 else 0.0


@kernel
def _wap_terms(
    overlaps: Floats, rows: Ints, columns: Ints, true_areas: Floats, true_scores: Floats,
    areas: Floats, scores: Floats, a: float, gamma: float,
) -> tuple[float, float, float]:  # fmt: skip
    missed, extra = np.ones(len(true_areas), np.bool_), np.ones(len(areas), np.bool_)
    unshared, score_change = 0.0, 0.0
    for pair in range(len(rows)):
        row, column = rows[pair], columns[pair]
        missed[row] = extra[column] = False
        # The area that lies in just one of the two boxes follows from their IoU, in any dimension.
        iou = min(overlaps[row, column], 1.0)
        unshared += (true_areas[row] + areas[column]) * (1 - iou) / (1 + iou)
        score_change += abs(true_scores[row] - scores[column])
    # A box with no area overlaps nothing, not even itself, so it is left out.
    missed, extra = missed & (true_areas > 0), extra & (areas > 0)
    return (
        _weighed(unshared, true_areas.sum() + areas.sum(), a) + gamma * score_change,
        _weighed(areas[extra].sum(), areas.sum(), a) + gamma * scores[extra].sum(),
        _weighed(true_areas[missed].sum(), true_areas.sum(), a) + gamma * true_scores[missed].sum(),
    )


def map_distance(original: Detections, squeezed: Detections) -> float:
    """The paper's baseline: 1 − mAP on one frame, with the original as truth, over the classes of either."""
    hits = greedy_hits(same_class_overlaps(squeezed, original), squeezed.scores, MIN_OVERLAP)
    precisions = [
        average_precision(squeezed.scores[own], hits[own], int((original.labels == name).sum()))
        for name in np.union1d(original.labels, squeezed.labels)
        for own in [squeezed.labels == name]
    ]
    return 1 - float(np.mean(precisions)) if precisions else 0.0


def soft_distance(original: Detections, squeezed: Detections) -> float:
    """The share of one side's weight (score² × √area) that the other does not support, on the worse side."""
    first, second = (found[found.scores >= 0.1] for found in (original, squeezed))
    same = same_class_overlaps(first, second) > SAME_OBJECT_IOU
    return max(
        _unsupported_share(first, same * second.scores), _unsupported_share(second, same.T * first.scores)
    )


def _unsupported_share(found: Detections, support: Floats) -> float:
    weights = found.scores**2 * np.sqrt(found.areas)
    shortfall = np.maximum(1 - support.max(axis=1, initial=0) / found.scores, 0)
    return float(weights @ shortfall / weights.sum()) if weights.any() else 0.0


def recovery(original: Detections, views: Sequence[Detections]) -> float:
    """How much higher objects score in all the views than in the frame, as a share from 0 to 1.

    An attack holds down scores that each view restores. A detector's ordinary flicker differs from view to
    view, and views lose more than they find, so only what all views agree on counts, and a loss counts less.
    The result is the mean of the share in the worst class and the share over all classes.
    """
    sets = [original, *views]
    boxes, scores, labels = map(
        np.concatenate, zip(*((own.boxes, own.scores, own.labels) for own in sets), strict=True)
    )
    numbers: dict[str, int] = {}
    classes = np.array([numbers.setdefault(label, len(numbers)) for label in labels.tolist()], np.int64)
    objects = nms_2d(boxes, scores, SAME_OBJECT_IOU, classes)
    starts = np.array([0, *accumulate(map(len, sets))])
    return _recovered_share(as_rows(boxes, 4), scores, classes, len(numbers), starts, objects)


@kernel
def _recovered_share(
    boxes: Floats, scores: Floats, classes: Ints, class_count: int, starts: Ints, objects: Ints
) -> float:
    """The frame's boxes and then each view's begin at `starts`."""
    changed, present, support = np.zeros(class_count), np.zeros(class_count), np.empty(len(starts) - 1)
    for own in objects:
        support[:] = 0
        for image in range(len(support)):
            for other in range(starts[image], starts[image + 1]):
                if classes[other] == classes[own] and pair_iou_2d(boxes[own], boxes[other]) > SAME_OBJECT_IOU:
                    support[image] = max(support[image], scores[other])
        in_frame, least, most = support[0], support[1:].min(), support[1:].max()
        changed[classes[own]] += max(least - in_frame, 0) + _LOSS_WEIGHT * max(in_frame - most, 0)
        present[classes[own]] += max(least, in_frame)
    worst = (changed / (present + _PRIOR_SCORE)).max() if class_count else 0.0
    return float(worst + changed.sum() / (present.sum() + _PRIOR_SCORE)) / 2
