"""Reading the Parquet files of one Waymo v2 segment: its poses, range images and boxes."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from askance.arrays import Array, Floats
from askance.errors import MISSHAPEN, InputError, as_input_error
from askance.lidar.boxes import check_names
from askance.lidar.datasets.waymo.base import FIELDS
from askance.lidar.datasets.waymo.range_images import Laser, PixelPoses, range_image_points
from askance.lidar.datasets.waymo.submissions import TYPES
from askance.limits import MAX_POINTS_PER_SCAN, check_limit

_TIME, _LASER, _TOP = "key.frame_timestamp_micros", "key.laser_name", 1
_POSE = "[VehiclePoseComponent].world_from_vehicle.transform"
_BOX, _CALIBRATION = "[LiDARBoxComponent].", "[LiDARCalibrationComponent]."
# For one column of one segment. Real ones have some 50,000 boxes, and 200,000,000 values of pixel poses.
_MAX_TABLE_VALUES, _MAX_IMAGE_VALUES = 2_000_000, 1_000_000_000


def _reading(path: Path) -> AbstractContextManager[None]:
    if not path.is_file():
        raise InputError(f"{path} is missing; download the {path.parent.name} component of this segment")
    message = f"{path} is damaged, or is not Waymo's {path.parent.name} component"
    return as_input_error(message, pa.ArrowException, OSError, *MISSHAPEN)


def _opened(path: Path, max_values: int) -> pq.ParquetFile:
    """Open a file once its counts of values are checked, since a few bytes can stand for billions."""
    file = pq.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False)
    groups = list(map(file.metadata.row_group, range(file.num_row_groups)))
    check_limit(sum(group.num_rows for group in groups), _MAX_TABLE_VALUES, "rows", path)
    for column in range(file.metadata.num_columns):
        count = sum(group.column(column).num_values for group in groups)
        most = min(max_values, (file.metadata.num_rows + 1) * MAX_POINTS_PER_SCAN)
        check_limit(count, most, "values", path)
    return file


def _read(path: Path, columns: list[str] | None = None) -> pa.Table:
    with _opened(path, _MAX_TABLE_VALUES) as file:
        return file.read(columns, use_threads=False)


def _matrix(values: object) -> Floats:
    matrix = np.asarray_chkfinite(values, float).reshape(4, 4)
    if abs(np.linalg.det(matrix) - 1) > 0.1:
        raise ValueError("a transform is not rigid")
    return matrix


class _Images:
    """The range images of one file. A row group decodes to a gigabyte, so rows are streamed one at a time."""

    def __init__(self, path: Path, component: str, channels: int) -> None:
        self._path, self._prefix, self._channels = path, f"[{component}].range_image_return", channels
        with _reading(path):
            self._file = _opened(path, _MAX_IMAGE_VALUES)
            keys = self._file.read([_TIME, _LASER], use_threads=False)
            pairs = zip(keys[_TIME].to_pylist(), keys[_LASER].to_pylist(), strict=True)
            #: Each image's row, by time and laser.
            self.rows = {pair: row for row, pair in enumerate(pairs)}
        sizes = (self._file.metadata.row_group(group).num_rows for group in range(self._file.num_row_groups))
        self._group_starts = np.cumsum([0, *sizes])
        self._next, self._stop = 0, 0
        self._batches: Iterator[pa.RecordBatch] = iter(())

    def _row(self, row: int) -> pa.RecordBatch:
        if not self._next <= row < self._stop:
            group = int(np.searchsorted(self._group_starts, row, side="right")) - 1
            self._next, self._stop = self._group_starts[group : group + 2]
            self._batches = self._file.iter_batches(1, [group], use_threads=False)
        while self._next <= row:
            batch, self._next = next(self._batches), self._next + 1
        return batch

    def returns(self, time: int, laser: int) -> list[Floats]:
        """The (H, W, channels) images of a laser's first return and, if there is one, its second."""
        images: list[Floats] = []
        with _reading(self._path):
            batch = self._row(self.rows[time, laser])
            for name in (f"{self._prefix}1", f"{self._prefix}2"):
                if images and (
                    f"{name}.values" not in batch.column_names or not batch[f"{name}.values"][0].values
                ):
                    continue
                height, width, _ = batch[f"{name}.shape"][0].as_py()
                check_limit(height * width, MAX_POINTS_PER_SCAN, "pixels", self._path)
                values = np.array(batch[f"{name}.values"][0].values, np.float32)
                images.append(values.reshape(height, width, self._channels))
        return images


def holds_boxes(folder: Path) -> bool:
    """Whether `folder` is the lidar_box component, under whatever name."""
    with suppress(StopIteration, pa.ArrowException, OSError):
        return f"{_BOX}type" in pq.read_schema(next(folder.glob("[!.]*.parquet"))).names
    return False


def frame_count(poses: Path) -> int:
    with _reading(poses), _opened(poses, _MAX_TABLE_VALUES) as file:
        return int(file.metadata.num_rows)


def read_poses(path: Path) -> dict[int, Floats]:
    """Each frame's time, in order, and the vehicle's pose then."""
    with _reading(path):
        table = _read(path, [_TIME, _POSE]).sort_by(_TIME)
        return dict(zip(table[_TIME].to_pylist(), map(_matrix, table[_POSE].to_pylist()), strict=True))


def _read_lasers(path: Path) -> dict[int, Laser]:
    def laser(row: dict[str, Any]) -> Laser:
        mount = row[f"{_CALIBRATION}extrinsic.transform"]
        beams, low, high = (row[f"{_CALIBRATION}beam_inclination.{key}"] for key in ("values", "min", "max"))
        return Laser(_matrix(mount), np.array(beams or (), float), (float(low), float(high)))

    with _reading(path):
        return {row[_LASER]: laser(row) for row in _read(path).to_pylist()}


class Segment:
    """Turns the range images of one segment into clouds."""

    def __init__(self, folder: Path, name: str) -> None:
        self._source = folder / "lidar" / name
        self._poses = list(read_poses(folder / "vehicle_pose" / name).items())
        self._lasers = _read_lasers(folder / "lidar_calibration" / name)
        self._ranges = _Images(self._source, "LiDARComponent", 4)
        self._pixel_poses = _Images(folder / "lidar_pose" / name, "LiDARPoseComponent", 6)
        self._last: tuple[int, list[Floats]] | None = None

    @property
    def origin(self) -> Floats:
        return self._lasers[_TOP].vehicle_from_sensor[:3, 3]

    def _laser_points(self, index: int, name: int) -> Floats:
        (time, pose), laser, motion = self._poses[index], self._lasers[name], None
        if name == _TOP:
            motion = PixelPoses(self._pixel_poses.returns(time, name)[0], np.linalg.inv(pose))
        images = self._ranges.returns(time, name)
        for image in images:
            if len(laser.inclinations) not in (0, len(image)) or (
                motion and motion.poses.shape[:2] != image.shape[:2]
            ):
                raise InputError(
                    f"{self._source}: an image of laser {name} does not fit its calibration or poses"
                )
        return np.concatenate([range_image_points(image, laser, motion) for image in images])

    def clouds(self, index: int) -> list[Floats]:
        """Each laser's points, both returns, in OpenPCDet's order."""
        if self._last is None or self._last[0] != index:
            time = self._poses[index][0]
            rows = {name: self._ranges.rows.get((time, name)) for name in self._lasers}
            if rows.get(_TOP) is None:
                raise InputError(f"{self._source} has no top range image at time {time}")
            stored = sorted((row, name) for name, row in rows.items() if row is not None)
            clouds = {name: self._laser_points(index, name) for _, name in stored}
            none = np.empty((0, len(FIELDS)), np.float32)
            self._last = index, [clouds.get(name, none) for name in sorted(self._lasers)]
        return self._last[1]


def read_annotations(path: Path) -> tuple[Array, dict[str, Array]]:
    """The times of a segment's boxes, ascending, and their columns under OpenPCDet's names."""
    with _reading(path):
        table = _read(path).sort_by(_TIME)
        table = table.filter(np.asarray(table[f"{_BOX}type"]) > 0)

        def column(name: str, kind: type = float) -> Array:
            return np.array(table[_BOX + name].fill_null(0), kind)

        def vectors(name: str, axes: str) -> Array:
            return np.column_stack([column(f"{name}.{axis}") for axis in axes])

        check_names(tracks := table["key.laser_object_id"].to_pylist(), path)
        return np.array(table[_TIME]), {
            "name": np.array(TYPES)[column("type", int)],
            "difficulty": column("difficulty_level.detection", int),
            "dimensions": vectors("box.size", "xyz"),
            "location": vectors("box.center", "xyz"),
            "heading_angles": column("box.heading"),
            "obj_ids": np.array(tracks, str),
            "tracking_difficulty": column("difficulty_level.tracking", int),
            "num_points_in_gt": column("num_lidar_points_in_box", int),
            "speed_global": vectors("speed", "xy"),
            "accel_global": vectors("acceleration", "xy"),
        }
