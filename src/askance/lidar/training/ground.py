"""The height of the ground under any place in a scan, for standing pasted objects on it."""

from dataclasses import dataclass

import numpy as np

from askance.arrays import Floats

_CELL_M, _REACH_M = 2.0, 100.0
# Each round of the fit drops outliers, such as roofs and treetops that are the lowest point of their cell.
_TOLERANCES_M = (1.0, 0.5, 0.3, 0.3)
_NEIGHBOURHOOD_M = 2.0


def _with_ones(points_xy: Floats) -> Floats:
    return np.column_stack([points_xy[:, :2], np.ones(len(points_xy))])


@dataclass(frozen=True, eq=False)
class Ground:
    """A fitted plane, corrected locally by the ground points nearby."""

    plane: Floats
    #: (N, 3): x and y of a ground point, and its height over the plane.
    residuals: Floats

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
        points_xy, plane = _with_ones(lowest), np.array([0, 0, np.quantile(lowest[:, 2], 0.3)])
        for tolerance in _TOLERANCES_M:
            level = np.abs(lowest[:, 2] - points_xy @ plane) < tolerance
            if level.sum() < 3:
                return None
            plane = np.linalg.lstsq(points_xy[level], lowest[level, 2])[0]
        lowest[:, 2] -= points_xy @ plane
        return cls(plane, lowest[level].astype(np.float32))

    def heights(self, points_xy: Floats) -> Floats:
        """The ground's z at the x and y of (N, 2 or more) points."""
        x, y = points_xy[:, :2].astype(np.float32).T[:, :, None]
        squares = (x - self.residuals[:, 0]) ** 2 + (y - self.residuals[:, 1]) ** 2
        weights = np.exp(-np.minimum(squares / _NEIGHBOURHOOD_M**2, 30))
        corrections = weights @ self.residuals[:, 2] / (weights.sum(axis=1) + 1e-3)
        return np.asarray(_with_ones(points_xy) @ self.plane + corrections)
