"""What a scale does to a box."""

from dataclasses import replace

import numpy as np

from askance.arrays import Floats
from askance.lidar.scene import Scene


def abs_sigmas(scales: Floats) -> Floats:
    """Each object's |σ|: that of the axis which changed most."""
    return np.asarray(np.abs(scales - 1).max(axis=1))


def scaled_boxes(boxes: Floats, scales: Floats, *, grounded: bool) -> Floats:
    """(N, 7) boxes scaled by (N, 3) factors, about their bottom faces if `grounded`, else their centres."""
    scaled = boxes.copy()
    scaled[:, 3:6] *= scales
    if grounded:
        scaled[:, 2] += (scaled[:, 5] - boxes[:, 5]) / 2
    return scaled


def with_scaled_labels(scene: Scene, scales: Floats, *, grounded: bool) -> Scene:
    """The scene with its objects' boxes scaled, in every sweep. Its points are untouched."""
    boxes, sweeps = scaled_boxes(scene.objects.boxes, scales, grounded=grounded), scene.sweeps
    if sweeps is not None:
        poses = sweeps.poses.copy()
        poses[..., 2] += boxes[:, 2] - scene.objects.boxes[:, 2]
        sweeps = replace(sweeps, poses=poses)
    return replace(scene, objects=replace(scene.objects, boxes=boxes), sweeps=sweeps)
