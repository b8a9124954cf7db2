"""Casting rays at a scaled object, whose shape is the depth image that its old returns make."""

import math

from askance.arrays import Ints
from askance.kernels.jit import kernel
from askance.lidar.perturbations.scaling.rescan.rays import (
    NONE,
    Lasers,
    Ray,
    Rays,
    azimuth_of,
    chord,
    laser_at,
    wrapped,
)
from askance.lidar.perturbations.scaling.rescan.roles import HIDDEN, RETURNED, Target, observed
from askance.lidar.perturbations.scaling.rescan.rows import BIN, Rows, nearest_in_row

# Neighbouring returns closer than this lie on one surface.
_SMOOTH_M = 0.5
# A step along a ray that turns the sensor's line of sight by less than this needs no second look.
_SETTLED = 0.0015


@kernel
def _rise(ray: Ray, other: Ray, share: float) -> float:
    """How much farther the surface is, a `share` of the way from one return to its neighbour."""
    rise = other.reach - ray.reach
    return float(rise * share) if other.role == RETURNED and abs(rise) < _SMOOTH_M and 0 < share < 1 else 0.0


@kernel
def _return_near(rays: Rays, first: int, stop: int, index: int) -> Ray:
    """A ray of the row first:stop or, if it did not return from the object, a neighbour that did."""
    ray, before, after = rays[index], rays[max(index - 1, first)], rays[min(index + 1, stop - 1)]
    return ray if ray.role == RETURNED else before if before.role == RETURNED else after


@kernel
def _rise_to(rays: Rays, starts: Ints, row: int, place: int, azimuth: float, elevation: float) -> float:
    """How much farther the surface is in a direction than at the nearest return, `place` in `row`."""
    ray, first, stop = rays[place], starts[row], starts[row + 1]
    beside = rays[min(place + 1, stop - 1) if azimuth > ray.azimuth else max(place - 1, first)]
    rise = _rise(ray, beside, (azimuth - ray.azimuth) / (beside.azimuth - ray.azimuth))
    row = min(row + 1, len(starts) - 2) if elevation > ray.elevation else max(row - 1, 0)
    first, stop = starts[row], starts[row + 1]
    beside = _return_near(rays, first, stop, nearest_in_row(rays, first, stop, azimuth))
    return rise + _rise(ray, beside, (elevation - ray.elevation) / (beside.elevation - ray.elevation))


@kernel
def cast(rows: Rows, centre: float, lasers: Lasers, target: Target, changed: bool) -> None:
    """End each ray on the scaled object if it gets there and meets it.

    A ray is taken into the object's old size, where it no longer starts at the sensor. It is followed to
    where it agrees with the depth that the sensor saw in that direction, and ends as the ray there did.
    """
    rays, starts, row_at, low = rows
    old, new = target.old, target.new
    cos, sin, along, across, up = old[6], old[7], old[3] / new[3], old[4] / new[4], old[5] / new[5]
    xx, xy = along * cos * cos + across * sin * sin, (along - across) * cos * sin
    yy = along * sin * sin + across * cos * cos
    start_x, start_y = old[0] - xx * old[0] - xy * old[1], old[1] - xy * old[0] - yy * old[1]
    parallax = max(abs(along - 1), abs(across - 1), abs(up - 1)) * (old[3] + old[5] + abs(old[2]))
    last_reach = 0.0
    for index in range(len(rays)):
        ray = rays[index]
        if ray.new_reach == 0 or not (changed or ray.role == HIDDEN):
            continue
        enter, leave = chord(ray, new)
        if not enter < min(leave, ray.new_reach):
            last_reach = 0.0
            continue
        step_x, step_y = xx * ray.x + xy * ray.y, xy * ray.x + yy * ray.y
        start_z = old[2] + (ray.height - new[2]) * up
        reach = last_reach if enter < last_reach < leave else (enter + leave) / 2
        for second_look in range(2):
            x, y, z = start_x + step_x * reach, start_y + step_y * reach, start_z + ray.slope * up * reach
            distance = math.sqrt(x * x + y * y) + 1e-6
            azimuth, elevation = wrapped(azimuth_of(x, y) - centre), laser_at(lasers, z, 1 / distance)[1]
            row = row_at[int(min(max((elevation - low) * (1 / BIN), 0.0), len(row_at) - 1))]
            first, stop = starts[row], starts[row + 1]
            place = nearest_in_row(rays, first, stop, azimuth)
            nearest = rays[place]
            model = rays[place if nearest.stand_in == NONE else nearest.stand_in]
            guide = model if model.role == RETURNED else _return_near(rays, first, stop, place)
            if guide.role != RETURNED:
                break
            # A stand-in tells how deep in the box the surface lies, not how far it is.
            step = guide.reach - distance + (nearest.entry - guide.entry if model.role == RETURNED else 0)
            done = second_look or abs(step) * parallax < _SETTLED * distance * distance
            if done and nearest.role == RETURNED:
                step += _rise_to(rays, starts, row, place, azimuth, elevation)
            reach += step * distance / max(step_x * x + step_y * y, 1e-6)
            last_reach = reach = min(max(reach, enter), leave)
            if done:
                break
        if observed(model) and 0 < reach < ray.new_reach:
            ray.new_reach = ray.new_seen = reach
            ray.new_owner, ray.new_surface = target.owner, model.surface
