"""Measures the road in a scan: how the scan is tilted against it, and how far below the origin it lies."""

from typing import NamedTuple

import numpy as np

from askance.arrays import Floats

_CELL_M, _ON_PLANE_M, _TRIALS = 2.0, 0.1, 200


class RoadPlane(NamedTuple):
    #: The turns about x and then y that make the road level.
    roll_degrees: float
    pitch_degrees: float
    #: The road's z after those turns.
    z_m: float


def road_plane(points: Floats) -> RoadPlane:
    """RANSAC on the lowest point of each cell near the origin. Some cells show only a roof or a wall."""
    ranges_m = np.hypot(points[:, 0], points[:, 1])
    near = points[ranges_m <= np.quantile(ranges_m, 0.8), :3].astype(float)
    near = near[np.argsort(near[:, 2])]
    _, lowest = np.unique(np.floor(near[:, :2] / _CELL_M) @ [1, 1j], return_index=True)
    places, heights = np.column_stack([near[lowest, :2], np.ones(len(lowest))]), near[lowest, 2]
    triples = np.random.default_rng(0).integers(len(lowest), size=(_TRIALS, 3))
    planes = np.linalg.pinv(places[triples]) @ heights[triples, None]
    above_m = heights - planes[..., 0] @ places.T
    on_plane = np.abs(above_m) <= _ON_PLANE_M
    # Nothing lies below a road.
    road = on_plane[np.argmax(on_plane.sum(axis=1) - (above_m < -3 * _ON_PLANE_M).sum(axis=1))]
    along_x, along_y, z_m = np.linalg.lstsq(places[road], heights[road], rcond=None)[0]
    roll, pitch = np.degrees([np.arctan(-along_y), np.arctan2(along_x, np.hypot(along_y, 1))])
    return RoadPlane(float(roll), float(pitch), float(z_m / np.linalg.norm([along_x, along_y, 1])))
