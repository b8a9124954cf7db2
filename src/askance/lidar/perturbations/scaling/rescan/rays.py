"""Recovers the ray behind each point. All coordinates are relative to the sensor's origin."""

import math
from collections.abc import Callable
from typing import Any, TypeAlias, cast

import numpy as np

from askance.arrays import Array, Floats
from askance.kernels.jit import kernel

NONE = -1
# Numba compiles a kernel once more for each constant that it is called with, unless that is converted first.
as_int = cast(Callable[[Any], int], np.int64)

RAY = np.dtype(
    [
        ("azimuth", np.float32),
        # The same for all rays of one laser, and in the order of the lasers.
        ("elevation", np.float32),
        # At a horizontal distance d, the ray is at (d·x, d·y, height + d·slope).
        ("x", np.float32),
        ("y", np.float32),
        ("height", np.float32),
        ("slope", np.float32),
        # The horizontal distance at which it ends; infinite if nothing is known to stop it.
        ("range_m", np.float32),
        # How far the real scan shows it to go. Any range beyond that is an estimate.
        ("known_m", np.float32),
        # The object that it ends on.
        ("owner", np.int32),
        # The point from which it copies surface fields such as intensity; NONE if it has no return.
        ("surface", np.int32),
        # The point from which it copies laser fields such as ring: its own, or the same laser's nearest.
        ("source", np.int32),
        # Its place in the table of all rays, and the next ray of that table at about the same azimuth.
        ("slot", np.int32),
        ("next", np.int32),
        ("changed", np.bool_),
        # The rest is for the object being rescanned: the ray's role, where it enters the old box, the ray
        # that it copies if it was occluded, and how it ends once the object is scaled.
        ("role", np.int8),
        ("entry", np.float32),
        ("donor", np.int32),
        ("new_range_m", np.float32),
        ("new_known_m", np.float32),
        ("new_owner", np.int32),
        ("new_surface", np.int32),
    ],
    align=True,
)
Ray: TypeAlias = Any
Rays: TypeAlias = Array

#: The heights of the upper and lower lasers above the origin, and the slope that divides the two blocks.
Lasers: TypeAlias = tuple[float, float, float]
#: A box's centre, its half sides, and the cosine and sine of its yaw.
Box: TypeAlias = tuple[float, float, float, float, float, float, float, float]

_HEIGHT_STEP_M, _HEIGHTS, _LEVEL = 0.02, 32, 15
_SLOPE_BIN, _SLOPE_BINS, _LOWEST_SLOPE = 0.001, 1000, -0.65
_TYPICAL_RANGE_M = 10.0


@kernel
def azimuth_of(x: float, y: float) -> float:
    """atan2(y, x) within 2e-5, at a fraction of its cost (Abramowitz and Stegun, 4.4.49)."""
    ratio = min(abs(x), abs(y)) / max(abs(x), abs(y), 1e-30)
    square = ratio * ratio
    angle = ratio * (
        0.999866 + square * (-0.3302995 + square * (0.180141 + square * (-0.085133 + square * 0.0208351)))
    )
    angle = math.pi / 2 - angle if abs(y) > abs(x) else angle
    angle = math.pi - angle if x < 0 else angle
    return -angle if y < 0 else angle


@kernel
def wrapped(angle: float) -> float:
    return angle - math.tau if angle > math.pi else angle + math.tau if angle < -math.pi else angle


@kernel
def laser_at(lasers: Lasers, z: float, inverse_range: float) -> tuple[float, float]:
    """The height and the elevation of the laser that measured a point."""
    upper, lower, divide = lasers
    height = upper if (z - upper) * inverse_range > divide else lower
    return height, (z - height) * inverse_range + (height - upper) * (1 / _TYPICAL_RANGE_M)


@kernel
def _pairs_on_cones(points: Floats, origin: Floats) -> Floats:
    """For each slope and height of the lasers, how many pairs of points share a cone up to that slope."""
    pairs = np.zeros((_SLOPE_BINS, _HEIGHTS), np.float32)
    for row in range(len(points)):
        x, y, z = points[row, 0] - origin[0], points[row, 1] - origin[1], points[row, 2] - origin[2]
        inverse_range = 1 / _SLOPE_BIN / math.sqrt(x * x + y * y + 0.01)
        place, fall = z * inverse_range - _LOWEST_SLOPE / _SLOPE_BIN, _HEIGHT_STEP_M * inverse_range
        for height in range(_HEIGHTS):
            lowered = place - (height - _LEVEL) * fall
            if 1 <= lowered < _SLOPE_BINS - 1:
                pairs[np.uint32(lowered), height] += np.float32(1)
    for place in range(1, _SLOPE_BINS - 1):
        below, here, above = pairs[place - 1], pairs[place], pairs[place + 1]
        for height in range(_HEIGHTS):
            here[height] = below[height] + here[height] * (here[height] - np.float32(1) + above[height])
    return pairs[:-1]


@kernel
def find_lasers(sample: Floats, origin: Floats) -> Lasers:
    """Estimate the lasers' heights: those from which the `sample` of points lies on the fewest cones.

    KITTI's two blocks of lasers sit 0.2 and 0.12 m above its origin, which at 10 m is three beams' worth.
    """
    pairs = _pairs_on_cones(sample, origin)
    totals, most, upper, lower, divide = pairs[-1], 0.0, _LEVEL, _LEVEL, 0
    for place in range(0, len(pairs), 2):
        below, best = pairs[place], 0
        for height in range(_HEIGHTS):
            best = height if below[height] >= below[best] else best
            # A second block must fit its rays clearly better than the first, or it would follow noise.
            gain = below[best] - 1.1 * below[height] - 0.05 * len(sample)
            if totals[height] + max(gain, 0.0) > most:
                most, divide = totals[height] + max(gain, 0.0), place
                upper, lower = height, best if gain > 0 else height
    if most <= 1.1 * totals[_LEVEL] + 0.5 * len(sample):
        return 0.0, 0.0, 0.0
    dividing_slope = _LOWEST_SLOPE + (divide - 1) * _SLOPE_BIN
    return (upper - _LEVEL) * _HEIGHT_STEP_M, (lower - _LEVEL) * _HEIGHT_STEP_M, dividing_slope


@kernel
def ray_from_point(ray: Ray, points: Floats, row: int, origin: Floats, lasers: Lasers) -> None:
    """Fill in `ray` as the one that measured `points[row]`."""
    x, y, z = points[row, 0] - origin[0], points[row, 1] - origin[1], points[row, 2] - origin[2]
    ray.range_m = ray.known_m = range_m = max(math.sqrt(x * x + y * y), 1e-6)
    inverse_range = 1 / range_m
    ray.azimuth, ray.x, ray.y = azimuth_of(x, y), x * inverse_range, y * inverse_range
    ray.height, ray.elevation = laser_at(lasers, z, inverse_range)
    ray.slope = (z - ray.height) * inverse_range
    ray.surface = ray.source = row
    ray.owner, ray.slot, ray.changed = NONE, NONE, False


@kernel
def in_view(ray: Ray, range_m: float, view: Floats) -> bool:
    """Whether a ray, at a horizontal range, is inside all of the (K, 4) planes."""
    x, y, z = ray.x * range_m, ray.y * range_m, ray.height + ray.slope * range_m
    for plane in range(len(view)):
        if view[plane, 0] * x + view[plane, 1] * y + view[plane, 2] * z + view[plane, 3] < 0:
            return False
    return True


@kernel
def box_crossing(ray: Ray, box: Box) -> tuple[float, float]:
    """The ranges at which a ray enters and leaves a box. It misses the box unless the first is smaller."""
    cos, sin = box[6], box[7]
    per_along, per_across = 1 / (ray.x * cos + ray.y * sin + 1e-30), 1 / (ray.y * cos - ray.x * sin + 1e-30)
    per_up = 1 / (ray.slope + 1e-30)
    along, across = (box[0] * cos + box[1] * sin) * per_along, (box[1] * cos - box[0] * sin) * per_across
    up = (box[2] - ray.height) * per_up
    half_along, half_across, half_up = abs(box[3] * per_along), abs(box[4] * per_across), abs(box[5] * per_up)
    return (
        max(along - half_along, across - half_across, up - half_up, 0.0),
        min(along + half_along, across + half_across, up + half_up),
    )
