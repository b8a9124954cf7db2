"""Which points lie in which boxes, in time that grows with points plus boxes, not their product."""

import math

import numpy as np
from numpy.typing import ArrayLike

from askance.arrays import Floats, Ints, Mask
from askance.errors import InputError
from askance.geometry.jit import as_rows, kernel

_CELLS = 64


@kernel
def _footprint_bounds(boxes: Floats) -> Floats:
    """(N, 4) x and y extents, padded so that float32 rounding cannot lose a point on a face."""
    bounds = np.empty((len(boxes), 4))
    for i, box in enumerate(boxes):
        cos, sin = abs(math.cos(box[6])), abs(math.sin(box[6]))
        pad = 1e-3 + 1e-6 * (abs(box[0]) + abs(box[1]))
        half_x, half_y = (box[3] * cos + box[4] * sin) / 2 + pad, (box[3] * sin + box[4] * cos) / 2 + pad
        bounds[i] = box[0] - half_x, box[1] - half_y, box[0] + half_x, box[1] + half_y
    return bounds


@kernel
def _grid_of_boxes(cells: Ints) -> tuple[Ints, Ints]:
    """From each box's (N, 4) span of cells, each cell's boxes: listed[starts[c]:starts[c + 1]]."""
    starts = np.zeros((_CELLS + 2) ** 2 + 2, np.int32)
    for x0, y0, x1, y1 in cells:
        for x in range(x0, x1 + 1):
            for y in range(y0, y1 + 1):
                starts[x * (_CELLS + 2) + y + 2] += 1
    for cell in range(1, len(starts)):
        starts[cell] += starts[cell - 1]
    listed = np.empty(starts[-1], np.int32)
    for box, (x0, y0, x1, y1) in enumerate(cells):
        for x in range(x0, x1 + 1):
            for y in range(y0, y1 + 1):
                listed[starts[x * (_CELLS + 2) + y + 1]] = box
                starts[x * (_CELLS + 2) + y + 1] += 1
    return starts, listed


@kernel
def _cell(value: float, low: float, per_metre: float) -> int:
    """The cell of a coordinate; everything beyond the boxes, and NaN, falls in an empty border cell."""
    position = (value - low) * per_metre + np.float32(1)
    position = position if position > 0 else np.float32(0)
    return np.int32(position if position < _CELLS + 1 else np.float32(_CELLS + 1))  # type: ignore[return-value]


@kernel
def box_members(points: Floats, boxes: Floats) -> tuple[Ints, Ints, Floats]:
    """Every (point row, box, depth) with the point in the box, by ascending row.

    Depth runs from 0 at the box's centre to 1 on its surface. Boxes must be finite.
    """
    rows, holders, depths = np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0)
    if len(boxes) == 0:
        return rows, holders, depths
    bounds = _footprint_bounds(boxes)
    low_x, low_y = np.float32(bounds[:, 0].min()), np.float32(bounds[:, 1].min())
    per_x = np.float32((_CELLS - 0.01) / (bounds[:, 2].max() - low_x))
    per_y = np.float32((_CELLS - 0.01) / (bounds[:, 3].max() - low_y))
    spans = np.empty((len(boxes), 4), np.int64)
    for i in range(len(boxes)):
        for side in (0, 2):
            spans[i, side] = _cell(np.float32(bounds[i, side]), low_x, per_x)  # type: ignore[arg-type]
            spans[i, side + 1] = _cell(np.float32(bounds[i, side + 1]), low_y, per_y)  # type: ignore[arg-type]
    starts, listed = _grid_of_boxes(spans)

    cells = np.empty(len(points), np.uint16)
    for row in range(len(points)):
        cells[row] = _cell(points[row, 0], low_x, per_x) * (_CELLS + 2) + _cell(points[row, 1], low_y, per_y)  # type: ignore[arg-type]
    crowding = starts[1:] - starts[:-1]
    candidates = 0
    for cell in cells:
        candidates += crowding[cell]

    rows, holders, depths = (
        np.empty(candidates, np.int64),
        np.empty(candidates, np.int64),
        np.empty(candidates),
    )
    cos, sin, per_half = np.cos(boxes[:, 6]), np.sin(boxes[:, 6]), 2 / boxes[:, 3:6]
    count = 0
    for row, cell in enumerate(cells):
        if crowding[cell] == 0:
            continue
        for slot in range(starts[cell], starts[cell + 1]):
            box = listed[slot]
            dx, dy = points[row, 0] - boxes[box, 0], points[row, 1] - boxes[box, 1]
            along = abs(dx * cos[box] + dy * sin[box]) * per_half[box, 0]
            across = abs(dy * cos[box] - dx * sin[box]) * per_half[box, 1]
            up = abs(points[row, 2] - boxes[box, 2]) * per_half[box, 2]
            if along <= 1 and across <= 1 and up <= 1:
                rows[count], holders[count], depths[count] = row, box, max(along, across, up)
                count += 1
    return rows[:count], holders[:count], depths[:count]


@kernel
def owned_points(points: Floats, boxes: Floats) -> tuple[Ints, Ints]:
    """Rows of the points in any box, ascending, and for each the one box that it lies deepest in."""
    rows, holders, depths = box_members(points, boxes)
    count = 0
    for pair in range(len(rows)):
        if count == 0 or rows[count - 1] != rows[pair]:
            count += 1
        elif depths[pair] >= depths[count - 1]:
            continue
        rows[count - 1], holders[count - 1], depths[count - 1] = rows[pair], holders[pair], depths[pair]
    return rows[:count], holders[:count]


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
    members, holders, _ = box_members(cloud, rows)
    inside = np.zeros((len(rows), len(cloud)), bool)
    inside[holders, members] = True
    return inside


def box_owners(points: ArrayLike, boxes: ArrayLike) -> Ints:
    """For each point the box that it lies deepest in, or -1."""
    cloud, rows = _checked(points, boxes)
    members, holders = owned_points(cloud, rows)
    owners = np.full(len(cloud), -1)
    owners[members] = holders
    return owners
