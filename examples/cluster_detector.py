"""A detector without a network: it clusters what stands on the road, and fits a car of usual size to it.

askance lidar audit DATA --model python:examples/cluster_detector.py:ClusterDetector --out audit
"""

import numpy as np
from scipy import ndimage

CAR_M = np.array([3.9, 1.63, 1.53])
CELL_M, REACH_M = 0.4, 48.0
YAWS = np.radians(np.arange(-44, 46, 3))


def ground_plane(points):
    """(a, b, c) of z = a·x + b·y + c, starting from a sensor 1.73 m above level ground."""
    sample, plane = points[::16], np.array([0, 0, -1.73])
    rows = np.column_stack([sample[:, :2], np.ones(len(sample))])
    for tolerance in (0.4, 0.15):
        near = abs(sample[:, 2] - rows @ plane) < tolerance
        if near.sum() > 10:
            plane = np.linalg.lstsq(rows[near], sample[near, 2])[0]
    return plane


def clusters(xy):
    """The rows of each group of points whose grid cells touch."""
    cells = ((xy + REACH_M) / CELL_M).astype(int)
    grid = np.zeros(cells.max(axis=0, initial=0) + 1, bool)
    grid[tuple(cells.T)] = True
    labels = ndimage.label(grid, np.ones((3, 3)))[0][tuple(cells.T)]
    return [rows for (rows,) in ndimage.value_indices(labels).values()] if len(xy) else []


def fit_car(xy):
    """The centre and yaw of a car whose near sides these points lie on; None if they are no such shape."""
    turned = (xy @ [1, 1j])[:, None] * np.exp(-1j * YAWS)
    sides = np.stack([turned.real, turned.imag])
    low, high = sides.min(axis=1), sides.max(axis=1)
    to_edge = np.minimum(sides - low[:, None], high[:, None] - sides).min(axis=0)
    best = to_edge.mean(axis=0).argmin()
    low, high = low[:, best], high[:, best]
    extent = high - low
    if not 1.1 < extent.max() < 5.5 or extent.min() > 2.3:
        return None
    # A lone short side is a car's end.
    lengthwise = extent.argmax() if extent.max() > 2.3 else abs(low + high).argmax()
    size = CAR_M[:2] if lengthwise == 0 else CAR_M[1::-1]
    centre = np.where(low > 0, low + size / 2, np.where(high < 0, high - size / 2, (low + high) / 2))
    centre = (centre @ [1, 1j]) * np.exp(1j * YAWS[best])
    return centre.real, centre.imag, YAWS[best] + lengthwise * np.pi / 2


class ClusterDetector:
    name = "cluster"
    classes = ("Car",)

    def __call__(self, clouds):
        return [self.detect(cloud) for cloud in clouds]

    def detect(self, points):
        plane = ground_plane(points)
        heights = points[:, 2] - points[:, :2] @ plane[:2] - plane[2]
        standing = (heights > 0.35) & (abs(points[:, 0]) < REACH_M) & (abs(points[:, 1]) < REACH_M)
        xy, heights = points[standing, :2], heights[standing]
        boxes, scores = [], []
        for rows in clusters(xy):
            if (
                len(rows) >= 15
                and 0.7 < heights[rows].max() < 2
                and (car := fit_car(xy[rows[:: len(rows) // 60 + 1]]))
            ):
                x, y, yaw = car
                boxes.append([x, y, plane @ [x, y, 1] + CAR_M[2] / 2, *CAR_M, yaw])
                scores.append(len(rows) / (len(rows) + 50))
        return {
            "boxes": np.reshape(boxes, (-1, 7)),
            "scores": np.array(scores),
            "labels": ["Car"] * len(boxes),
        }
