"""How well boxes enclose things in their scans. Built to score the same scans with many sets of boxes."""

import math
from collections.abc import Sequence

import numpy as np

from askance.arrays import Floats, Ints
from askance.kernels.jit import kernel

_CELL_M, _SIDE = 2.0, 128
# Fuller cells are thinned evenly, so that dense scans cost no more time.
_POINTS_A_CELL = 256
# Annotators draw tightly, so points of the surface lie just outside too.
_SLACK_M = 0.1
# Points this near a box, at its sides, above or below it, count against it.
_SURROUNDINGS_M = 0.6
# Points this near the plane of a box's bottom face may be the road, and count neither way.
_ROAD_M = 0.25
# Counted against every box, so that one or two stray points make no fit.
_DOUBT_POINTS = 4


@kernel
def _counts(points: Floats, starts: Ints, frames: Ints, boxes: Floats) -> tuple[Floats, Floats]:
    """The points inside and around each box. Cell c of the grid has points[starts[c]:starts[c + 1]]."""
    inside, around = np.zeros(len(boxes)), np.zeros(len(boxes))
    for box in range(len(boxes)):
        x, y, z, length, width, height, yaw = boxes[box]
        cos, sin, road = math.cos(yaw), math.sin(yaw), min(_ROAD_M, height / 4)
        reach_x = (length * abs(cos) + width * abs(sin)) / 2 + 1.5 * _SURROUNDINGS_M
        reach_y = (length * abs(sin) + width * abs(cos)) / 2 + 1.5 * _SURROUNDINGS_M
        left, right = max((y - reach_y) / _CELL_M, 0.0), min((y + reach_y) / _CELL_M, _SIDE - 1.0)
        back, front = max((x - reach_x) / _CELL_M, 0.0), min((x + reach_x) / _CELL_M, _SIDE - 1.0)
        if not (left <= right and back <= front):
            continue
        for row in range(frames[box] * _SIDE + int(back), frames[box] * _SIDE + int(front) + 1):
            for point in range(starts[row * _SIDE + int(left)], starts[row * _SIDE + int(right) + 1]):
                dx, dy, dz = points[point, 0] - x, points[point, 1] - y, points[point, 2] - z
                beyond = max(
                    abs(dx * cos + dy * sin) - length / 2,
                    abs(dy * cos - dx * sin) - width / 2,
                    abs(dz) - height / 2,
                )
                if abs(dz + height / 2) > road:
                    inside[box] += beyond <= _SLACK_M
                    around[box] += _SLACK_M < beyond <= _SURROUNDINGS_M
    return inside, around


class ScanGrid:
    """The points of a few scans, sorted into a grid around the middle of each."""

    def __init__(self, clouds: Sequence[Floats]) -> None:
        self._corners = np.zeros((len(clouds), 7))
        points, counts = [], []
        for corner, cloud in zip(self._corners, clouds, strict=True):
            corner[:2] = np.median(cloud[:: len(cloud) // 256 + 1, :2], axis=0) - _SIDE * _CELL_M / 2
            x, y = (cloud[:, axis] - np.float32(corner[axis]) for axis in (0, 1))
            rows = np.flatnonzero((np.minimum(x, y) >= 0) & (np.maximum(x, y) < _SIDE * _CELL_M))
            cells = (x[rows] / _CELL_M).astype(np.uint16) * _SIDE + (y[rows] / _CELL_M).astype(np.uint16)
            strides = np.bincount(cells)[cells] // _POINTS_A_CELL + 1
            order = np.argsort(cells, kind="stable")
            order = order[np.arange(len(order)) % strides[order] == 0]
            rows, cells = rows[order], cells[order]
            points.append(np.column_stack([x[rows], y[rows], cloud[rows, 2]]))
            counts.append(np.bincount(cells, minlength=_SIDE**2))
        self._points, self._starts = np.concatenate(points), np.concatenate([[0], *counts]).cumsum()

    def fits(self, frames: Ints, boxes: Floats) -> Floats:
        """For each box in the scan `frames` names, the share of the points in and around it that are inside.

        That is near 1 for a box around an object, lower where one is cut, and 0 for a box without points.
        """
        inside, around = _counts(self._points, self._starts, frames, boxes - self._corners[frames])
        return inside / (inside + around + _DOUBT_POINTS)
