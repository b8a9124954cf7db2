"""Casting rays at a scaled object, whose shape is the depth image that its old returns make."""

import math
from typing import NamedTuple

from askance.arrays import Floats, Ints
from askance.geometry.jit import kernel
from askance.lidar.scaling.rescan.rays import (
    NONE,
    Box,
    Lasers,
    Ray,
    Rays,
    azimuth_of,
    chord,
    in_view,
    laser_at,
    wrapped,
)
from askance.lidar.scaling.rescan.rows import BIN, Rows, nearest_in_row

# What a ray did at the old box: it missed it, went through it, returned from the object, was lost in it, or
# never got there. One that the sensor does not have, being outside its view, is BLIND.
ASIDE, THROUGH, RETURNED, LOST, HIDDEN, BLIND = range(6)

_ABOVE_GROUND_M = 0.08
# Neighbouring returns closer than this lie on one surface.
_SMOOTH_M = 0.5
_PATTERN = 6


class Target(NamedTuple):
    """One object and its boxes."""

    owner: int
    #: With a margin, for what tight labels leave out: before and after scaling.
    old: Box
    new: Box
    #: What it surely fills, before scaling.
    core: Box


@kernel
def find_ground(rays: Rays, box: Box) -> tuple[float, int]:
    """The height of the ground around a box, and a point on it; else the box's floor and NONE."""
    floor, total, count, surface = box[2] - box[5], 0.0, 0, NONE
    radius = math.hypot(box[3], box[4]) + 1
    for index in range(len(rays)):
        ray = rays[index]
        above = ray.height + ray.slope * ray.reach - floor
        if abs(above) < 0.2 and ray.owner == NONE and ray.surface != NONE:
            x, y = ray.x * ray.reach - box[0], ray.y * ray.reach - box[1]
            if x * x + y * y < radius * radius:
                total, count, surface = total + above, count + 1, ray.surface
    return floor + total / (count + 1), surface


@kernel
def assign_roles(rays: Rays, target: Target, ground: float, view: Floats) -> None:
    old, core = target.old, target.core
    distance = math.hypot(old[0], old[1])
    for index in range(len(rays)):
        ray = rays[index]
        ray.entry, leave = chord(ray, old)
        ray.role = ASIDE if ray.entry >= leave else THROUGH
        if ray.owner == target.owner and ray.surface != NONE:
            if ray.height + ray.slope * ray.reach > ground + _ABOVE_GROUND_M:
                ray.role = RETURNED
            else:
                ray.owner = NONE
        elif ray.role == THROUGH and ray.seen < ray.entry:
            enter, leave = chord(ray, core)
            ray.role = HIDDEN if enter < leave else THROUGH
        elif ray.slot == NONE:
            if not in_view(ray, ray.entry + 0.0 if ray.role == THROUGH else distance, view):
                enter, leave = chord(ray, core)
                ray.role, ray.reach, ray.seen = BLIND if enter < leave else ASIDE, 0, 0
            elif ray.role == THROUGH:
                ray.role = LOST
        ray.new_reach, ray.new_seen, ray.new_owner, ray.new_surface = (
            ray.reach,
            ray.seen,
            ray.owner,
            ray.surface,
        )


@kernel
def _observed(ray: Ray) -> bool:
    return bool(ray.role in (RETURNED, LOST))


@kernel
def choose_stand_ins(rays: Rays, starts: Ints) -> None:
    """Let each ray that never got to the object copy one that did: in its row, else above it, else below."""
    for row in range(len(starts) - 1):
        edge = NONE
        for index in range(starts[row], starts[row + 1]):
            edge = index if _observed(rays[index]) else edge
            rays[index].stand_in = edge if rays[index].role >= HIDDEN else index
        edge = NONE
        for index in range(starts[row + 1] - 1, starts[row] - 1, -1):
            ray = rays[index]
            edge = index if _observed(ray) else edge
            if edge != NONE and (ray.stand_in == NONE or edge - index < index - ray.stand_in):
                ray.stand_in = edge
            if ray.role >= HIDDEN and ray.stand_in != NONE:
                # Mirroring a few rays, not repeating one, keeps the share of them that return.
                away = ray.stand_in - index
                mirrored = ray.stand_in + (abs(away) - 1) % _PATTERN * (1 if away > 0 else -1)
                if starts[row] <= mirrored < starts[row + 1] and _observed(rays[mirrored]):
                    ray.stand_in = mirrored
    rows = len(starts) - 1
    for turn in range(2 * rows - 2):
        row, model = (
            (rows - 2 - turn, rows - 1 - turn) if turn < rows - 1 else (turn - rows + 2, turn - rows + 1)
        )
        for index in range(starts[row], starts[row + 1]):
            if rays[index].stand_in == NONE:
                beside = rays[
                    nearest_in_row(rays, starts[model], starts[model + 1], rays[index].azimuth + 0.0)
                ]
                if beside.role >= RETURNED:
                    rays[index].stand_in = beside.stand_in


@kernel
def _rise(ray: Ray, other: Ray, share: float) -> float:
    """How much farther the surface is, a `share` of the way from one return to its neighbour."""
    if other.role == RETURNED and abs(other.reach - ray.reach) < _SMOOTH_M and 0 < share < 1:
        return float((other.reach - ray.reach) * share)
    return 0.0


@kernel
def cast(rows: Rows, centre: float, lasers: Lasers, target: Target, changed: bool) -> None:
    """End each ray on the scaled object if it gets there and meets it.

    A ray is taken into the object's old size, where it no longer starts at the sensor. It is followed to where
    it agrees with the depth that the sensor saw in that direction.
    """
    rays, starts, row_at, low = rows
    old, new = target.old, target.new
    cos, sin, along, across, up = old[6], old[7], old[3] / new[3], old[4] / new[4], old[5] / new[5]
    xx, xy = along * cos * cos + across * sin * sin, (along - across) * cos * sin
    yy = along * sin * sin + across * cos * cos
    start_x, start_y = old[0] - xx * old[0] - xy * old[1], old[1] - xy * old[0] - yy * old[1]
    for index in range(len(rays)):
        result = rays[index]
        if not changed and result.role != HIDDEN:
            continue
        enter, leave = chord(result, new)
        if not enter < min(leave, result.new_reach):
            continue
        step_x, step_y = xx * result.x + xy * result.y, xy * result.x + yy * result.y
        start_z = old[2] + (result.height - new[2]) * up
        reach, surface, meets = (enter + leave) / 2, NONE, False
        for attempt in range(2):
            x, y, z = start_x + step_x * reach, start_y + step_y * reach, start_z + result.slope * up * reach
            distance = math.sqrt(x * x + y * y) + 1e-6
            azimuth, elevation = wrapped(azimuth_of(x, y) - centre), laser_at(lasers, z, 1 / distance)[1]
            row = row_at[int(min(max((elevation - low) * (1 / BIN), 0.0), len(row_at) - 1))]
            nearest = nearest_in_row(rays, starts[row], starts[row + 1], azimuth)
            ray = rays[nearest]
            model = rays[ray.stand_in if ray.stand_in != NONE else nearest]
            if model.role != RETURNED:
                if attempt == 0 or model.role != LOST or meets:
                    surface, meets = NONE, model.role == LOST
                break
            depth = ray.entry + model.reach - model.entry
            if attempt and ray.role == RETURNED:
                beside = rays[
                    min(max(nearest + (1 if azimuth > ray.azimuth else -1), starts[row]), starts[row + 1] - 1)
                ]
                depth += _rise(ray, beside, (azimuth - ray.azimuth) / (beside.azimuth - ray.azimuth))
                row = min(max(row + (1 if elevation > ray.elevation else -1), 0), len(starts) - 2)
                beside = rays[nearest_in_row(rays, starts[row], starts[row + 1], ray.azimuth + 0.0)]
                depth += _rise(ray, beside, (elevation - ray.elevation) / (beside.elevation - ray.elevation))
            reach += (depth - distance) * distance / max(step_x * x + step_y * y, 1e-6)
            reach, surface, meets = min(max(reach, enter), leave), model.surface, True
        if meets and 0 < reach < result.new_reach:
            result.new_reach = result.new_seen = reach
            result.new_owner, result.new_surface = target.owner, surface
