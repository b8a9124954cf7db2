"""What each ray around an object says about it."""

import math
from typing import NamedTuple

from askance.arrays import Floats, Ints
from askance.kernels.jit import kernel
from askance.lidar.perturbations.scaling.rescan.rays import (
    NONE,
    Box,
    Ray,
    Rays,
    chord,
    in_view,
)
from askance.lidar.perturbations.scaling.rescan.rows import nearest_in_row

# What a ray did at the old box: it missed it, went through it, returned from the object, was lost in it, or
# never got there. One that the sensor does not have, being outside its view, is BLIND.
ASIDE, THROUGH, RETURNED, LOST, HIDDEN, BLIND = range(6)

_ABOVE_GROUND_M = 0.08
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
    nearest = distance - math.hypot(old[3], old[4])
    for index in range(len(rays)):
        ray = rays[index]
        ray.entry, leave = chord(ray, old)
        ray.role = ASIDE if ray.entry >= leave else THROUGH
        if ray.slot == NONE:
            # A gap in something that stands in front of the object was lost there.
            in_front = ray.seen < (ray.entry if ray.role == THROUGH else nearest)
            ray.reach = ray.seen = ray.seen if in_front else math.inf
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
        ray.new_reach, ray.new_seen = ray.reach, ray.seen
        ray.new_owner, ray.new_surface = ray.owner, ray.surface


@kernel
def observed(ray: Ray) -> bool:
    return bool(RETURNED <= ray.role <= LOST)


@kernel
def _stand_ins_from_row(rays: Rays, first: int, stop: int) -> None:
    edge = NONE
    for index in range(first, stop):
        edge = index if observed(rays[index]) else edge
        rays[index].stand_in = edge if rays[index].role >= HIDDEN else index
    edge = NONE
    for index in range(stop - 1, first - 1, -1):
        ray = rays[index]
        edge = index if observed(ray) else edge
        if edge != NONE and (ray.stand_in == NONE or edge - index < index - ray.stand_in):
            ray.stand_in = edge
        if ray.role >= HIDDEN and ray.stand_in != NONE:
            # Mirroring a few rays, not repeating one, keeps the share of them that return.
            away = ray.stand_in - index
            mirrored = ray.stand_in + (abs(away) - 1) % _PATTERN * (1 if away > 0 else -1)
            if first <= mirrored < stop and observed(rays[mirrored]):
                ray.stand_in = mirrored


@kernel
def _stand_ins_from_other_row(rays: Rays, starts: Ints, row: int, other: int) -> None:
    for index in range(starts[row], starts[row + 1]):
        ray = rays[index]
        if ray.stand_in == NONE:
            beside = rays[nearest_in_row(rays, starts[other], starts[other + 1], ray.azimuth + 0.0)]
            if beside.role >= RETURNED:
                ray.stand_in = beside.stand_in


@kernel
def choose_stand_ins(rays: Rays, starts: Ints) -> None:
    """Let each ray that never got to the object copy one that did: in its row, else above it, else below."""
    rows = len(starts) - 1
    for row in range(rows):
        _stand_ins_from_row(rays, starts[row], starts[row + 1])
    for row in range(rows - 2, -1, -1):
        _stand_ins_from_other_row(rays, starts, row, row + 1)
    for row in range(1, rows):
        _stand_ins_from_other_row(rays, starts, row, row - 1)
