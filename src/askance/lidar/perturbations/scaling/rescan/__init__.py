"""Physically consistent scaling: each object is scanned again, at its new size, along the sensor's own rays.

The rays are recovered from the points (`rays`, `laser_rows`). An object's original returns form a depth image
of it, into which each ray is cast again (`casting`). Rays that a shrunken object no longer stops end on an
estimate of the background (`background`). Ranges in this package are horizontal distances from the sensor.
"""

import numpy as np

from askance.arrays import Floats, Ints, Mask
from askance.geometry.containment import owned_points
from askance.kernels.jit import kernel
from askance.lidar.perturbations.scaling.boxes import with_scaled_labels
from askance.lidar.perturbations.scaling.rescan.background import fill_background
from askance.lidar.perturbations.scaling.rescan.casting import cast
from askance.lidar.perturbations.scaling.rescan.laser_rows import RAY_REF, Window, into_rows, list_beams
from askance.lidar.perturbations.scaling.rescan.ray_roles import (
    Target,
    assign_roles,
    choose_donors,
    find_ground,
)
from askance.lidar.perturbations.scaling.rescan.ray_table import (
    SECTORS,
    gather,
    list_rays,
    store,
    write_cloud,
)
from askance.lidar.perturbations.scaling.rescan.rays import NONE, RAY, Box, Lasers, Rays, find_lasers
from askance.lidar.perturbations.scaling.rescan.scan_order import (
    scanning_order,
    target_boxes,
    windows_of,
    with_margins,
)
from askance.lidar.scene import FieldOfView, Scene

# Relative positions at which a cloud is sampled. Golden-ratio steps avoid aliasing with the laser order.
_SAMPLE = np.sort(np.arange(800) * 0.6180339887 % 1)
# These fields belong to the ray; all others belong to the surface that it meets.
_LASER_FIELDS = ("ring", "time_lag")


def rescan(scene: Scene, scales: Floats) -> Scene:
    """Scale objects by (N, 3) factors about their bottom faces, and scan them again."""
    of_laser = np.array([name in _LASER_FIELDS for name in scene.fields])
    clouds, source_rows = [], []
    for rows, boxes, origin in scene.each_sweep():
        cloud, sources = _rescan_sweep(
            scene.points[rows], boxes, scales, np.array(origin, float), scene.view, of_laser
        )
        clouds.append(cloud)
        source_rows.append(sources + rows.start if rows.start else sources)
    return with_scaled_labels(scene, scales, grounded=True).with_sweep_points(clouds, source_rows)


def _cropping_planes(view: FieldOfView | None, sample: Floats, origin: Floats) -> Floats:
    """The view's planes if the scan was cropped to them, so that no point is added outside; else none."""
    if view is None or np.count_nonzero(view.holds_points(sample)) < 0.98 * len(sample):
        return np.empty((0, 4))
    planes = view.planes.copy()
    planes[:, 3] += planes[:, :3] @ origin
    return planes


def _rescan_sweep(
    points: Floats, boxes: Floats, scales: Floats, origin: Floats, view: FieldOfView | None, of_laser: Mask
) -> tuple[Floats, Ints]:
    if len(points) == 0:
        return points, np.empty(0, np.int32)
    sampled = (_SAMPLE * len(points)).astype(int) if len(points) > len(_SAMPLE) else np.arange(len(points))
    sample = points.take(sampled, axis=0)
    lasers, planes = find_lasers(sample, origin), _cropping_planes(view, sample, origin)

    targets, changed = target_boxes(boxes, scales, origin), np.asarray((scales != 1).any(axis=1))
    windows = windows_of(targets, lasers[0])
    near_to_far = np.hypot(*targets[0, :, :2].T).argsort(kind="stable")
    order = scanning_order(near_to_far, windows, changed, np.asarray((scales < 1).any(axis=1)))
    members, holders = owned_points(points, with_margins(boxes))
    owners = np.full(len(points), NONE, np.int32)
    owners[members] = holders
    order = order[np.bincount(holders, minlength=len(boxes))[order] > 0]

    table, heads = np.empty(2 * len(points) + len(sampled), RAY), np.full(SECTORS, NONE, np.int32)
    beams = list_beams(points, sampled, origin, lasers, table)
    count = list_rays(points, origin, lasers, windows[order], owners, table, beams, heads)
    table = _scan_objects(table, beams, count, heads, lasers, planes, targets, windows, order, changed)
    return write_cloud(points, origin, table[beams:], count - beams, planes, of_laser)


@kernel
def _box(values: Floats) -> Box:
    return values[0], values[1], values[2], values[3], values[4], values[5], values[6], values[7]


@kernel
def _scan_objects(
    table: Rays,
    beams: int,
    count: int,
    heads: Ints,
    lasers: Lasers,
    view: Floats,
    targets: Floats,
    windows: Floats,
    order: Ints,
    changed: Mask,
) -> Rays:
    """Rescan the objects in `order`, and return the table of rays. Its first `count` are in use at first."""
    found = np.empty(len(table), RAY_REF)
    for owner in order:
        bounds = windows[owner]
        window = Window(bounds[0], bounds[1], bounds[2], bounds[3], bounds[4])
        rows = into_rows(table, beams, found, gather(table, heads, window, found), window)
        target = Target(owner, _box(targets[0, owner]), _box(targets[1, owner]), _box(targets[2, owner]))
        ground, ground_surface = find_ground(rows.rays, target.old)
        assign_roles(rows.rays, target, ground, view)
        choose_donors(rows.rays, rows.starts)
        if changed[owner]:
            fill_background(rows.rays, rows.starts, ground, ground_surface)
        cast(rows, window.centre, lasers, target, changed[owner])
        if count + len(rows.rays) > len(table):
            full, table = table, np.empty(2 * count + len(rows.rays), RAY)
            found = np.empty(len(table), RAY_REF)
            for slot in range(count):
                table[slot] = full[slot]
        count = store(rows.rays, window.centre, table, count, heads)
    return table[:count]
