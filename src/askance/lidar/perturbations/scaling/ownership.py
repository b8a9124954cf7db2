"""Which object a point belongs to. Labels are drawn tight, so bumpers and mirrors often lie just outside."""

import math

import numpy as np

from askance.arrays import Floats, Ints
from askance.kernels.jit import kernel

#: Beyond this distance from KITTI's training labels, points are no denser than the background.
MARGIN_M = 0.2
# Outside a label, points less than this far above its bottom face are road or kerb.
_GROUND_M = 0.2


def with_margins(boxes: Floats) -> Floats:
    """The boxes, widened by the margin on every side."""
    return np.asarray(boxes + 2 * MARGIN_M * np.array([0, 0, 0, 1, 1, 1, 0]))


@kernel
def rank_claims(points: Floats, labels: Floats, rows: Ints, boxes: Ints, depths: Floats) -> None:
    """Overwrite the `depths` of `box_members(points, with_margins(labels))` with claims. The least wins.

    Inside a label a claim is the depth, at most 1. In the margin it is 1 plus the metres to the label, so a
    neighbour keeps its own points. On the ground it is infinite. Boxes after the labels are skipped.
    """
    cosines, sines = np.cos(labels[:, 6]), np.sin(labels[:, 6])
    for pair in range(len(rows)):
        row, box = rows[pair], boxes[pair]
        if box >= len(labels):
            continue
        dx, dy = points[row, 0] - labels[box, 0], points[row, 1] - labels[box, 1]
        along, across = abs(dx * cosines[box] + dy * sines[box]), abs(dy * cosines[box] - dx * sines[box])
        up = points[row, 2] - labels[box, 2]
        length, width, height = labels[box, 3] / 2, labels[box, 4] / 2, labels[box, 5] / 2
        outside_m = max(along - length, across - width, abs(up) - height)
        if outside_m <= 0:
            depths[pair] = max(along / length, across / width, abs(up) / height)
        else:
            depths[pair] = 1 + outside_m if up + height > _GROUND_M else math.inf
