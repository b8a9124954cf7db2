"""Scans of box-shaped cars by a spinning sensor, and a detector for them that reads no intensity."""

import numpy as np
from scipy import ndimage

from askance.lidar import Detections
from tests.support.formats import Frame
from tests.support.toy_detector import GROUND_Z, USUAL_SIZE

ELEVATIONS = np.radians(np.linspace(1, -17, 32))


def spinning_scan(boxes, degrees=(-35, 35), columns=100):
    """A point for each of 32 beams in each column, so point i is of beam i % 32. A wall stands at 60 m."""
    up, round_ = (
        grid.ravel() for grid in np.meshgrid(ELEVATIONS, np.radians(np.linspace(*degrees, columns)))
    )
    rays = np.column_stack([np.cos(up) * np.cos(round_), np.cos(up) * np.sin(round_), np.sin(up)])
    ranges = np.minimum(np.where(up < 0, GROUND_Z / rays[:, 2], np.inf), 60)
    for box in boxes:
        faces = (box[:3] + np.array([[-0.49], [0.49]]) * box[3:6])[:, None] / rays
        entry, leaving = faces.min(axis=0).max(axis=1), faces.max(axis=0).min(axis=1)
        ranges = np.where((entry > 0) & (entry < leaving), np.minimum(entry, ranges), ranges)
    return np.column_stack([rays * ranges[:, None], np.full(len(rays), 0.4)]).astype(np.float32)


def spinning_drives(drives=2, frames=1):
    rng = np.random.default_rng(0)

    def frame():
        places = np.array([[9.0, 2.4], [14, -3.5]]) + rng.uniform(0, 0.3, (2, 2))
        boxes = np.array([[*place, GROUND_Z + USUAL_SIZE[2] / 2, *USUAL_SIZE, 0] for place in places])
        return Frame(spinning_scan(boxes), boxes)

    return [[frame() for _ in range(frames)] for _ in range(drives)]


class ClusterDetector:
    """Puts a car of the usual size behind the near corner of each tall cluster, level with its top."""

    fields = ("x", "y", "z")
    crops_to_view = True

    def detect(self, cloud):
        xyz = cloud[(np.abs(cloud[:, :2]) < 29).all(axis=1), :3].astype(float)
        cells = tuple(((xyz[:, :2] + 30.013) // 0.5).astype(int).T)
        tops, bottoms = np.full((120, 120), -np.inf), np.full((120, 120), np.inf)
        np.maximum.at(tops, cells, xyz[:, 2])
        np.minimum.at(bottoms, cells, xyz[:, 2])
        grid, count = ndimage.label(ndimage.binary_dilation(tops - bottoms > 0.5))
        groups = np.where((tops - bottoms > 0.5)[cells], grid[cells], 0)
        boxes, scores = [], []
        for group in (xyz[groups == number] for number in range(1, count + 1)):
            low, high = group.min(axis=0), group.max(axis=0)
            y = high[1] - 0.9 if high[1] > 0 else low[1] + 0.9
            boxes.append([low[0] + 2, y, high[2] - 0.75, *USUAL_SIZE, 0])
            scores.append(0.6 + (len(group) + len(cloud)) % 30 / 100)
        return Detections.checked(boxes, scores, ["Car"] * len(boxes))

    def __call__(self, clouds):
        return [self.detect(cloud) for cloud in clouds]
