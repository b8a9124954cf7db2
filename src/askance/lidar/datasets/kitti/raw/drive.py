"""One drive's folder: its scans, calibration, clocks, poses and images."""

import math
import os
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path

import numpy as np

from askance.arrays import Floats
from askance.errors import InputError, as_input_error
from askance.geometry.rigid import pose_matrix
from askance.io.files import read_cells, read_text, visible_names, visible_stems
from askance.lidar.datasets.base import CameraImage
from askance.lidar.datasets.kitti.camera import Camera, calibration_text
from askance.lidar.datasets.kitti.raw.tracklets import TRACKLETS
from askance.limits import MAX_CONFIG_BYTES, MAX_LIST_BYTES

SCANS = "velodyne_points"
#: The left colour camera, whose view is labelled, comes first.
CAMERAS = ("image_02", "image_03", "image_00", "image_01")
_CAMERA_FILE, _LIDAR_FILE, _IMU_FILE = (
    "calib_cam_to_cam.txt",
    "calib_velo_to_cam.txt",
    "calib_imu_to_velo.txt",
)
_EARTH_RADIUS_M = 6_378_137


def _numbered(folder: Path, suffixes: tuple[str, ...]) -> dict[int, Path]:
    paths = (folder / name for name in (visible_names(folder, suffixes) if folder.is_dir() else ()))
    return {int(path.stem): path for path in paths if path.stem.isdecimal()}


def _read_times(path: Path) -> list[float | None]:
    """By frame. A lost frame has an empty line. The stamps name no time zone, and are read as UTC."""
    lines = map(str.split, read_text(path, MAX_LIST_BYTES).splitlines() if path.is_file() else ())
    with as_input_error(f"{path} must have a date and time on each line", ValueError):
        stamps = [datetime.fromisoformat(" ".join(cells)) if cells else None for cells in lines]
    return [stamp.replace(tzinfo=UTC).timestamp() if stamp else None for stamp in stamps]


class Drive:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.scans = _numbered(folder / SCANS / "data", (".bin",))
        if not self.scans and visible_stems(folder / SCANS / "data", ".txt"):
            raise InputError(f"{folder} is an unsynced drive, with scans as text; use its _sync version")
        self.labelled = os.path.lexists(folder / TRACKLETS)
        self._calibrations: dict[str, dict[str, list[str]]] = {}
        self._times: dict[str, list[float | None]] = {}

    @cached_property
    def calibration_folder(self) -> Path:
        for place in (self.folder, self.folder.parent, self.folder.resolve().parent):
            if (place / _CAMERA_FILE).is_file():
                return place
        raise InputError(f"{self.folder} has no calibration: put its day's {_CAMERA_FILE} in or beside it")

    def _matrix(self, file: str, key: str, *shape: int) -> Floats:
        if not (path := self.calibration_folder / file).is_file():
            raise InputError(f"{self.folder} lacks part of its calibration: {path} is missing")
        if file not in self._calibrations:
            lines = (
                line.replace(":", " ").split() for line in read_text(path, MAX_CONFIG_BYTES).splitlines()
            )
            self._calibrations[file] = {cells[0]: cells[1:] for cells in lines if cells}
        with as_input_error(f"{path} needs {math.prod(shape)} numbers for {key}", KeyError, ValueError):
            return np.asarray_chkfinite(self._calibrations[file][key], float).reshape(shape)

    def _rigid(self, file: str) -> Floats:
        matrix = np.eye(4)
        matrix[:3, :3], matrix[:3, 3] = self._matrix(file, "R", 3, 3), self._matrix(file, "T", 3)
        if abs(np.linalg.det(matrix) - 1) > 0.1:
            raise InputError(f"{self.calibration_folder / file}: R is not a rotation")
        return matrix

    def write_displaced_calibration(self, folder: Path, displacement: Floats) -> None:
        """Write the LiDAR's calibration files for scenes that have this `Scene.displacement`."""
        matrices = {_LIDAR_FILE: self._rigid(_LIDAR_FILE) @ np.linalg.inv(displacement)}
        if (self.calibration_folder / _IMU_FILE).is_file():
            matrices[_IMU_FILE] = displacement @ self._rigid(_IMU_FILE)
        for file, matrix in matrices.items():
            (folder / file).write_text(calibration_text({"R": matrix[:3, :3], "T": matrix[:3, 3]}), "utf-8")

    def _projection(self, camera: str) -> Floats:
        """From the rectified frame, which all four cameras share, to one camera's pixels."""
        return self._matrix(_CAMERA_FILE, f"P_rect_{camera[-2:]}", 3, 4)

    @cached_property
    def camera(self) -> Camera:
        rectified = self._rigid(_LIDAR_FILE)
        rectified[:3] = self._matrix(_CAMERA_FILE, "R_rect_00", 3, 3) @ rectified[:3]
        width, height = self._matrix(_CAMERA_FILE, "S_rect_02", 2).tolist()
        return Camera(self._projection(CAMERAS[0]), rectified, (round(width), round(height)))

    def time_s(self, sensor: str, frame: int) -> float | None:
        if sensor not in self._times:
            self._times[sensor] = _read_times(self.folder / sensor / "timestamps.txt")
        return times[frame] if frame < len(times := self._times[sensor]) else None

    @cached_property
    def image_files(self) -> dict[str, dict[int, Path]]:
        return {name: _numbered(self.folder / name / "data", (".png", ".jpg", ".jpeg")) for name in CAMERAS}

    def images(self, frame: int) -> list[CameraImage]:
        rectified = self.camera.camera_from_lidar
        return [
            CameraImage(name, files[frame], self._projection(name) @ rectified, self.time_s(name, frame))
            for name, files in self.image_files.items()
            if frame in files
        ]

    @cached_property
    def _fix_files(self) -> dict[int, Path]:
        return _numbered(self.folder / "oxts/data", (".txt",))

    def _fix(self, frame: int) -> Floats:
        """Latitude and longitude in degrees, altitude, and roll, pitch and yaw in radians."""
        path = self._fix_files[frame]
        with as_input_error(f"{path} must begin with a position and three angles", ValueError):
            _, cells = next(read_cells(path, MAX_CONFIG_BYTES), (0, []))
            fix = np.asarray_chkfinite(cells[:6], float).reshape(6)
            if abs(fix[0]) >= 90:
                raise ValueError(f"{fix[0]} is no latitude")
            return fix

    def pose(self, frame: int) -> Floats | None:
        """From the LiDAR's frame to east, north and up from the first fix, by Mercator's projection."""
        if frame not in self._fix_files:
            return None
        fixes = np.array([self._fix(min(self._fix_files)), self._fix(frame)])
        latitudes, longitudes = np.radians(fixes[:, :2].T)
        scale = _EARTH_RADIUS_M * math.cos(latitudes[0])
        places = np.array([scale * longitudes, scale * np.arcsinh(np.tan(latitudes)), fixes[:, 2]])
        world_from_imu = pose_matrix([*(places[:, 1] - places[:, 0]), *np.degrees(fixes[1, 3:])])
        return np.asarray(world_from_imu @ np.linalg.inv(self._rigid(_IMU_FILE)))
