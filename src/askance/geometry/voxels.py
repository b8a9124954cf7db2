"""Voxelises one point cloud."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from askance.arrays import Floats, Ints
from askance.errors import InputError
from askance.kernels.jit import kernel
from askance.limits import MAX_POINTS_PER_SCAN, check_limit

# A point's cell and its row share one integer, so that a plain sort is a stable one.
_ROW_BITS = MAX_POINTS_PER_SCAN.bit_length()
MAX_GRID_CELLS = 2 ** (63 - _ROW_BITS)


class Voxels(NamedTuple):
    """The occupied cells, ordered by z, then y, then x."""

    #: (V, max_points, fields): each cell's first points, then zeros.
    points: Floats
    #: (V,): how many of those are points.
    counts: Ints
    #: (V, 3): z, y, x.
    cells: Ints
    #: (V,): the row in the cloud of each cell's first point.
    first_rows: Ints


def grid_shape(bounds_m: Sequence[float], size_m: Sequence[float]) -> tuple[int, int, int]:
    """Cells along z, y and x, for bounds (x0, y0, z0, x1, y1, z1) and a cell size (x, y, z)."""
    x, y, z = (round((bounds_m[axis + 3] - bounds_m[axis]) / size_m[axis]) for axis in range(3))
    return z, y, x


@kernel
def _sort_keys(points: Floats, low: Floats, size: Floats, depth: int, height: int, width: int) -> Ints:
    keys = np.empty(len(points), np.int64)
    count = 0
    for row in range(len(points)):
        x = np.floor((points[row, 0] - low[0]) / size[0])
        y = np.floor((points[row, 1] - low[1]) / size[1])
        z = np.floor((points[row, 2] - low[2]) / size[2])
        inside = 0 <= x < width and 0 <= y < height and 0 <= z < depth
        for field in range(3, points.shape[1]):
            inside = inside and np.isfinite(points[row, field])
        if inside:
            keys[count] = ((int(z) * height + int(y)) * width + int(x)) << _ROW_BITS | row
            count += 1
    return keys[:count]


@kernel
def _fill(points: Floats, rows: Ints, starts: Ints, counts: Ints, filled: Floats) -> None:
    for voxel in range(len(starts)):
        for slot in range(counts[voxel]):
            for field in range(points.shape[1]):
                filled[voxel, slot, field] = points[rows[starts[voxel] + slot], field]


def voxelize(
    points: Floats, bounds_m: Sequence[float], size_m: Sequence[float], max_points: int, max_voxels: int
) -> Voxels:
    """Group (P, fields) points by cell. Points outside the bounds, or not finite, are left out.

    As in spconv, cells are computed in float32, and the points and cells that come first in the cloud are
    the ones that the two caps keep.
    """
    points = np.ascontiguousarray(points, dtype=np.float32)
    if points.ndim != 2 or points.shape[1] < 3:
        raise InputError(f"points must have shape (P, 3 or more), not {points.shape}")
    shape = grid_shape(bounds_m, size_m)
    check_limit(len(points), MAX_POINTS_PER_SCAN, "points", "a scan")
    check_limit(shape[0] * shape[1] * shape[2], MAX_GRID_CELLS, "cells", "a voxel grid")
    low, size = np.array(bounds_m[:3], np.float32), np.array(size_m, np.float32)
    keys = np.sort(_sort_keys(points, low, size, *shape))
    cells, rows = keys >> _ROW_BITS, keys & (2**_ROW_BITS - 1)
    starts = np.flatnonzero(np.diff(cells, prepend=-1))
    counts = np.minimum(np.diff(starts, append=len(cells)), max_points)
    if len(starts) > max_voxels:
        kept = np.sort(np.argpartition(rows[starts], max_voxels)[:max_voxels])
        starts, counts = starts[kept], counts[kept]
    filled = np.zeros((len(starts), max_points, points.shape[1]), np.float32)
    _fill(points, rows, starts, counts, filled)
    return Voxels(filled, counts, np.stack(np.unravel_index(cells[starts], shape), axis=1), rows[starts])
