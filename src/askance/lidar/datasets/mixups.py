"""The usual mistakes in 3D boxes, each with the change that undoes it.

The check of labels and the diagnosis of a detector both try these. Where several are combined, they are
applied in the order of this file.
"""

import math
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from askance.arrays import Floats
from askance.lidar.datasets.kitti.camera import upright_boxes
from askance.lidar.datasets.kitti.labels import label_values

#: About how high above the road a car's LiDAR is mounted.
SENSOR_HEIGHT_M = 1.7
_Z, _YAW = np.eye(7)[2], np.eye(7)[6]


class Mixup(NamedTuple):
    cause: str
    #: From (N, 7) boxes with the mistake to boxes without it.
    undo: Callable[[Floats], Floats]


def undone(boxes: Floats, mixups: Iterable[Mixup]) -> Floats:
    for mixup in mixups:
        boxes = mixup.undo(boxes)
    return boxes


def listed_causes(causes: Iterable[str]) -> str:
    return "; and ".join(filter(None, causes))


def _unit(name: str, metres: float) -> Mixup:
    return Mixup(f"units: the boxes are in {name}, not metres", lambda boxes: boxes * [*[metres] * 6, 1])


def _axes(cause: str, x: tuple[int, int], y: tuple[int, int]) -> Mixup:
    """`x` and `y` are the directions in which the boxes' own axes point."""

    def undo(boxes: Floats) -> Floats:
        yaw = math.atan2(x[1], x[0]) + boxes[:, 6] * (x[0] * y[1] - x[1] * y[0])
        return np.column_stack([boxes[:, :2] @ np.array([x, y]), boxes[:, 2:6], yaw])

    return Mixup(f"axes: {cause}", undo)


def _shift(axis: int, metres: int) -> Mixup:
    cause = f"frame: the boxes are off by about {metres:+} m in {'xy'[axis]}, as if they had another origin"
    return Mixup(cause, lambda boxes: boxes - np.eye(7)[axis] * metres)


NONE = Mixup("", lambda boxes: boxes)
DEGREES = Mixup("yaw is in degrees, not radians", lambda boxes: boxes * [*[1] * 6, math.pi / 180])
MILLIMETRES, CENTIMETRES, FEET = _unit("millimetres", 1e-3), _unit("centimetres", 1e-2), _unit("feet", 0.3048)
WIDTH_FIRST = Mixup("swapped length and width", lambda boxes: boxes[:, [0, 1, 2, 4, 3, 5, 6]])
HEIGHT_FIRST = Mixup("swapped length and height", lambda boxes: boxes[:, [0, 1, 2, 5, 4, 3, 6]])
WIDTH_LAST = Mixup("swapped width and height", lambda boxes: boxes[:, [0, 1, 2, 3, 5, 4, 6]])
HALF_SIDES = Mixup("sizes: the sides are half lengths", lambda boxes: boxes * [1, 1, 1, 2, 2, 2, 1])
CAMERA_FRAME = Mixup(
    "frame: the boxes are in a camera's frame (x right, y down, z forward), not in the LiDAR's",
    lambda boxes: upright_boxes(label_values(boxes)),
)
LIDAR_FRAME = Mixup(
    "frame: the boxes are in the LiDAR's frame, where KITTI's files hold the camera's", NONE.undo
)
AXES = (
    _axes("the boxes' y is mirrored", (1, 0), (0, -1)),
    _axes("the boxes' x is mirrored", (-1, 0), (0, 1)),
    _axes("the boxes' x and y are swapped", (0, 1), (1, 0)),
    _axes("the boxes are turned 90° to the left about the origin", (0, -1), (1, 0)),
    _axes("the boxes are turned 90° to the right about the origin", (0, 1), (-1, 0)),
    _axes("the boxes are turned by 180° about the origin", (-1, 0), (0, -1)),
    _axes("the boxes' x and y are swapped, and both mirrored", (0, -1), (-1, 0)),
)
SHIFTS = tuple(_shift(axis, metres) for axis in (0, 1) for metres in (-2, -1, 1, 2))
NEGATED_YAW = Mixup("yaw has the wrong sign", lambda boxes: boxes * (1 - 2 * _YAW))
QUARTER_YAW = Mixup("yaw is off by 90°", lambda boxes: boxes + _YAW * math.pi / 2)
CAMERA_YAW = Mixup(
    "yaw has the wrong sign and is off by 90°", lambda boxes: boxes * (1 - 2 * _YAW) - _YAW * math.pi / 2
)
YAWS = (NEGATED_YAW, QUARTER_YAW, CAMERA_YAW)
BOX_ORIGINS = (
    Mixup(
        "box origin: the boxes are half their height too low, as if a bottom face's z stood for the centre's",
        lambda boxes: boxes + _Z * boxes[:, 5:6] / 2,
    ),
    Mixup(
        "box origin: the boxes are half their height too high, as if a centre stood for the bottom face",
        lambda boxes: boxes - _Z * boxes[:, 5:6] / 2,
    ),
)
HEIGHTS = (
    *BOX_ORIGINS,
    Mixup(
        f"frame: the boxes are about {SENSOR_HEIGHT_M:.1f} m too high, as if in the vehicle's frame",
        lambda boxes: boxes - _Z * SENSOR_HEIGHT_M,
    ),
    Mixup(
        f"frame: the boxes are about {SENSOR_HEIGHT_M:.1f} m too low, as if in the sensor's frame",
        lambda boxes: boxes + _Z * SENSOR_HEIGHT_M,
    ),
)
