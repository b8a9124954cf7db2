"""Rigid transforms as 4 x 4 matrices, and points and upright boxes under them."""

import math
from collections.abc import Sequence

import numpy as np

from askance.arrays import Floats


def pose_matrix(numbers: Sequence[float]) -> Floats:
    """From x, y, z, roll, pitch and yaw in degrees. As in ROS: turn about x, y and z, and then move."""
    matrix = np.eye(4)
    for plane, degrees in zip(([1, 2], [2, 0], [0, 1]), numbers[3:], strict=True):
        # Rounded, so that a quarter turn is exact.
        cos, sin = (round(function(math.radians(degrees)), 15) for function in (math.cos, math.sin))
        matrix[plane] = [[cos, -sin], [sin, cos]] @ matrix[plane]
    matrix[:3, 3] = numbers[:3]
    return matrix


def pose_numbers(matrix: Floats) -> tuple[float, ...]:
    """The six numbers from which `pose_matrix` gives `matrix`, to nine decimals."""
    yaw = math.atan2(matrix[1, 0], matrix[0, 0])
    # Taking the yaw out first keeps the roll right where the pitch is 90°.
    rest = pose_matrix((0, 0, 0, 0, 0, -math.degrees(yaw))) @ matrix
    angles = math.atan2(-rest[1, 2], rest[1, 1]), math.atan2(-rest[2, 0], rest[0, 0]), yaw
    return tuple(round(float(number), 9) + 0.0 for number in (*matrix[:3, 3], *np.degrees(angles)))


def quaternion_poses(translations: Floats, quaternions: Floats) -> Floats:
    """(N, 4, 4) matrices from (N, 3) translations and (N, 4) unit quaternions, w first."""
    w, x, y, z = quaternions.T
    rotations = [
        [0.5 - y * y - z * z, x * y - w * z, x * z + w * y],
        [x * y + w * z, 0.5 - x * x - z * z, y * z - w * x],
        [x * z - w * y, y * z + w * x, 0.5 - x * x - y * y],
    ]
    matrices = np.tile(np.eye(4), (len(w), 1, 1))
    matrices[:, :3, :3] = 2 * np.moveaxis(np.array(rotations), -1, 0)
    matrices[:, :3, 3] = translations
    return matrices


def moved_points(matrix: Floats, points: Floats) -> Floats:
    """(..., 3) positions in another frame, in float64."""
    return np.asarray(points @ matrix[:3, :3].T + matrix[:3, 3])


def moved_boxes(matrix: Floats, boxes: Floats, turn: Floats | None = None) -> Floats:
    """Rows that begin with a centre and end with a yaw, in another frame. Boxes stay upright there.

    `turn` is the 2 x 2 matrix that headings are multiplied by, if not the transform's own.
    """
    moved = boxes.copy()
    moved[..., :3] = moved_points(matrix, boxes[..., :3])
    headings = np.stack([np.cos(boxes[..., -1]), np.sin(boxes[..., -1])], axis=-1)
    headings = headings @ (matrix[:2, :2] if turn is None else turn).T
    moved[..., -1] = np.arctan2(headings[..., 1], headings[..., 0])
    return moved


def boxes_moved_back(matrix: Floats, boxes: Floats) -> Floats:
    """Undo `moved_boxes`. It drops a heading's vertical part, so under a tilt the inverse would not."""
    return moved_boxes(np.linalg.inv(matrix), boxes, np.linalg.inv(matrix[:2, :2]))
