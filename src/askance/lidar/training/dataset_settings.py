"""Adapts an architecture's KITTI settings to another dataset: classes, fields, range and anchors."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from askance.arrays import Floats
from askance.errors import InputError
from askance.lidar.boxes import Objects
from askance.lidar.classes import find_class, iou_threshold
from askance.lidar.networks.settings import AnchorClass, AnchorSettings, NetworkSettings
from askance.lidar.scene import Scene

_LEARNT_FIELDS = ("x", "y", "z", "intensity", "elongation", "time_lag")
# Stock settings stay if their range holds this share of the objects, on a road this close to KITTI's.
_MIN_SHARE_IN_RANGE, _ROAD_Z_M, _SAME_ROAD_M = 0.95, -1.7, 0.4
_SAME_SIZE = 0.1
# The range is a multiple of this, so that every stride of the architecture divides the grid.
_RANGE_STEPS_M = {"pointpillars": 1.28, "second": 0.8, "parta2": 0.8, "compact": 3.2}
_FARTHEST_M = 100
# Voxels in a whole turn of the sensor, as OpenPCDet allows for Waymo.
_FULL_SCAN_VOXELS = 150_000


def _road_z(boxes: Floats) -> float:
    return float(np.median(boxes[:, 2] - boxes[:, 5] / 2))


def _bounds(stock: NetworkSettings, boxes: Floats) -> tuple[float, ...]:
    x0, y0, z0, x1, y1, z1 = stock.bounds_m
    if abs(rise := _road_z(boxes) - _ROAD_Z_M) > _SAME_ROAD_M:
        z0, z1 = z0 + round(rise * 4) / 4, z1 + round(rise * 4) / 4
    if ((boxes[:, :2] >= (x0, y0)) & (boxes[:, :2] < (x1, y1))).all(axis=1).mean() < _MIN_SHARE_IN_RANGE:
        # All round the sensor, since training turns the scenes.
        reach, step = (
            np.quantile(np.abs(boxes[:, :2]).max(axis=1), 0.98) + 3,
            _RANGE_STEPS_M[stock.architecture],
        )
        x1 = y1 = round(math.ceil(min(reach, _FARTHEST_M) / step) * step, 2)
        x0 = y0 = -x1
    return x0, y0, z0, x1, y1, z1


def _anchor(stock: AnchorSettings, name: str, boxes: Floats, same_road: bool) -> AnchorClass:
    length, width, height = boxes[:, 3:6].mean(axis=0).round(2).clip(min=0.01).tolist()
    if same_road and (known := find_class(name, stock.classes)):
        anchor = stock.anchors[stock.classes.index(known)]
        if abs(np.cbrt(length * width * height / math.prod(anchor.sizes_m[0])) - 1) < _SAME_SIZE:
            return anchor
    like = stock.anchors[0 if iou_threshold(name) > 0.5 else -1]
    return like.changed(sizes_m=((length, width, height),), bottom_m=round(_road_z(boxes), 2))


def _input(scene: Scene) -> dict[str, Any]:
    unstated = "intensity" in scene.fields and scene.intensity_max is None
    if unstated and len(scene.points) and np.median(scene.points[:, scene.fields.index("intensity")]) > 1:
        raise InputError(
            f"frame {scene.frame_id} has intensities well above 1, and no stated range. "
            "State it, as in --intensity-max 255"
        )
    return {
        "fields": tuple(name for name in _LEARNT_FIELDS if name in scene.fields),
        "intensity_max": None if unstated else 1,
        "tanh_fields": ("intensity",) if unstated else (),
        "crops_to_view": scene.view is not None,
    }


def fitted_settings(
    stock: NetworkSettings, classes: Sequence[str], objects: Objects, scene: Scene
) -> NetworkSettings:
    """`stock` adapted to a dataset's labelled `objects` and one of its scenes. KITTI changes nothing."""
    bounds = _bounds(stock, objects.boxes[np.isin(objects.labels, classes)])
    changes = {"classes": tuple(classes), "bounds_m": bounds, **_input(scene)}
    if isinstance(stock, AnchorSettings):
        same_road = bounds[2] == stock.bounds_m[2]
        changes["anchors"] = tuple(
            _anchor(stock, name, objects.boxes[objects.labels == name], same_road) for name in classes
        )
        if scene.view is None and bounds[0] < 0:
            most = _FULL_SCAN_VOXELS // (3 if stock.architecture == "pointpillars" else 1)
            changes["voxels"] = stock.voxels.changed(max_voxels_training=most, max_voxels=most)
    return stock.changed(**changes)
