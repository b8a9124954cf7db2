"""KITTI's calibration: converts between the camera's frame, in which labels are stored, and the LiDAR's."""

import functools
import math
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from askance.arrays import Floats, Mask, Names
from askance.errors import InputError
from askance.io.files import read_text
from askance.kernels.jit import kernel
from askance.lidar.datasets.kitti import labels as kitti
from askance.lidar.datasets.kitti.labels import LabelRows
from askance.lidar.scene import FieldOfView
from askance.limits import MAX_FRAME_TEXT_BYTES

# Each matrix's shape, and the spellings that KITTI's own benchmarks and converters use.
_MATRICES = {
    "P2": ((3, 4), ("p2", "p_rect_02")),
    "R0_rect": ((3, 3), ("r0_rect", "r_rect", "r_rect_00")),
    "Tr_velo_to_cam": ((3, 4), ("tr_velo_to_cam", "tr_velo_cam")),
}
# KITTI has one calibration and one image size for each day of recording, told apart by focal length.
_IMAGE_SIZES = {
    721.54: (1242, 375),
    707.05: (1224, 370),
    718.34: (1238, 374),
    707.09: (1226, 370),
    718.86: (1241, 376),
}
# The camera has x right, y down and z forward.
_CAMERA_AXES = np.array([[0.0, -1, 0, 0], [0, 0, -1, 0], [1, 0, 0, 0], [0, 0, 0, 1]])
_NEAREST_DEPTH_M = 0.1
# The columns of a box that scaling leaves alone: x, y and yaw.
_PLACE = [0, 1, 6]
# The sine of the angle by which a camera may be turned from those axes, as roadside ones are.
_MAX_TURN = 0.35
WAYMO_LAYOUT = (
    "as in MMDetection3D's KITTI-like layout for Waymo, which Askance does not read: there label_2 is one "
    "side camera's, and only label_all has every object. Use Waymo's v2 Parquet files, or the ones that "
    "OpenPCDet processed"
)
_USE_CUSTOM_LAYOUT = "Scans without such a camera belong in the layout for your own clouds"


class UnusableCameraError(InputError):
    """A well-formed calibration that cannot map labels into the scan. Scoring label files needs none."""


def _transformed(matrix: Floats, points: Floats) -> Floats:
    return points @ matrix[:3, :3].T + matrix[:3, 3]


def _wrapped(angles: Floats) -> Floats:
    return (angles + np.pi) % (2 * np.pi) - np.pi


def _alpha(values: Floats) -> Floats:
    x, _, z = values[:, kitti.LOCATION].T
    return _wrapped(values[:, kitti.ROTATION] - np.arctan2(x, z))


def upright_boxes(values: Floats, lidar_from_camera: Floats = _CAMERA_AXES.T) -> Floats:
    """(N, 7) boxes from label values. By default the axes are only renamed, which keeps overlaps exact."""
    boxes = np.empty((len(values), 7))
    boxes[:, :3] = _transformed(lidar_from_camera, values[:, kitti.LOCATION])
    boxes[:, 3:6] = values[:, kitti.SIZE][:, ::-1]
    boxes[:, 2] += boxes[:, 5] / 2
    boxes[:, 6] = _wrapped(-values[:, kitti.ROTATION] - np.pi / 2)
    return boxes


@kernel
def _pixel_bounds(boxes: Floats, projection: Floats) -> Floats:
    """(N, 4) image bounds of 3D boxes in label form. Corners behind the camera are moved in front of it."""
    bounds = np.empty((len(boxes), 4))
    for row in range(len(boxes)):
        height, width, length, x, y, z, rotation = boxes[row]
        cos, sin = math.cos(rotation), math.sin(rotation)
        left, top, right, bottom = math.inf, math.inf, -math.inf, -math.inf
        for corner in range(8):
            along, across = length * (corner % 2 - 0.5), width * (corner // 2 % 2 - 0.5)
            depth = max(z - along * sin + across * cos, _NEAREST_DEPTH_M)
            point = x + along * cos + across * sin, y - height * (corner // 4), depth, 1.0
            u = v = w = 0.0
            for axis in range(4):
                u += projection[0, axis] * point[axis]
                v += projection[1, axis] * point[axis]
                w += projection[2, axis] * point[axis]
            left, right = min(left, u / w), max(right, u / w)
            top, bottom = min(top, v / w), max(bottom, v / w)
        bounds[row, 0], bounds[row, 1], bounds[row, 2], bounds[row, 3] = left, top, right, bottom
    return bounds


@dataclass(frozen=True, eq=False)
class Camera:
    #: (3, 4), from the rectified camera frame to pixels.
    projection: Floats
    #: (4, 4), to the rectified camera frame.
    camera_from_lidar: Floats
    #: Width and height in pixels.
    image_size: tuple[int, int]

    @functools.cached_property
    def lidar_from_camera(self) -> Floats:
        return np.linalg.inv(self.camera_from_lidar)

    @functools.cached_property
    def view(self) -> FieldOfView:
        """The image's frustum."""
        return self.frustum(0, 0, *self.image_size)

    def after(self, displacement: Floats | None) -> "Camera":
        """The same camera, calibrated to a LiDAR whose scenes have this `Scene.displacement`."""
        if displacement is None:
            return self
        return replace(self, camera_from_lidar=self.camera_from_lidar @ np.linalg.inv(displacement))

    def frustum(self, left: float, top: float, right: float, bottom: float) -> FieldOfView:
        """The space that a rectangle of the image shows."""
        u, v, depth = self.projection
        planes = np.array([u - left * depth, right * depth - u, v - top * depth, bottom * depth - v, depth])
        return FieldOfView(planes @ self.camera_from_lidar)

    def boxes(self, values: Floats) -> Floats:
        """(N, 7) boxes in the LiDAR's frame."""
        return upright_boxes(values, self.lidar_from_camera)

    def image_boxes(self, values: Floats) -> Floats:
        """(N, 4) bounds in the image of the 3D boxes in label values."""
        return self._clipped(_pixel_bounds(values[:, kitti.BOX].copy(), self.projection))

    def _clipped(self, image_boxes: Floats) -> Floats:
        return np.asarray(np.minimum(np.maximum(image_boxes, 0), np.array(self.image_size * 2) - 1))

    def rows(self, names: Names, boxes: Floats, scores: Floats | None = None) -> LabelRows:
        """Rows for boxes in the LiDAR's frame. Those with scores have unknown truncation and occlusion."""
        values = np.full((len(boxes), kitti.WIDTH), 0.0 if scores is None else -1.0)
        bottoms = boxes[:, :3] - boxes[:, 5:6] * [0, 0, 0.5]
        values[:, kitti.LOCATION] = _transformed(self.camera_from_lidar, bottoms)
        values[:, kitti.SIZE] = boxes[:, 5:2:-1]
        values[:, kitti.ROTATION] = _wrapped(-boxes[:, 6] - np.pi / 2)
        values[:, kitti.ALPHA] = _alpha(values)
        values[:, kitti.IMAGE_BOX] = self.image_boxes(values)
        values[:, kitti.SCORE] = np.nan if scores is None else scores
        return LabelRows(names, values, np.zeros(len(boxes), int))

    def with_boxes(self, labels: LabelRows, boxes: Floats) -> LabelRows:
        """`labels` with new LiDAR `boxes` for their objects. Truncation and occlusion stay as annotated.

        An annotated image box is tighter than a projected one, so its edges move as the projection's do.
        """
        rows, values = np.flatnonzero(labels.real), labels.values.copy()
        differing = np.abs(self.boxes(values[rows]) - boxes) > 1e-9
        changed = differing.any(axis=1)
        rows, displaced = rows[changed], differing[changed][:, _PLACE].any(axis=1)
        old, new = values[rows], self.rows(labels.names[rows], boxes[changed]).values
        moved = self._clipped(old[:, kitti.IMAGE_BOX] + new[:, kitti.IMAGE_BOX] - self.image_boxes(old))
        usable = (moved[:, 2:] > moved[:, :2]).all(axis=1) & ~labels.lacking_image_box[rows]
        values[rows, kitti.IMAGE_BOX] = np.where(usable[:, None], moved, new[:, kitti.IMAGE_BOX])
        for columns in (kitti.SIZE, kitti.LOCATION):
            values[rows, columns] = new[:, columns]
        if displaced.any():
            # Alpha is the yaw as seen from the camera. Its annotation is not exact, so the change is added.
            rows, old, new = rows[displaced], old[displaced], new[displaced]
            alpha = _wrapped(old[:, kitti.ALPHA] + new[:, kitti.ALPHA] - _alpha(old))
            values[rows, kitti.ALPHA] = np.where(old[:, kitti.ALPHA] == kitti.NO_ALPHA, kitti.NO_ALPHA, alpha)
            values[rows, kitti.ROTATION] = new[:, kitti.ROTATION]
        return replace(labels, values=values)

    def displaced(self, values: Floats, boxes: Floats) -> Mask:
        """Which of the LiDAR `boxes` are turned, or stand elsewhere, compared with label `values`."""
        return np.asarray((np.abs(self.boxes(values) - boxes)[:, _PLACE] > 1e-9).any(axis=1))

    def text(self) -> str:
        """The calibration in the order that readers who go by line number expect."""
        matrices = {f"P{index}": self.projection for index in range(4)}
        matrices |= {"R0_rect": np.eye(3), "Tr_velo_to_cam": self.camera_from_lidar[:3]}
        return calibration_text(matrices | {"Tr_imu_to_velo": np.eye(4)[:3]})


def calibration_text(matrices: dict[str, Floats]) -> str:
    return "".join(
        f"{key}: {' '.join(f'{value:.12e}' for value in matrix.flat)}\n" for key, matrix in matrices.items()
    )


def parse_calibration(text: str) -> dict[str, Floats]:
    """All seven matrices under their usual names and in their usual order, whatever the file's are."""
    lines = (line.replace(":", " ").split() for line in text.splitlines())
    cells = {line[0].lower(): line[1:] for line in lines if line}

    def matrix(
        key: str, shape: tuple[int, int], spellings: tuple[str, ...], otherwise: Floats | None = None
    ) -> Floats:
        """`otherwise` stands in for a matrix that Askance does not use, if that is absent or unusable."""
        found = next((cells[spelling] for spelling in spellings if spelling in cells), [])
        with suppress(ValueError):
            values = np.asarray_chkfinite(found, float)
            if len(values) == 16 and values[12:].tolist() == [0, 0, 0, 1]:
                return values.reshape(4, 4)[: shape[0], : shape[1]]
            return values.reshape(shape)
        if otherwise is not None:
            return otherwise
        raise InputError(
            f"{key} is not {shape[0] * shape[1]} finite numbers" if found else f"it has no {key}"
        )

    if "tr_velo_to_cam_0" in cells and "tr_velo_to_cam" not in cells:
        raise InputError(f"it has a Tr_velo_to_cam for each camera, {WAYMO_LAYOUT}")
    needed = {key: matrix(key, *form) for key, form in _MATRICES.items()}
    cameras = {f"P{index}": matrix(f"P{index}", (3, 4), (f"p{index}",), needed["P2"]) for index in range(4)}
    imu = matrix("Tr_imu_to_velo", (3, 4), ("tr_imu_to_velo", "tr_imu_velo"), np.eye(4)[:3])
    return cameras | needed | {"Tr_imu_to_velo": imu}


@functools.lru_cache(maxsize=256)
def _camera(text: str, image_size: tuple[int, int] | None) -> Camera:
    matrices = parse_calibration(text)
    projection, camera_from_lidar = matrices["P2"], np.eye(4)
    camera_from_lidar[:3] = matrices["R0_rect"] @ matrices["Tr_velo_to_cam"]
    if abs(np.linalg.det(camera_from_lidar) - 1) > 0.1:
        raise InputError("R0_rect and Tr_velo_to_cam are not rotations")
    if np.abs(camera_from_lidar - _CAMERA_AXES)[:3, :3].max() > _MAX_TURN:
        raise UnusableCameraError(
            f"its camera is not upright and looking along the LiDAR's x axis. {_USE_CUSTOM_LAYOUT}"
        )
    centred = (round(2 * projection[0, 2]), round(2 * projection[1, 2]))
    size = image_size or _IMAGE_SIZES.get(round(float(projection[0, 0]), 2), centred)
    if not all(projection[axis, axis] > 0 and 0 < projection[axis, 2] < size[axis] for axis in (0, 1)):
        raise UnusableCameraError(
            f"P2 does not fit an image of {size[0]} by {size[1]} pixels. {_USE_CUSTOM_LAYOUT}"
        )
    return Camera(projection, camera_from_lidar, size)


def read_camera(path: Path, image_size: tuple[int, int] | None) -> Camera:
    """Frames with the same calibration share one Camera. An unknown image size is inferred from it."""
    text = read_text(path, MAX_FRAME_TEXT_BYTES)
    try:
        return _camera(text, image_size)
    except InputError as error:
        raise type(error)(f"{path} is no KITTI calibration: {error}") from error


@functools.lru_cache(maxsize=256)
def _tidied(text: str) -> str:
    return calibration_text(parse_calibration(text))


def calibration_after(text: str, displacement: Floats | None) -> str:
    """A calibration file for a LiDAR whose scenes have this `Scene.displacement`."""
    if displacement is None:
        return text
    matrices = parse_calibration(text)
    matrices["Tr_velo_to_cam"] = matrices["Tr_velo_to_cam"] @ np.linalg.inv(displacement)
    matrices["Tr_imu_to_velo"] = displacement[:3] @ np.vstack([matrices["Tr_imu_to_velo"], [0, 0, 0, 1]])
    return calibration_text(matrices)


def tidy_calibration(path: Path) -> str:
    """A calibration file's content in the one form that OpenPCDet can read."""
    return _tidied(read_text(path, MAX_FRAME_TEXT_BYTES))
