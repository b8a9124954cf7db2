"""What an object uncovers: its rays end on whatever their neighbours saw behind it."""

import math

import numpy as np

from askance.arrays import Ints
from askance.kernels.jit import kernel
from askance.lidar.perturbations.scaling.rescan.rays import NONE, Ray, Rays, as_int
from askance.lidar.perturbations.scaling.rescan.roles import RETURNED, observed
from askance.lidar.perturbations.scaling.rescan.rows import nearest_in_row

# So many rays in a row without a return are open sky, not dropouts.
_SKY_RAYS = 3
_SKY = -2
# Nothing says that ground farther than this would return a ray.
_GROUND_REACH_M = 50.0
_ONE_SURFACE = 0.8
_LOW_M = 0.4


@kernel
def _witness(ray: Ray, index: int, witness: int, silent: int) -> tuple[int, int]:
    """The last return from the background along a row (or `_SKY`, or NONE), and the silent rays since."""
    if observed(ray):
        return witness, silent
    if ray.reach == math.inf:
        return _SKY if silent + 1 >= _SKY_RAYS else witness, silent + 1
    return (index, 0) if ray.owner == NONE and ray.surface != NONE else (witness, silent)


@kernel
def _from_row(rays: Rays, ray: Ray, left: int, right: int, ground: float) -> tuple[float, int]:
    """The reach and surface of the ground, or of a wall that shows on both sides, as one laser saw it."""
    one, other = rays[left if left >= 0 else right], rays[right if right >= 0 else left]
    share = (ray.azimuth - one.azimuth) / (other.azimuth - one.azimuth + 1e-9)
    nearer = one if share < 0.5 else other
    if min(left, right) >= 0 and _ONE_SURFACE < one.reach / other.reach < 1 / _ONE_SURFACE:
        # Along a row, the inverse of the distance to a plane is nearly linear.
        return one.reach * other.reach / ((1 - share) * other.reach + share * one.reach), nearer.surface
    for witness in (nearer, one, other):
        if witness.height + witness.slope * witness.reach < ground + _LOW_M:
            return witness.reach + 0.0, witness.surface
    return math.inf, NONE


@kernel
def uncover(rays: Rays, starts: Ints, ground: float, ground_surface: int) -> None:
    """End the object's rays where they would end without it."""
    rights, top = np.zeros(len(rays), np.int64), len(starts) - 2
    for row in range(top, -1, -1):
        witness, silent = as_int(NONE), as_int(0)
        for index in range(starts[row + 1] - 1, starts[row] - 1, -1):
            witness, silent = _witness(rays[index], index, witness, silent)
            rights[index] = witness
        witness, silent = as_int(NONE), as_int(0)
        for index in range(starts[row], starts[row + 1]):
            ray = rays[index]
            witness, silent = _witness(ray, index, witness, silent)
            if not observed(ray):
                continue
            ray.new_seen = seen = ray.reach if ray.role == RETURNED else ray.entry
            left = NONE if witness >= 0 and rays[witness].reach <= seen else witness
            right = NONE if rights[index] >= 0 and rays[rights[index]].reach <= seen else rights[index]
            reach, surface = math.inf, NONE
            if max(left, right) >= 0:
                reach, surface = _from_row(rays, ray, left, right, ground)
            if surface == NONE and _SKY not in (left, right):
                to_ground = (ground - ray.height) / ray.slope
                if seen < to_ground < _GROUND_REACH_M:
                    reach, surface = to_ground, ray.surface if ground_surface == NONE else ground_surface
            if row < top:
                # What stands behind the object, and shows above it, goes on down to the ground.
                above = rays[nearest_in_row(rays, starts[row + 1], starts[row + 2], ray.azimuth + 0.0)]
                standing = above.new_owner == NONE and above.new_surface != NONE and above.new_reach > seen
                hides = surface == NONE or above.new_reach < _ONE_SURFACE * reach
                if standing and hides and ray.height + ray.slope * above.new_reach > ground + _LOW_M / 2:
                    reach, surface = above.new_reach, above.new_surface
            ray.new_reach, ray.new_owner, ray.new_surface = reach, NONE, surface
