"""The rays that an attacker's laser reaches: those within some degrees of one bearing."""

import math

import numpy as np

from askance.arrays import Floats, Mask
from askance.kernels.jit import kernel


@kernel
def in_sector(points: Floats, origin: Floats, bearing: float, width: float) -> Mask:
    """Whether each point is within half of `width` (at most π) of `bearing`, seen from above `origin`."""
    cos, sin, slope = math.cos(bearing), math.sin(bearing), math.tan(width / 2)
    inside = np.empty(len(points), np.bool_)
    for row in range(len(points)):
        x, y = points[row, 0] - origin[0], points[row, 1] - origin[1]
        inside[row] = abs(y * cos - x * sin) < slope * (x * cos + y * sin)
    return inside


def bearing_of(place: Floats, origin: Floats) -> float:
    return math.atan2(place[1] - origin[1], place[0] - origin[0])
