"""Waymo at its real sizes, on generated data: range images to points beside NumPy, and scoring."""

import numpy as np
from scipy.spatial.transform import Rotation
from timing import median_seconds, print_comparison, print_machine

from askance.lidar import Detections
from askance.lidar.datasets import FrameResampling
from askance.lidar.datasets.waymo.range_images import Laser, PixelPoses, range_image_points
from askance.lidar.datasets.waymo.scoring import SplitLabels, score_frames
from askance.metrics.intervals import Resampling

HEIGHT, WIDTH = 64, 2650
FRAMES, LABELS, PREDICTIONS = 4000, 60, 200


def numpy_points(image, laser, motion):
    """The official steps on whole arrays, with an unturned sensor."""
    azimuths, inclinations = np.linspace(np.pi, -np.pi, 2 * WIDTH + 1)[1::2], laser.inclinations[::-1, None]
    level = np.cos(inclinations)
    rays = np.stack(
        np.broadcast_arrays(level * np.cos(azimuths), level * np.sin(azimuths), np.sin(inclinations)), -1
    )
    seen = image[..., 0] > 0
    pixels, poses = image[seen], motion.poses[seen]
    world = Rotation.from_euler("xyz", poses[:, :3]).apply(rays[seen] * pixels[:, :1]) + poses[:, 3:]
    back = motion.vehicle_from_world
    return np.column_stack([world @ back[:3, :3].T + back[:3, 3], pixels[:, 1:]]).astype(np.float32)


def time_range_images(rng):
    image = rng.uniform(-8, 75, (HEIGHT, WIDTH, 4)).astype(np.float32)
    laser = Laser(np.eye(4), np.linspace(-0.31, 0.04, HEIGHT), (-0.31, 0.04))
    work = image, laser, PixelPoses(rng.normal(size=(HEIGHT, WIDTH, 6)).astype(np.float32), np.eye(4))
    np.testing.assert_allclose(range_image_points(*work), numpy_points(*work), atol=1e-3)
    ours, theirs = median_seconds(lambda: range_image_points(*work), lambda: numpy_points(*work))
    print_comparison("The top sensor's range image to points", ours, "NumPy and SciPy", theirs)


def time_scoring(rng):
    boxes = rng.uniform([-75, -75, 0, 4, 1.8, 1.5, -3], [75, 75, 1, 5, 2.2, 2, 3], (FRAMES, LABELS, 7))
    found = [
        Detections(
            frame[rng.integers(LABELS, size=PREDICTIONS)] + rng.normal(0, 0.1, (PREDICTIONS, 7)),
            rng.random(PREDICTIONS),
            np.full(PREDICTIONS, "Vehicle"),
        )
        for frame in boxes
    ]
    ones, intervals = (
        np.ones(FRAMES * LABELS, np.int8),
        FrameResampling(Resampling(200), np.arange(FRAMES) // 20),
    )
    labels = SplitLabels(np.repeat(np.arange(FRAMES), LABELS), boxes.reshape(-1, 7), ones, ones)
    work = labels, intervals, Detections.joined(found), np.arange(FRAMES + 1) * PREDICTIONS, None
    [seconds] = median_seconds(lambda: score_frames(*work), rounds=1)
    print(f"AP, APH and intervals, {FRAMES:,} frames of {PREDICTIONS} boxes: {seconds:.2f} s")


if __name__ == "__main__":
    print_machine()
    time_range_images(np.random.default_rng(0))
    time_scoring(np.random.default_rng(0))
