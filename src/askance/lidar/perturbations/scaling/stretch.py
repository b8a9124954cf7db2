"""Plain scaling: an object's points move with its box, and other points inside a grown box are removed."""

import math

import numpy as np

from askance.arrays import Floats, Ints, Mask
from askance.geometry.containment import box_members
from askance.kernels.jit import kernel
from askance.lidar.perturbations.scaling.boxes import scaled_boxes, with_scaled_labels
from askance.lidar.perturbations.scaling.ownership import rank_claims, with_margins
from askance.lidar.scene import Scene

_REMOVED = -1


@kernel
def _assign_points(rows: Ints, boxes: Ints, depths: Floats, changed: Mask, shared: bool) -> tuple[Ints, Ints]:
    """The rows that scaling touches, ascending, each with the object that moves it or `_REMOVED`.

    The input is `box_members` of the old boxes followed by the grown ones.
    With `shared`, every changed object takes a copy of each point in its box, and only changed objects
    protect points from being removed. Otherwise a point belongs to the one box of least depth.
    """
    touched, owners = np.empty(len(rows), np.int64), np.empty(len(rows), np.int64)
    count = pair = 0
    while pair < len(rows):
        row, owner, deepest, covered = rows[pair], -1, np.inf, False
        while pair < len(rows) and rows[pair] == row:
            box = boxes[pair]
            if box >= len(changed):
                covered = True
            elif shared and changed[box]:
                owner, touched[count], owners[count] = box, row, box
                count += 1
            elif not shared and depths[pair] < deepest:
                owner, deepest = box, depths[pair]
            pair += 1
        if covered if owner < 0 else not shared and changed[owner]:
            touched[count], owners[count] = row, owner if owner >= 0 else _REMOVED
            count += 1
    return touched[:count], owners[:count]


@kernel
def copy_rows(points: Floats, start: int, stop: int, out: Floats, sources: Ints, at: int) -> int:
    """Copy points[start:stop] to `out` from row `at`, noting their old rows. Returns the next free row."""
    source, target = points[start:stop].ravel(), out[at : at + stop - start].ravel()
    for index in range(len(source)):
        target[index] = source[index]
    numbers = sources[at : at + stop - start]
    for index in range(len(numbers)):
        numbers[index] = start + index
    return at + len(numbers)


@kernel
def _stretch(
    points: Floats, old: Floats, new: Floats, scales: Floats, rows: Ints, owners: Ints
) -> tuple[Floats, Ints]:
    """Move or remove the points that `_assign_points` listed. Returns the cloud and each point's old row."""
    out = np.empty((len(points) + len(rows), points.shape[1]), np.float32)
    sources = np.empty(len(out), np.int32)
    count = next_row = 0
    turned, cos, sin = _REMOVED, 1.0, 0.0
    for pair in range(len(rows)):
        row, box = rows[pair], owners[pair]
        if row > next_row:
            count = copy_rows(points, next_row, row, out, sources, count)
        next_row = row + 1
        if box == _REMOVED:
            continue
        if box != turned:
            turned, cos, sin = box, math.cos(old[box, 6]), math.sin(old[box, 6])
        dx, dy = points[row, 0] - old[box, 0], points[row, 1] - old[box, 1]
        along, across = (dx * cos + dy * sin) * scales[box, 0], (dy * cos - dx * sin) * scales[box, 1]
        out[count, 0] = new[box, 0] + along * cos - across * sin
        out[count, 1] = new[box, 1] + along * sin + across * cos
        out[count, 2] = new[box, 2] + (points[row, 2] - old[box, 2]) * scales[box, 2]
        for field in range(3, points.shape[1]):
            out[count, field] = points[row, field]
        sources[count] = row
        count += 1
    count = copy_rows(points, next_row, len(points), out, sources, count)
    return out[:count], sources[:count]


def stretch(scene: Scene, scales: Floats, *, as_paper: bool = False, margins: bool = False) -> Scene:
    """Scale objects by (N, 3) factors: about their bottom faces or, `as_paper`, about their centres.

    With `margins`, an object also takes the points just outside its box that stand above the ground.
    """
    changed, grown = np.asarray((scales != 1).any(axis=1)), (scales > 1).any(axis=1)
    clouds, source_rows = [], []
    for rows, old, _ in scene.each_sweep():
        points, new = scene.points[rows], scaled_boxes(old, scales, grounded=not as_paper)
        members = box_members(points, np.concatenate([with_margins(old) if margins else old, new[grown]]))
        if margins:
            rank_claims(points, old, *members)
        cloud, sources = _stretch(points, old, new, scales, *_assign_points(*members, changed, as_paper))
        clouds.append(cloud)
        source_rows.append(sources + rows.start if rows.start else sources)
    return with_scaled_labels(scene, scales, grounded=not as_paper).with_sweep_points(clouds, source_rows)
