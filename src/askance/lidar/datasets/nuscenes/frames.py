"""Converts between the world's frame, in which nuScenes stores boxes, and the LiDAR's."""

import math

import numpy as np
import pyarrow as pa

from askance.arrays import Floats
from askance.errors import InputError
from askance.io.json_tables import vectors


def _quaternions(table: pa.Table, source: object) -> Floats:
    """(4, N) unit quaternions, w first."""
    values = vectors(table, "rotation", 4, source)
    norms = np.linalg.norm(values, axis=1)
    if not (np.abs(np.log10(norms + 1e-30)) < 1).all():
        raise InputError(f"{source}: a 'rotation' is not a unit quaternion")
    return np.asarray(values.T / norms)


def poses(table: pa.Table, source: object) -> Floats:
    """(N, 4, 4) matrices from records with a translation and a rotation."""
    w, x, y, z = _quaternions(table, source)
    rotations = [
        [0.5 - y * y - z * z, x * y - w * z, x * z + w * y],
        [x * y + w * z, 0.5 - x * x - z * z, y * z - w * x],
        [x * z - w * y, y * z + w * x, 0.5 - x * x - y * y],
    ]
    matrices = np.tile(np.eye(4), (len(w), 1, 1))
    matrices[:, :3, :3] = 2 * np.moveaxis(np.array(rotations), -1, 0)
    matrices[:, :3, 3] = vectors(table, "translation", 3, source)
    return matrices


def world_boxes(table: pa.Table, source: object) -> Floats:
    """(N, 7) boxes from annotations or results, which give the width first."""
    w, x, y, z = _quaternions(table, source)
    sizes = vectors(table, "size", 3, source)
    if not (sizes > 0).all():
        raise InputError(f"{source}: a 'size' is not above 0")
    yaws = np.arctan2(x * y + w * z, 0.5 - y * y - z * z)
    return np.column_stack([vectors(table, "translation", 3, source), sizes[:, [1, 0, 2]], yaws])


def translation_and_size(box: list[float]) -> dict[str, list[float]]:
    """A world box's translation and size, as records hold them."""
    return {"translation": box[:3], "size": [box[4], box[3], box[5]]}


def moved_boxes(matrix: Floats, boxes: Floats) -> Floats:
    """(..., 7) boxes in another frame. They stay upright there, as in every trainer."""
    moved = boxes.copy()
    moved[..., :3] = boxes[..., :3] @ matrix[:3, :3].T + matrix[:3, 3]
    headings = np.stack([np.cos(boxes[..., 6]), np.sin(boxes[..., 6])], axis=-1) @ matrix[:2, :2].T
    moved[..., 6] = np.arctan2(headings[..., 1], headings[..., 0])
    return moved


def labels_in_world(world_from_lidar: Floats, boxes: Floats) -> Floats:
    """(N, 7) world boxes that are read back as exactly these LiDAR `boxes`, even if the sensor is tilted."""
    placed = moved_boxes(world_from_lidar, boxes)
    # Reading drops a heading's vertical part, so the pose's own rotation would not undo it.
    x, y = np.linalg.solve(world_from_lidar[:2, :2].T, [np.cos(boxes[:, 6]), np.sin(boxes[:, 6])])
    placed[:, 6] = np.arctan2(y, x)
    return placed


def turned(quaternion: list[float], angle: float) -> list[float]:
    """A rotation, w first, followed by one of `angle` radians about the vertical."""
    (w, x, y, z), cos, sin = quaternion, math.cos(angle / 2), math.sin(angle / 2)
    return [cos * w - sin * z, cos * x - sin * y, cos * y + sin * x, cos * z + sin * w]
