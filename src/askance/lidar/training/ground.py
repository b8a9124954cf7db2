"""The height of the ground under any place in a scan, for standing pasted objects on it."""

from dataclasses import dataclass

import numpy as np

from askance.arrays import Floats

_CELL_M, _REACH_M = 2.0, 100.0
# The fit narrows in on the ground, past the roofs and treetops that are the lowest point of their cell.
_TOLERANCES_M = (1.0, 0.5, 0.3, 0.3)
_NEIGHBOURHOOD_M = 2.0


def _with_ones(places: Floats) -> Floats:
    return np.column_stack([places[:, :2], np.ones(len(places))])


@dataclass(frozen=True, eq=False)
class Ground:
    """A plane, bent to meet the ground points near it."""

    plane: Floats
    #: (N, 3): x and y of a ground point, and its height over the plane.
    bumps: Floats

    @classmethod
    def of(cls, points: Floats) -> "Ground | None":
        """None if the scan shows too little ground."""
        near = points[np.maximum(np.abs(points[:, 0]), np.abs(points[:, 1])) < _REACH_M, :3]
        side = int(2 * _REACH_M / _CELL_M) + 1
        cells = ((near[:, :2] + _REACH_M) / _CELL_M).astype(np.int64) @ (side, 1)
        floors = np.full(side * side, np.inf, np.float32)
        np.minimum.at(floors, cells, near[:, 2])
        lowest = near[near[:, 2] == floors[cells]].astype(np.float64)
        if len(lowest) < 3:
            return None
        places, plane = _with_ones(lowest), np.array([0, 0, np.quantile(lowest[:, 2], 0.3)])
        for tolerance in _TOLERANCES_M:
            level = np.abs(lowest[:, 2] - places @ plane) < tolerance
            if level.sum() < 3:
                return None
            plane = np.linalg.lstsq(places[level], lowest[level, 2])[0]
        lowest[:, 2] -= places @ plane
        return cls(plane, lowest[level].astype(np.float32))

    def heights(self, places: Floats) -> Floats:
        """The ground's z at (N, 2 or more) places."""
        x, y = places[:, :2].astype(np.float32).T[:, :, None]
        squares = (x - self.bumps[:, 0]) ** 2 + (y - self.bumps[:, 1]) ** 2
        weights = np.exp(-np.minimum(squares / _NEIGHBOURHOOD_M**2, 30))
        bends = weights @ self.bumps[:, 2] / (weights.sum(axis=1) + 1e-3)
        return np.asarray(_with_ones(places) @ self.plane + bends)
