"""The point clouds of one topic of a robot log, numbered from 000000. Box files may label them."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

import numpy as np

from askance.arrays import Array
from askance.errors import InputError
from askance.io.clouds import CloudFile
from askance.io.files import as_cell, visible_stems
from askance.io.pcd import pcd_file
from askance.io.robot_logs import CLOUDS, RobotLog, is_robot_log, stamp_s
from askance.io.tf_tree import fixed_transform
from askance.lidar.datasets import splits
from askance.lidar.datasets.base import DatasetOptions
from askance.lidar.datasets.custom.base import CloudDataset
from askance.lidar.datasets.file_handle_cache import LastOpened

# Tools that name a cloud's file by its stamp may round that to milliseconds.
_SAME_TIME_S = 0.001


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
        self._find_labels(root / "labels" if visible_stems(root / "labels", ".txt") else None)
        with RobotLog(root) as log:
            self._topic = log.choose_topic(CLOUDS, options.topic)
            needed = options.limit * options.every if options.limit and not self.labelled else None
            headers = [(time_ns, own.header) for time_ns, own in islice(log.messages(self._topic), needed)]
            if options.tf_frame is not None:
                if len(frames := sorted({header.frame_id for _, header in headers})) != 1:
                    raise InputError(
                        f"{root}: --tf-frame needs clouds in one frame, not in {', '.join(frames)}"
                    )
                self.tf_frame_from_data = fixed_transform(log, options.tf_frame, frames[0])
        self._times_ns = [time_ns for time_ns, _ in headers]
        self._stamps_s = np.array([stamp_s(header.stamp, time_ns) for time_ns, header in headers])
        stored = [f"{number:06d}" for number in range(len(headers))]
        self.split, self._stride = None, splits.copy_stride(stored)
        self._label_names = self._match_labels() if self.labelled else {}
        if 0 < len(self._label_names) < len(stored):
            absent = f"{len(stored) - len(self._label_names):,} of {len(stored):,}"
            self.notes += (f"{absent} clouds have no file in {self._label_folder}, and are left out.",)
        self.frame_ids = self._choose_frames(sorted(self._label_names, key=int) or stored)
        self._reader: LastOpened[_SequentialReader] = LastOpened()

    def drive_id(self, frame_id: str) -> str:
        return as_cell(self.root.stem)

    def time_s(self, frame_id: str) -> float:
        return float(self._stamps_s[int(frame_id)])

    def _cloud_named(self, stem: str) -> int | None:
        """The cloud with this number, or with this stamp in seconds (with a point) or nanoseconds."""
        if stem.isdecimal() and int(stem) < len(self._stamps_s):
            return int(stem)
        gaps = np.abs(self._stamps_s - float(stem) / (1e9 if stem.isdecimal() else 1))
        return int(gaps.argmin()) if gaps.min(initial=np.inf) <= _SAME_TIME_S else None

    def _match_labels(self) -> dict[str, str]:
        """The name of each labelled frame's file. Other names are notes, such as classes.txt."""
        names, folder = {}, self._label_folder
        naming = (
            f"name each by its cloud's number, from 0 to {len(self._stamps_s) - 1}, "
            "or by the stamp in its header, in seconds with a decimal point or in nanoseconds"
        )
        for stem in visible_stems(folder, ".txt"):
            if not stem.replace(".", "", 1).isdecimal():
                continue
            if (number := self._cloud_named(stem)) is None or f"{number:06d}" in names:
                raise InputError(f"{folder / stem}.txt labels no cloud of its own in {self.root}; {naming}")
            names[f"{number:06d}"] = f"{stem}.txt"
        if not names:
            raise InputError(f"no file in {folder} labels a cloud of {self.root}; {naming}")
        return names

    def _label_name(self, frame_id: str) -> str:
        return self._label_names[frame_id]

    def _cloud(self, frame_id: str) -> tuple[CloudFile, str]:
        with self._reader.using(
            None, lambda: _SequentialReader(self.root, self._topic, self._times_ns)
        ) as reader:
            return pcd_file(reader.cloud(int(frame_id))), ".pcd"
