"""Tiny stated scenes, and a detector for them whose failures can be worked out by hand.

Each car is a lattice of points that fills its box. The detector groups points by their intensity, which
marks the car, fits a box to each group, and follows only a share of any change from the usual size.
"""

import numpy as np

from askance.lidar import Detections
from askance.lidar.datasets.kitti.camera import Camera

USUAL_SIZE = np.array([4.0, 1.8, 1.5])
GROUND_Z = -1.7
CAMERA = Camera(
    np.array([[720.0, 0, 620, 0], [0, 720, 180, 0], [0, 0, 1, 0]]),
    np.array([[0.0, -1, 0, 0], [0, 0, -1, -0.1], [1, 0, 0, -0.3], [0, 0, 0, 1]]),
    (1240, 360),
)
_FILL = 0.98


def car_points(box, mark=0.5):
    steps = np.linspace(-_FILL / 2, _FILL / 2, 4)
    local = np.stack(np.meshgrid(steps, steps, steps), -1).reshape(-1, 3) * box[3:6]
    cos, sin = np.cos(box[6]), np.sin(box[6])
    xyz = local @ np.array([[cos, sin, 0], [-sin, cos, 0], [0, 0, 1]]) + box[:3]
    return np.column_stack([xyz, np.full(len(xyz), mark)]).astype(np.float32)


def toy_frame(rng, cars=3, spread=0.0):
    """Points and boxes: level cars, one behind another, on a grid of road points."""
    boxes = np.zeros((cars, 7))
    boxes[:, 3:6] = USUAL_SIZE * np.exp(rng.normal(0, spread, (cars, 1)))
    boxes[:, 0] = 15 + 14 * np.arange(cars) + rng.uniform(0, 2, cars)
    boxes[:, 1] = rng.uniform(-3, 3, cars)
    boxes[:, 2] = GROUND_Z + boxes[:, 5] / 2
    road = [(x, y, GROUND_Z - 0.02, 0) for x in range(10, 60, 2) for y in range(-6, 7, 2)]
    clouds = [car_points(box, (index + 1) / 100) for index, box in enumerate(boxes)]
    return np.concatenate([*clouds, np.array(road, np.float32)]), boxes


def write_toy_kitti(root, frames=6, cars=3, spread=0.0, seed=0, drives=None, name="Car"):
    rng = np.random.default_rng(seed)
    for folder in ("training/velodyne", "training/label_2", "training/calib", "ImageSets"):
        (root / folder).mkdir(parents=True)
    frame_ids = [f"{index:06d}" for index in range(frames)]
    for frame_id in frame_ids:
        points, boxes = toy_frame(rng, cars, spread)
        points.tofile(root / f"training/velodyne/{frame_id}.bin")
        (root / f"training/label_2/{frame_id}.txt").write_text(CAMERA.rows(np.full(cars, name), boxes).text())
        (root / f"training/calib/{frame_id}.txt").write_text(CAMERA.text())
    (root / "ImageSets/val.txt").write_text("\n".join(frame_ids))
    if drives:
        lines = (f"{frame_id} drive{index * drives // frames}\n" for index, frame_id in enumerate(frame_ids))
        (root / "drives.txt").write_text("".join(lines))
    return root


class ToyDetector:
    """With `following` 0 it always draws the usual size; with 1 it is perfect."""

    def __init__(self, following=0.0, label="Car"):
        self.following, self.label = following, label

    def detect(self, cloud):
        boxes = []
        for mark in np.unique(cloud[cloud[:, 3] > 0, 3]):
            xyz = cloud[cloud[:, 3] == mark, :3].astype(float)
            low, high = xyz.min(axis=0), xyz.max(axis=0)
            size = USUAL_SIZE * (np.maximum(high - low, 0.01) / _FILL / USUAL_SIZE) ** self.following
            boxes.append([*(low + high) / 2, *size, 0])
        return Detections.checked(boxes, [0.9] * len(boxes), [self.label] * len(boxes))

    def __call__(self, clouds):
        return [self.detect(cloud) for cloud in clouds]


def rigid():
    return ToyDetector(0.0)


def perfect():
    return ToyDetector(1.0)
