"""Scaling boxes, and measuring how much their sizes changed."""

import numpy as np

from askance.arrays import Floats
from askance.lidar.scene import Scene


def abs_sigmas(scales: Floats) -> Floats:
    """Each object's |σ|: that of the axis which changed most."""
    return np.asarray(np.abs(scales - 1).max(axis=1))


def size_ratios(before: Floats, after: Floats) -> Floats:
    """(N, 3) factors from one set of boxes to another. A change as small as float32's rounding is none."""
    ratios = after[:, 3:6] / before[:, 3:6]
    return np.where(np.abs(ratios - 1) < 1e-6, 1.0, ratios)


def scaled_boxes(boxes: Floats, scales: Floats, *, grounded: bool) -> Floats:
    """(N, 7) boxes scaled by (N, 3) factors, about their bottom faces if `grounded`, else their centres."""
    scaled = boxes.copy()
    scaled[:, 3:6] *= scales
    if grounded:
        scaled[:, 2] += (scaled[:, 5] - boxes[:, 5]) / 2
    return scaled


def with_scaled_labels(scene: Scene, scales: Floats, *, grounded: bool) -> Scene:
    """The scene with its objects' boxes scaled, in every sweep. Its points are untouched."""
    return scene.with_boxes(scaled_boxes(scene.objects.boxes, scales, grounded=grounded))
