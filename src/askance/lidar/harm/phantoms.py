"""Finds the boxes that stand on nothing, where the labels can tell."""

import itertools

import numpy as np

from askance.arrays import Floats, Mask
from askance.geometry.boxes3d import box_corners, covered_shares
from askance.lidar.scene import Scene

# A box stands on an object that holds this share of its footprint. IoU would not do: a pedestrian's box in
# the middle of a truck has almost none.
_ON_OBJECT = 0.1
# 27 points that fill a box evenly, as shares of its three edges from one corner.
_LATTICE = np.array(list(itertools.product((1 / 6, 1 / 2, 5 / 6), repeat=3)))


def _labelled(boxes: Floats, scene: Scene) -> Mask:
    """Whether most of each box lies where an object would have been labelled."""
    corners = box_corners(boxes)
    points = (corners[:, :1] + _LATTICE @ (corners[:, [1, 3, 4]] - corners[:, :1])).reshape(-1, 3)
    labelled = scene.view.holds_points(points) if scene.view else np.ones(len(points), bool)
    for region in scene.dont_care:
        labelled &= ~region.holds_points(points)
    return np.asarray(labelled.reshape(-1, len(_LATTICE)).mean(axis=1) > 0.5)


def on_nothing(boxes: Floats, real_boxes: Floats, scene: Scene) -> Mask:
    """Whether each of `boxes` is in the labelled part of `scene`, and on none of `real_boxes`."""
    alone = covered_shares(boxes, real_boxes) < _ON_OBJECT
    if alone.any():
        alone[alone] = _labelled(boxes[alone], scene)
    return alone
