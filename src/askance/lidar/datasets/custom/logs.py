"""The point clouds of one topic of a robot log. They have no labels, and are numbered from 000000."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

import numpy as np

from askance.arrays import Array
from askance.errors import InputError
from askance.io.clouds import CloudFile
from askance.io.files import as_cell
from askance.io.pcd import pcd_file
from askance.io.robot_logs import CLOUDS, RobotLog, is_robot_log
from askance.lidar.boxes import Objects
from askance.lidar.datasets import splits
from askance.lidar.datasets.base import DatasetOptions
from askance.lidar.datasets.custom.base import CloudDataset
from askance.lidar.datasets.file_handle_cache import LastOpened


class _SequentialReader:
    """Reads clouds by number. Consecutive ones are read without seeking, which is slow in a log."""

    def __init__(self, path: Path, topic: str, times_ns: Sequence[int]) -> None:
        self._log, self._topic, self._times_ns = RobotLog(path), topic, times_ns
        self._number, self._cloud = -2, np.empty(0)
        self._clouds: Iterator[Array] = iter(())

    def __del__(self) -> None:
        # A .db3 file cannot be closed while a query on it is open.
        self._clouds = iter(())
        if hasattr(self, "_log"):
            self._log.close()

    def cloud(self, number: int) -> Array:
        if number not in (self._number, self._number + 1):
            # Several clouds may have been recorded at the same time.
            same_time = number - bisect_left(self._times_ns, self._times_ns[number])
            self._clouds = islice(self._log.clouds(self._topic, self._times_ns[number]), same_time, None)
        if number != self._number:
            if (cloud := next(self._clouds, None)) is None:
                raise InputError(f"{self._log.path} has changed since it was opened")
            self._number, self._cloud = number, cloud
        return self._cloud


class RobotLogDataset(CloudDataset):
    format = "robot log"

    @classmethod
    def recognises(cls, path: Path) -> bool:
        return is_robot_log(path)

    def __init__(self, root: Path, options: DatasetOptions) -> None:
        super().__init__(root, options)
        if options.split not in (None, splits.EVERY_FRAME):
            raise InputError(f"{root} is a robot log, which has no split {options.split!r}")
        with RobotLog(root) as log:
            self._topic = log.choose_topic(CLOUDS, options.topic)
            needed = options.limit and options.limit * options.every
            self._times_ns = list(islice(log.times_ns(self._topic), needed))
        stored = [f"{number:06d}" for number in range(len(self._times_ns))]
        self.split, self.labelled, self._stride = None, False, splits.copy_stride(stored)
        self.frame_ids = self._choose_frames(stored)
        self._reader: LastOpened[_SequentialReader] = LastOpened()

    def drive_id(self, frame_id: str) -> str:
        return as_cell(self.root.stem)

    def objects(self, frame_id: str) -> Objects:
        return Objects.empty()

    def _cloud(self, frame_id: str) -> tuple[CloudFile, str]:
        with self._reader.using(
            None, lambda: _SequentialReader(self.root, self._topic, self._times_ns)
        ) as reader:
            return pcd_file(reader.cloud(int(frame_id))), ".pcd"
