"""Small scenes, networks and object databases for training in tests."""

import pickle

import numpy as np

from askance.lidar.networks import stock_settings
from tests.support.networks import small_settings
from tests.support.toy_detector import CAMERA, GROUND_Z, USUAL_SIZE, car_points

ARCHITECTURES = ("compact", "pointpillars", "second", "parta2")


def trainable_settings(architecture):
    """Cars alone, in a range of 12.8 × 12.8 m."""
    shared = {"classes": ("Car",), "bounds_m": (6.4, -6.4, -3, 19.2, 6.4, 1), "crops_to_view": False}
    if architecture == "compact":
        return stock_settings("compact").changed(
            **shared, map_widths=(8, 12, 12), point_width=16, points_per_box=16
        )
    small = small_settings(architecture)
    return small.changed(**shared, anchors=small.anchors[:1])


def road(step_m=1.0):
    x, y = np.meshgrid(np.arange(7, 19, step_m), np.arange(-6, 6, step_m))
    return np.column_stack([x.ravel(), y.ravel(), np.full((x.size, 2), (GROUND_Z - 0.02, 0))]).astype("f4")


def car_at(rng, x, y):
    size = USUAL_SIZE * rng.uniform(0.9, 1.1)
    return np.array([x, y, GROUND_Z + size[2] / 2, *size, rng.uniform(-0.4, 0.4) + np.pi * rng.integers(2)])


def write_yard(root, frames=4, seed=0):
    """A KITTI root whose frames hold two cars each, of various sizes and yaws, close to the sensor."""
    rng = np.random.default_rng(seed)
    for folder in ("velodyne", "label_2", "calib"):
        (root / "training" / folder).mkdir(parents=True)
    for frame in range(frames):
        boxes = np.array([car_at(rng, rng.uniform(10, 16), side * rng.uniform(2, 4)) for side in (-1, 1)])
        np.concatenate([*map(car_points, boxes), road()]).tofile(root / f"training/velodyne/{frame:06d}.bin")
        (root / f"training/label_2/{frame:06d}.txt").write_text(CAMERA.rows(np.full(2, "Car"), boxes).text())
        (root / f"training/calib/{frame:06d}.txt").write_text(CAMERA.text())
    return root


def write_database(root, count=20, seed=0, **extra):
    """OpenPCDet's layout, with cars cut from a road a metre higher."""
    rng, records = np.random.default_rng(seed), []
    (root / "gt_database").mkdir(parents=True)
    for index in range(count):
        box = car_at(rng, rng.uniform(9, 17), rng.uniform(-5, 5))
        box[2] += 1
        points = car_points(box, 0.75) - np.float32([*box[:3], 0])
        points.tofile(root / (path := f"gt_database/{index}.bin"))
        records.append({"path": path, "box3d_lidar": box, "num_points_in_gt": len(points), **extra})
    (root / "kitti_dbinfos_train.pkl").write_bytes(pickle.dumps({"Car": records}))
    return root
