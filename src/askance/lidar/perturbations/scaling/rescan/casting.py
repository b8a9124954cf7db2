"""Casting rays at a scaled object, whose shape is the depth image that its old returns make."""

import math

from askance.arrays import Ints
from askance.kernels.jit import kernel
from askance.lidar.perturbations.scaling.rescan.laser_rows import BIN, Rows, nearest_in_row
from askance.lidar.perturbations.scaling.rescan.ray_roles import OCCLUDED, RETURNED, Target, observed
from askance.lidar.perturbations.scaling.rescan.rays import (
    NONE,
    Lasers,
    Ray,
    Rays,
    azimuth_of,
    box_crossing,
    laser_at,
    wrapped,
)

# Neighbouring returns closer than this lie on one surface.
_SMOOTH_M = 0.5
# A step along a ray that turns the sensor's line of sight by less than this needs no second pass.
_SETTLED = 0.0015


@kernel
def _range_step(ray: Ray, other: Ray, share: float) -> float:
    """How much farther the surface is, a `share` of the way from one return to its neighbour."""
    step_m = other.range_m - ray.range_m
    same_surface = other.role == RETURNED and abs(step_m) < _SMOOTH_M
    return float(step_m * share) if same_surface and 0 < share < 1 else 0.0


@kernel
def _return_near(rays: Rays, first: int, stop: int, index: int) -> Ray:
    """A ray of the row first:stop or, if it did not return from the object, a neighbour that did."""
    ray, before, after = rays[index], rays[max(index - 1, first)], rays[min(index + 1, stop - 1)]
    return ray if ray.role == RETURNED else before if before.role == RETURNED else after


@kernel
def _range_step_to(rays: Rays, starts: Ints, row: int, place: int, azimuth: float, elevation: float) -> float:
    """How much farther the surface is in a direction than at the nearest return, `place` in `row`."""
    ray, first, stop = rays[place], starts[row], starts[row + 1]
    beside = rays[min(place + 1, stop - 1) if azimuth > ray.azimuth else max(place - 1, first)]
    step_m = _range_step(ray, beside, (azimuth - ray.azimuth) / (beside.azimuth - ray.azimuth))
    row = min(row + 1, len(starts) - 2) if elevation > ray.elevation else max(row - 1, 0)
    first, stop = starts[row], starts[row + 1]
    beside = _return_near(rays, first, stop, nearest_in_row(rays, first, stop, azimuth))
    return step_m + _range_step(ray, beside, (elevation - ray.elevation) / (beside.elevation - ray.elevation))


@kernel
def cast(rows: Rows, centre: float, lasers: Lasers, target: Target, changed: bool) -> None:
    """End each ray that reaches the scaled object on its surface.

    Each ray is transformed by the inverse of the scale, so that it no longer starts at the sensor. It is then
    followed until its range matches the original depth image, and takes that pixel's return or dropout.
    """
    rays, starts, row_at, low = rows
    old, new = target.old, target.new
    cos, sin, along, across, up = old[6], old[7], old[3] / new[3], old[4] / new[4], old[5] / new[5]
    xx, xy = along * cos * cos + across * sin * sin, (along - across) * cos * sin
    yy = along * sin * sin + across * cos * cos
    start_x, start_y = old[0] - xx * old[0] - xy * old[1], old[1] - xy * old[0] - yy * old[1]
    parallax = max(abs(along - 1), abs(across - 1), abs(up - 1)) * (old[3] + old[5] + abs(old[2]))
    last_range_m = 0.0
    for index in range(len(rays)):
        ray = rays[index]
        if ray.new_range_m == 0 or not (changed or ray.role == OCCLUDED):
            continue
        enter, leave = box_crossing(ray, new)
        if not enter < min(leave, ray.new_range_m):
            last_range_m = 0.0
            continue
        step_x, step_y = xx * ray.x + xy * ray.y, xy * ray.x + yy * ray.y
        start_z = old[2] + (ray.height - new[2]) * up
        range_m = last_range_m if enter < last_range_m < leave else (enter + leave) / 2
        for second_pass in range(2):
            x, y = start_x + step_x * range_m, start_y + step_y * range_m
            z = start_z + ray.slope * up * range_m
            distance = math.sqrt(x * x + y * y) + 1e-6
            azimuth, elevation = wrapped(azimuth_of(x, y) - centre), laser_at(lasers, z, 1 / distance)[1]
            row = row_at[int(min(max((elevation - low) * (1 / BIN), 0.0), len(row_at) - 1))]
            first, stop = starts[row], starts[row + 1]
            place = nearest_in_row(rays, first, stop, azimuth)
            nearest = rays[place]
            model = rays[place if nearest.donor == NONE else nearest.donor]
            guide = model if model.role == RETURNED else _return_near(rays, first, stop, place)
            if guide.role != RETURNED:
                break
            # A donor gives the surface's depth within the box, not its range.
            step = guide.range_m - distance + (nearest.entry - guide.entry if model.role == RETURNED else 0)
            done = second_pass or abs(step) * parallax < _SETTLED * distance * distance
            if done and nearest.role == RETURNED:
                step += _range_step_to(rays, starts, row, place, azimuth, elevation)
            range_m += step * distance / max(step_x * x + step_y * y, 1e-6)
            last_range_m = range_m = min(max(range_m, enter), leave)
            if done:
                break
        if observed(model) and 0 < range_m < ray.new_range_m:
            ray.new_range_m = ray.new_known_m = range_m
            ray.new_owner, ray.new_surface = target.owner, model.surface
