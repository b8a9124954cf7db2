"""Average precision of 2D boxes, as in PASCAL VOC: one overlap threshold, and every point of the curve."""

import numpy as np

from askance.arrays import Array, Floats, Mask
from askance.kernels.jit import kernel


@kernel
def greedy_hits(overlaps: Floats, scores: Floats, threshold: float) -> Mask:
    """Which predictions (rows) match a true box (column), when matched greedily by descending score."""
    hits, claimed = np.zeros(len(scores), np.bool_), np.zeros(overlaps.shape[1], np.bool_)
    for row in np.argsort(-scores, kind="mergesort"):
        best, best_overlap = -1, threshold
        for column in range(len(claimed)):
            if not claimed[column] and overlaps[row, column] > best_overlap:
                best, best_overlap = column, overlaps[row, column]
        if best >= 0:
            hits[row] = claimed[best] = True
    return hits


def average_precision(scores: Floats, hits: Mask, true_count: float, repeats: Array | None = None) -> float:
    """The area under the envelope of precision against recall, from 0 to 1. With nothing to find it is 0.

    `repeats` counts each prediction that many times, for resampling.
    """
    order = np.argsort(-scores, kind="stable")
    counts = np.ones(len(order)) if repeats is None else repeats[order].astype(float)
    found = hits[order] * counts
    precision = found.cumsum() / np.maximum(counts.cumsum(), 1)
    return float(np.maximum.accumulate(precision[::-1])[::-1] @ found / max(true_count, 1))
