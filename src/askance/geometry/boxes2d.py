"""Overlap and suppression of axis-aligned boxes (x1, y1, x2, y2)."""

import numpy as np
from numpy.typing import ArrayLike

from askance.arrays import Floats, Ints
from askance.geometry.validation import as_rows, best_first
from askance.kernels.jit import kernel


@kernel
def area_2d(box: Floats) -> float:
    return float(max(box[2] - box[0], 0.0) * max(box[3] - box[1], 0.0))


@kernel
def shared_area_2d(a: Floats, b: Floats) -> float:
    width = min(a[2], b[2]) - max(a[0], b[0])
    height = min(a[3], b[3]) - max(a[1], b[1])
    return float(max(width, 0.0) * max(height, 0.0))


@kernel
def pair_iou_2d(a: Floats, b: Floats) -> float:
    shared = shared_area_2d(a, b)
    return shared / (area_2d(a) + area_2d(b) - shared) if shared > 0 else 0.0


@kernel
def _iou_matrix(a: Floats, b: Floats) -> Floats:
    overlaps = np.empty((len(a), len(b)))
    for i in range(len(a)):
        for j in range(len(b)):
            overlaps[i, j] = pair_iou_2d(a[i], b[j])
    return overlaps


def iou_2d(a: ArrayLike, b: ArrayLike) -> Floats:
    """Intersection over union of (N, 4) and (M, 4) boxes, as (N, M)."""
    return _iou_matrix(as_rows(a, 4), as_rows(b, 4))


@kernel
def _suppress(boxes: Floats, order: Ints, groups: Ints, threshold: float) -> Ints:
    kept = np.empty(len(order), np.int64)
    count = 0
    for i in order:
        for j in kept[:count]:
            if groups[i] == groups[j] and pair_iou_2d(boxes[i], boxes[j]) > threshold:
                break
        else:
            kept[count] = i
            count += 1
    return kept[:count]


def nms_2d(boxes: ArrayLike, scores: ArrayLike, threshold: float, classes: ArrayLike | None = None) -> Ints:
    """Indices, best first, of the boxes that no kept box (of their class) overlaps above `threshold`."""
    rows = as_rows(boxes, 4)
    groups = np.zeros(len(rows), np.int64)
    if classes is not None:
        groups[:] = np.unique(classes, return_inverse=True)[1]
    return _suppress(rows, best_first(scores, len(rows)), groups, float(threshold))
