"""The directions that each object covers, and the order in which the objects are rescanned."""

import math

import numpy as np

from askance.arrays import Floats, Ints, Mask
from askance.kernels.jit import kernel
from askance.lidar.perturbations.scaling.boxes import scaled_boxes
from askance.lidar.perturbations.scaling.rescan.ray_table import SECTORS, sector_of

# Without a margin, points just outside a tight label would stay behind. The bottom face gets none.
_MARGINS_M = 0.12 * np.array([0, 0, 0.5, 2, 2, 1, 0])
_CORE = np.array([1, 1, 1, 0.94, 0.94, 0.94, 1])
# A window extends past its object, to include the background and the lasers that pass nearby.
_AZIMUTH_MARGIN, _ELEVATION_MARGIN, _STEEPEST = 0.016, 0.012, 2.0


def with_margins(boxes: Floats) -> Floats:
    return np.asarray(boxes + _MARGINS_M)


def target_boxes(boxes: Floats, scales: Floats, origin: Floats) -> Floats:
    """(3, N, 8): the three boxes of each `Target`."""
    targets = np.empty((3, len(boxes), 8))
    targets[0, :, :7] = old = with_margins(boxes)
    targets[1, :, :7], targets[2, :, :7] = scaled_boxes(old, scales, grounded=True), boxes * _CORE
    targets[..., :3] -= origin
    targets[..., 3:6] /= 2
    targets[..., 6], targets[..., 7] = np.cos(boxes[:, 6]), np.sin(boxes[:, 6])
    return targets


@kernel
def windows_of(targets: Floats, laser_height: float) -> Floats:
    """(N, 5): for each object, the `Window` that holds its old and its new box."""
    windows = np.zeros((targets.shape[1], 5))
    for index in range(len(windows)):
        left, right, low, high = 0.0, 0.0, _STEEPEST, -_STEEPEST
        for version in range(2):
            box, window = targets[version, index], windows[index]
            along, across = box[0] * box[6] + box[1] * box[7], box[1] * box[6] - box[0] * box[7]
            near = math.hypot(max(abs(along) - box[3], 0.0), max(abs(across) - box[4], 0.0)) + 1e-6
            far = math.hypot(abs(along) + box[3], abs(across) + box[4])
            bottom, top = box[2] - box[5] - laser_height, box[2] + box[5] - laser_height
            low, high = min(low, bottom / near, bottom / far), max(high, top / near, top / far)
            for corner in range(4):
                u, v = along + box[3] * (corner // 2 * 2 - 1), across + box[4] * (corner % 2 * 2 - 1)
                angle = math.atan2(along * v - across * u, along * u + across * v)
                left, right = (min(left, angle), max(right, angle)) if near > 1e-6 else (-math.pi, math.pi)
        window[0] = math.atan2(box[1], box[0])
        window[1], window[2] = max(left - _AZIMUTH_MARGIN, -math.pi), min(right + _AZIMUTH_MARGIN, math.pi)
        window[3] = max(low, -_STEEPEST) - _ELEVATION_MARGIN
        window[4] = min(high, _STEEPEST) + _ELEVATION_MARGIN
    return windows


@kernel
def scanning_order(near_to_far: Ints, windows: Floats, changed: Mask, shrinking: Mask) -> Ints:
    """The objects to rescan, ordered so that each is as little occluded as possible when its turn comes.

    First, from near to far, those that shrink and the unchanged ones behind them; then the rest, far to near.
    """
    order, opened, count = np.zeros(len(windows), np.int64), np.zeros(SECTORS, np.int64), 0
    for index in near_to_far:
        centre, behind = windows[index, 0], 0
        for turned in range(sector_of(centre + windows[index, 1]), sector_of(centre + windows[index, 2]) + 1):
            behind += opened[turned % SECTORS]
            opened[turned % SECTORS] += shrinking[index]
        if shrinking[index] or (behind and not changed[index]):
            order[count], count = index, count + 1
    for place in range(len(windows) - 1, -1, -1):
        if changed[near_to_far[place]] and not shrinking[near_to_far[place]]:
            order[count], count = near_to_far[place], count + 1
    return order[:count]
