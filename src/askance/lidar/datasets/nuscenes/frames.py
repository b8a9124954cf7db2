"""Converts between the world's frame, in which nuScenes stores boxes, and the LiDAR's."""

import math

import numpy as np
import pyarrow as pa

from askance.arrays import Floats
from askance.errors import InputError
from askance.geometry.rigid import quaternion_poses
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
    return quaternion_poses(vectors(table, "translation", 3, source), _quaternions(table, source).T)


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


def turned(quaternion: list[float], angle: float) -> list[float]:
    """A rotation, w first, followed by one of `angle` radians about the vertical."""
    (w, x, y, z), cos, sin = quaternion, math.cos(angle / 2), math.sin(angle / 2)
    return [cos * w - sin * z, cos * x - sin * y, cos * y + sin * x, cos * z + sin * w]
