"""The Waymo Open Dataset's AP and heading-weighted APH, at difficulty levels 1 and 2.

The official tool pairs boxes anew, by greatest total IoU, at each of 101 score cutoffs. Here each group of
boxes that compete for each other is followed down the cutoffs once, and only its changes are recorded.
"""

import math
from dataclasses import dataclass

import numpy as np

from askance.arrays import Floats, Ints, Mask
from askance.geometry.boxes3d import ious_from_footprint, shared_footprint
from askance.kernels.jit import kernel

MIN_IOU = {"Vehicle": 0.7, "Pedestrian": 0.5, "Sign": 0.5, "Cyclist": 0.5}
LEVELS = ("L1", "L2")
MEASURES = ("ap", "aph")

_CUTOFFS = (np.arange(101) * 0.01).astype(np.float32)
# Between recalls further apart than this, precision is held level instead of interpolated.
_RECALL_STEP = 0.05
_FEW_POINTS = 5


def difficulty_levels(stated: Ints, point_counts: Ints) -> Ints:
    """1 or 2 for each label, from its points where no level is `stated`; 0 for one without points."""
    levels = np.where(stated > 0, stated, np.where(point_counts <= _FEW_POINTS, 2, 1))
    return np.where(point_counts > 0, levels, 0).astype(np.int8)


@dataclass(frozen=True, eq=False)
class Labels:
    """One class's labels with points, in ascending order of frame."""

    frames: Ints
    boxes: Floats
    #: Whether each is of level 1.
    easy: Mask


@dataclass(frozen=True, eq=False)
class Predictions:
    """One class's predictions, with scores in 0..1."""

    frames: Ints
    boxes: Floats
    scores: Floats


@kernel
def _candidates(labels: Floats, starts: Ints, found: Floats, frames: Ints, min_iou: float) -> Floats:
    """Rows of (label, prediction, IoU) for the pairs that may match."""
    pairs = [(0.0, 0.0, 0.0)]
    for row, frame in enumerate(frames):
        box = found[row]
        for label in range(starts[frame], starts[frame + 1]):
            # At an IoU of 0.5 or more, each box contains the other's centre.
            if abs(labels[label, 0] - box[0]) + abs(labels[label, 1] - box[1]) <= box[3] + box[4]:
                iou = ious_from_footprint(labels[label], box, shared_footprint(labels[label], box))[1]
                if iou >= min_iou:
                    pairs.append((float(label), float(row), iou))
    return np.array(pairs)[1:]


@kernel
def _uncontested_changes(labels: Ints, ious: Floats, gains: Floats) -> Floats:
    """What each pair adds to the sum of matched `gains`, where a label simply takes its best prediction.

    Pairs come by label and then by descending score.
    """
    changes, best = np.zeros_like(gains), 0
    for pair in range(len(labels)):
        if pair == 0 or labels[pair] != labels[best]:
            changes[pair], best = gains[pair], pair
        elif ious[pair] > ious[best]:
            changes[pair], best = gains[pair] - gains[best], pair
    return changes


def _contested_changes(labels: Ints, found: Ints, steps: Ints, ious: Floats, gains: Floats) -> Floats:
    """Like `_uncontested_changes`, for a frame in which some prediction overlaps several labels."""
    from scipy.optimize import linear_sum_assignment

    rows, columns = (np.unique(side, return_inverse=True)[1] for side in (labels, found))
    pairs = np.full((rows.max() + 1, columns.max() + 1), -1)
    changes, before = np.zeros_like(gains), np.zeros(gains.shape[1])
    for step in np.unique(steps):
        entering = np.flatnonzero(steps == step)
        pairs[rows[entering], columns[entering]] = entering
        chosen = pairs[linear_sum_assignment(np.where(pairs < 0, 0, ious[pairs]), maximize=True)]
        total = gains[chosen[chosen >= 0]].sum(axis=0)
        changes[entering[0]], before = total - before, total
    return changes


@kernel
def _area(recalls: Floats, precisions: Floats) -> float:
    """The area under a curve whose points come by falling recall, in percent."""
    area, best, last = 0.0, 0.0, recalls[0]
    for point in range(len(recalls) + 1):
        recall = recalls[point] if point < len(recalls) else 0.0
        if point and recall == last:
            continue
        level = max(math.ceil((last - recall - 1e-6) / _RECALL_STEP) - 1, 0) * _RECALL_STEP
        raised, same = best, point
        while recall > 0 and same < len(recalls) and recalls[same] == recall:
            raised, same = max(raised, precisions[same]), same + 1
        area += level * best + (last - recall - level) * (best + raised) / 2
        best, last = raised, recall
    return 100 * area


@kernel
def _figures(counts: Floats, objects: Floats) -> Floats:
    """(replicates, level, measure) from (replicates, 4, cutoffs) counts and (replicates, level) objects."""
    figures = np.full((len(counts), 2, 2), np.nan)
    for replicate, (true, heading, easy, counted) in enumerate(counts):
        if objects[replicate, 1] == 0:
            continue
        # At level 1 a matched label of level 2 is a true positive, and an unmatched one is no miss.
        totals = (true + objects[replicate, 0] - easy, np.full(len(true), objects[replicate, 1]))
        for level in range(2):
            recalls = true / np.maximum(totals[level], 1)
            order = np.argsort(-recalls, kind="mergesort")
            for measure, credit in enumerate((true, heading)):
                figures[replicate, level, measure] = _area(
                    recalls[order], (credit / np.maximum(counted, 1))[order]
                )
    return figures


class ClassComparison:
    """One class's predictions against its labels."""

    def __init__(self, name: str, labels: Labels, found: Predictions, frame_count: int) -> None:
        self.labels, self._found = labels, found
        # The last cutoff that each prediction passes.
        self._cutoffs = np.searchsorted(_CUTOFFS, found.scores.astype(np.float32), side="right") - 1
        starts = np.searchsorted(labels.frames, np.arange(frame_count + 1))
        pairs = _candidates(labels.boxes, starts, found.boxes, found.frames, MIN_IOU[name])
        pairs = pairs[np.lexsort((-self._cutoffs[pairs[:, 1].astype(int)], pairs[:, 0]))]
        label, self._paired, ious = pairs[:, 0].astype(int), pairs[:, 1].astype(int), pairs[:, 2].copy()
        turns = np.abs((labels.boxes[label, 6] - found.boxes[self._paired, 6] + np.pi) % (2 * np.pi) - np.pi)
        gains = np.column_stack([np.ones(len(label)), 1 - turns / np.pi, labels.easy[label]])
        self._changes = _uncontested_changes(label, ious, gains)
        contested = np.flatnonzero(np.isin(label, label[np.bincount(self._paired)[self._paired] > 1]))
        for rows in np.split(contested, np.flatnonzero(np.diff(labels.frames[label[contested]])) + 1):
            if len(rows):
                paired = self._paired[rows]
                self._changes[rows] = _contested_changes(
                    label[rows], paired, -self._cutoffs[paired], ious[rows], gains[rows]
                )

    def replicated(self, frame_units: Ints, draws: Ints) -> Floats:
        """(replicates, level, measure) percentages, each frame counting as often as its unit was drawn."""
        unit_count, weights = draws.shape[1], draws.astype(float)
        cells = frame_units[self._found.frames] * len(_CUTOFFS) + self._cutoffs
        size = unit_count * len(_CUTOFFS)
        matched = [np.bincount(cells[self._paired], column, size) for column in self._changes.T]
        counts = np.array([*matched, np.bincount(cells, minlength=size)], float)
        replicates = weights @ counts.reshape(4, unit_count, -1).swapaxes(0, 1).reshape(unit_count, -1)
        above = replicates.reshape(len(draws), 4, -1)[..., ::-1].cumsum(axis=2)
        units = frame_units[self.labels.frames]
        objects = [np.bincount(chosen, minlength=unit_count) for chosen in (units[self.labels.easy], units)]
        return _figures(above, weights @ np.transpose(objects))

    def figures(self) -> Floats:
        """(level, measure) percentages; NaN if there is no label."""
        last = max(self.labels.frames.max(initial=0), self._found.frames.max(initial=0))
        return np.asarray(self.replicated(np.zeros(last + 1, int), np.ones((1, 1), np.uint8))[0])
