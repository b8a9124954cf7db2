"""Estimates the background behind an object, from what the neighbouring rays hit."""

import math

import numpy as np

from askance.arrays import Ints
from askance.kernels.jit import kernel
from askance.lidar.perturbations.scaling.rescan.laser_rows import nearest_in_row
from askance.lidar.perturbations.scaling.rescan.ray_roles import RETURNED, observed
from askance.lidar.perturbations.scaling.rescan.rays import NONE, Ray, Rays, as_int

# This many consecutive rays without a return are taken for open sky, not for dropouts.
_SKY_RAYS = 3
_SKY = -2
# Ground beyond this range may give no return, so none is made up there.
_GROUND_RANGE_M = 50.0
_ONE_SURFACE = 0.8
_LOW_M = 0.4


@kernel
def _last_background(ray: Ray, index: int, behind: int, gap: int) -> tuple[int, int]:
    """Update the index of a row's last background return (or `_SKY`, NONE), and the empty rays since."""
    if observed(ray):
        return behind, gap
    if ray.range_m == math.inf:
        return _SKY if gap + 1 >= _SKY_RAYS else behind, gap + 1
    return (index, 0) if ray.owner == NONE and ray.surface != NONE else (behind, gap)


@kernel
def _from_row(rays: Rays, ray: Ray, left: int, right: int, ground: float) -> tuple[float, int]:
    """The range and surface behind `ray`, from the same laser's returns on the ground or on a wall."""
    one, other = rays[left if left >= 0 else right], rays[right if right >= 0 else left]
    share = (ray.azimuth - one.azimuth) / (other.azimuth - one.azimuth + 1e-9)
    nearer = one if share < 0.5 else other
    if min(left, right) >= 0 and _ONE_SURFACE < one.range_m / other.range_m < 1 / _ONE_SURFACE:
        # Along a row, the inverse of the distance to a plane is nearly linear.
        range_m = one.range_m * other.range_m / ((1 - share) * other.range_m + share * one.range_m)
        return range_m, nearer.surface
    for behind in (nearer, one, other):
        if behind.height + behind.slope * behind.range_m < ground + _LOW_M:
            return behind.range_m + 0.0, behind.surface
    return math.inf, NONE


@kernel
def fill_background(rays: Rays, starts: Ints, ground: float, ground_surface: int) -> None:
    """Set each of the object's rays to end where it would if the object were not there."""
    rights, top = np.zeros(len(rays), np.int64), len(starts) - 2
    for row in range(top, -1, -1):
        behind, gap = as_int(NONE), as_int(0)
        for index in range(starts[row + 1] - 1, starts[row] - 1, -1):
            behind, gap = _last_background(rays[index], index, behind, gap)
            rights[index] = behind
        behind, gap = as_int(NONE), as_int(0)
        for index in range(starts[row], starts[row + 1]):
            ray = rays[index]
            behind, gap = _last_background(ray, index, behind, gap)
            if not observed(ray):
                continue
            ray.new_known_m = known_m = ray.range_m if ray.role == RETURNED else ray.entry
            left = NONE if behind >= 0 and rays[behind].range_m <= known_m else behind
            right = NONE if rights[index] >= 0 and rays[rights[index]].range_m <= known_m else rights[index]
            range_m, surface = math.inf, NONE
            if max(left, right) >= 0:
                range_m, surface = _from_row(rays, ray, left, right, ground)
            if surface == NONE and _SKY not in (left, right):
                to_ground = (ground - ray.height) / ray.slope
                if known_m < to_ground < _GROUND_RANGE_M:
                    range_m, surface = to_ground, ray.surface if ground_surface == NONE else ground_surface
            if row < top:
                # A surface that is visible above the object is assumed to continue down to the ground.
                above = rays[nearest_in_row(rays, starts[row + 1], starts[row + 2], ray.azimuth + 0.0)]
                standing = (
                    above.new_owner == NONE and above.new_surface != NONE and above.new_range_m > known_m
                )
                hides = surface == NONE or above.new_range_m < _ONE_SURFACE * range_m
                if standing and hides and ray.height + ray.slope * above.new_range_m > ground + _LOW_M / 2:
                    range_m, surface = above.new_range_m, above.new_surface
            ray.new_range_m, ray.new_owner, ray.new_surface = range_m, NONE, surface
