"""Matches two sets of boxes one to one, by their overlaps."""

import numpy as np

from askance.arrays import Floats, Ints
from askance.kernels.jit import kernel


@kernel
def _uncontested(overlaps: Floats, threshold: float) -> tuple[Ints, Ints, bool]:
    """The pairs above `threshold`, and True; or False if a box is in two pairs, which needs an assignment."""
    rows, columns = np.empty(len(overlaps), np.int64), np.empty(len(overlaps), np.int64)
    taken, count = np.zeros(overlaps.shape[1], np.bool_), 0
    for row in range(overlaps.shape[0]):
        for column in range(overlaps.shape[1]):
            if overlaps[row, column] > threshold:
                if taken[column] or (count and rows[count - 1] == row):
                    return rows[:0], columns[:0], False
                rows[count], columns[count], taken[column] = row, column, True
                count += 1
    return rows[:count], columns[:count], True


def best_pairs(overlaps: Floats, threshold: float) -> tuple[Ints, Ints]:
    """Rows and columns of the pairing with the greatest total overlap, among pairs above `threshold`."""
    rows, columns, settled = _uncontested(overlaps, float(threshold))
    if settled:
        return rows, columns
    from scipy.optimize import linear_sum_assignment  # A third of a second to import.

    rows, columns = linear_sum_assignment(overlaps * (overlaps > threshold), maximize=True)
    paired = overlaps[rows, columns] > threshold
    return rows[paired], columns[paired]
