"""Classifies the rays around an object by what they did at its box, and fills in the occluded ones."""

import math
from typing import NamedTuple

from askance.arrays import Floats, Ints
from askance.kernels.jit import kernel
from askance.lidar.perturbations.scaling.rescan.laser_rows import nearest_in_row
from askance.lidar.perturbations.scaling.rescan.rays import NONE, Box, Ray, Rays, box_crossing, in_view

# What a ray did at the old box: it missed it, went through it, returned from the object, gave no return, was
# stopped in front of it, or lies outside the sensor's view.
MISSED, THROUGH, RETURNED, DROPOUT, OCCLUDED, OUT_OF_VIEW = range(6)

_ABOVE_GROUND_M = 0.08
_PATTERN = 6


class Target(NamedTuple):
    """One object and its boxes."""

    owner: int
    #: Its label with a margin, before and after scaling.
    old: Box
    new: Box
    #: The inner part of its label, which the object certainly fills.
    core: Box


@kernel
def find_ground(rays: Rays, box: Box) -> tuple[float, int]:
    """The height of the ground around a box, and a point on it; else the box's floor and NONE."""
    floor, total, count, surface = box[2] - box[5], 0.0, 0, NONE
    radius = math.hypot(box[3], box[4]) + 1
    for index in range(len(rays)):
        ray = rays[index]
        above = ray.height + ray.slope * ray.range_m - floor
        if abs(above) < 0.2 and ray.owner == NONE and ray.surface != NONE:
            x, y = ray.x * ray.range_m - box[0], ray.y * ray.range_m - box[1]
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
        ray.entry, leave = box_crossing(ray, old)
        ray.role = MISSED if ray.entry >= leave else THROUGH
        if ray.slot == NONE:
            # A missing return amid an occluder is taken for a dropout on that occluder.
            in_front = ray.known_m < (ray.entry if ray.role == THROUGH else nearest)
            ray.range_m = ray.known_m = ray.known_m if in_front else math.inf
        if ray.owner == target.owner and ray.surface != NONE:
            if ray.height + ray.slope * ray.range_m > ground + _ABOVE_GROUND_M:
                ray.role = RETURNED
            else:
                ray.owner = NONE
        elif ray.role == THROUGH and ray.known_m < ray.entry:
            enter, leave = box_crossing(ray, core)
            ray.role = OCCLUDED if enter < leave else THROUGH
        elif ray.slot == NONE:
            if not in_view(ray, ray.entry + 0.0 if ray.role == THROUGH else distance, view):
                enter, leave = box_crossing(ray, core)
                ray.role, ray.range_m, ray.known_m = OUT_OF_VIEW if enter < leave else MISSED, 0, 0
            elif ray.role == THROUGH:
                ray.role = DROPOUT
        ray.new_range_m, ray.new_known_m = ray.range_m, ray.known_m
        ray.new_owner, ray.new_surface = ray.owner, ray.surface


@kernel
def observed(ray: Ray) -> bool:
    return bool(RETURNED <= ray.role <= DROPOUT)


@kernel
def _donors_from_row(rays: Rays, first: int, stop: int) -> None:
    edge = NONE
    for index in range(first, stop):
        edge = index if observed(rays[index]) else edge
        rays[index].donor = edge if rays[index].role >= OCCLUDED else index
    edge = NONE
    for index in range(stop - 1, first - 1, -1):
        ray = rays[index]
        edge = index if observed(ray) else edge
        if edge != NONE and (ray.donor == NONE or edge - index < index - ray.donor):
            ray.donor = edge
        if ray.role >= OCCLUDED and ray.donor != NONE:
            # Mirroring a few rays, not repeating one, keeps the share of them that return.
            away = ray.donor - index
            mirrored = ray.donor + (abs(away) - 1) % _PATTERN * (1 if away > 0 else -1)
            if first <= mirrored < stop and observed(rays[mirrored]):
                ray.donor = mirrored


@kernel
def _donors_from_other_row(rays: Rays, starts: Ints, row: int, other: int) -> None:
    for index in range(starts[row], starts[row + 1]):
        ray = rays[index]
        if ray.donor == NONE:
            beside = rays[nearest_in_row(rays, starts[other], starts[other + 1], ray.azimuth + 0.0)]
            if beside.role >= RETURNED:
                ray.donor = beside.donor


@kernel
def choose_donors(rays: Rays, starts: Ints) -> None:
    """Give each ray that did not reach the object a donor that did: in its row, else above, else below."""
    rows = len(starts) - 1
    for row in range(rows):
        _donors_from_row(rays, starts[row], starts[row + 1])
    for row in range(rows - 2, -1, -1):
        _donors_from_other_row(rays, starts, row, row + 1)
    for row in range(1, rows):
        _donors_from_other_row(rays, starts, row, row - 1)
