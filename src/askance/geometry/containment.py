"""Which points lie in which boxes, in time that grows with points plus boxes, not their product."""

import math

import numpy as np
from numpy.typing import ArrayLike

from askance.arrays import Floats, Ints, Mask
from askance.errors import InputError
from askance.geometry.validation import as_rows
from askance.kernels.jit import kernel

# Cells along each side of the grid over the boxes, its border included.
_SIDE = 66
# Keeps rounding from losing a point on a face.
_PAD_M = 1e-3


@kernel
def _cell(value: float, low: float, per_metre: float) -> int:
    """The cell of a coordinate; everything beyond the boxes, and NaN, falls in an empty border cell."""
    position = (value - low) * per_metre + 1
    position = position if position > 0 else 0
    return int(position if position < _SIDE - 1 else _SIDE - 1)


@kernel
def _grid_of_boxes(boxes: Floats) -> tuple[Ints, Ints, tuple[float, float, float, float]]:
    """A grid index of the boxes: cell c has listed[starts[c]:starts[c + 1]]. Also its origin and scale."""
    halves = np.empty((len(boxes), 2))
    low_x = low_y = np.inf
    high_x = high_y = -np.inf
    for box in range(len(boxes)):
        x, y, length, width = boxes[box, 0], boxes[box, 1], boxes[box, 3], boxes[box, 4]
        cos, sin = abs(math.cos(boxes[box, 6])), abs(math.sin(boxes[box, 6]))
        half_x, half_y = (length * cos + width * sin) / 2 + _PAD_M, (length * sin + width * cos) / 2 + _PAD_M
        halves[box, 0], halves[box, 1] = half_x, half_y
        low_x, high_x = min(low_x, x - half_x), max(high_x, x + half_x)
        low_y, high_y = min(low_y, y - half_y), max(high_y, y + half_y)
    per_x, per_y = (_SIDE - 2.01) / (high_x - low_x), (_SIDE - 2.01) / (high_y - low_y)
    starts, listed = np.zeros(_SIDE**2 + 2, np.int64), np.empty(0, np.int64)
    for filling in (False, True):
        for box in range(len(boxes)):
            x, y, half_x, half_y = boxes[box, 0], boxes[box, 1], halves[box, 0], halves[box, 1]
            for row in range(_cell(x - half_x, low_x, per_x), _cell(x + half_x, low_x, per_x) + 1):
                for column in range(_cell(y - half_y, low_y, per_y), _cell(y + half_y, low_y, per_y) + 1):
                    if filling:
                        listed[starts[row * _SIDE + column + 1]] = box
                    starts[row * _SIDE + column + 2 - filling] += 1
        if not filling:
            for cell in range(1, len(starts)):
                starts[cell] += starts[cell - 1]
            listed = np.empty(starts[-1], np.int64)
    return starts, listed, (low_x, low_y, per_x, per_y)


@kernel
def box_members(points: Floats, boxes: Floats) -> tuple[Ints, Ints, Floats]:
    """Every (point row, box, depth) with the point in the box, by ascending row.

    Depth runs from 0 at the box's centre to 1 on its surface. Boxes must be finite.
    """
    starts, listed, (low_x, low_y, per_x, per_y) = _grid_of_boxes(boxes)
    cells, candidates = np.empty(len(points), np.uint16), 0
    for row in range(len(points)):
        cells[row] = _cell(points[row, 0], low_x, per_x) * _SIDE + _cell(points[row, 1], low_y, per_y)
    for cell in cells:
        candidates += starts[cell + 1] - starts[cell]

    rows, box_rows = np.empty(candidates, np.int64), np.empty(candidates, np.int64)
    depths, rotations, count = np.empty(candidates), np.empty((len(boxes), 2)), 0
    for box in range(len(boxes)):
        rotations[box, 0], rotations[box, 1] = math.cos(boxes[box, 6]), math.sin(boxes[box, 6])
    for row in range(len(points)):
        for slot in range(starts[cells[row]], starts[cells[row] + 1]):
            box = listed[slot]
            dx, dy = points[row, 0] - boxes[box, 0], points[row, 1] - boxes[box, 1]
            along = 2 * abs(dx * rotations[box, 0] + dy * rotations[box, 1]) / boxes[box, 3]
            across = 2 * abs(dy * rotations[box, 0] - dx * rotations[box, 1]) / boxes[box, 4]
            up = 2 * abs(points[row, 2] - boxes[box, 2]) / boxes[box, 5]
            if along <= 1 and across <= 1 and up <= 1:
                rows[count], box_rows[count], depths[count] = row, box, max(along, across, up)
                count += 1
    return rows[:count], box_rows[:count], depths[:count]


@kernel
def owned_points(points: Floats, boxes: Floats) -> tuple[Ints, Ints]:
    """Rows of the points in any box, ascending, and for each the one box that it lies deepest in."""
    rows, box_rows, depths = box_members(points, boxes)
    count = 0
    for pair in range(len(rows)):
        if count == 0 or rows[count - 1] != rows[pair]:
            count += 1
        elif depths[pair] >= depths[count - 1]:
            continue
        rows[count - 1], box_rows[count - 1], depths[count - 1] = rows[pair], box_rows[pair], depths[pair]
    return rows[:count], box_rows[:count]


def _checked(points: ArrayLike, boxes: ArrayLike) -> tuple[Floats, Floats]:
    cloud, rows = np.ascontiguousarray(points, dtype=np.float32), as_rows(boxes, 7)
    if cloud.ndim != 2 or cloud.shape[1] < 3:
        raise InputError(f"points must have shape (N, 3 or more), not {cloud.shape}")
    if not np.isfinite(rows).all() or (rows[:, 3:6] < 0).any():
        raise InputError("boxes must be finite, with no negative side")
    return cloud, rows


def points_in_boxes(points: ArrayLike, boxes: ArrayLike) -> Mask:
    """(boxes, points) mask of containment, surface included. Points are (P, 3 or more), read as float32."""
    cloud, rows = _checked(points, boxes)
    members, box_rows, _ = box_members(cloud, rows)
    inside = np.zeros((len(rows), len(cloud)), bool)
    inside[box_rows, members] = True
    return inside


def box_owners(points: ArrayLike, boxes: ArrayLike) -> Ints:
    """For each point the box that it lies deepest in, or -1."""
    cloud, rows = _checked(points, boxes)
    members, box_rows = owned_points(cloud, rows)
    owners = np.full(len(cloud), -1)
    owners[members] = box_rows
    return owners
