"""Waymo v2: `SPLIT/COMPONENT/SEGMENT.parquet`."""

from pathlib import Path
from typing import Any

import numpy as np

from askance.arrays import Array
from askance.io.files import visible_names
from askance.lidar.datasets.base import DatasetOptions
from askance.lidar.datasets.file_handle_cache import LastOpened
from askance.lidar.datasets.missing_labels import has_labels
from askance.lidar.datasets.splits import refuse_unknown
from askance.lidar.datasets.waymo.base import Info, StoredCloud, WaymoDataset, frame_name, frame_parts
from askance.lidar.datasets.waymo.components import (
    Segment,
    frame_count,
    holds_boxes,
    read_annotations,
    read_poses,
)

_SPLITS = {"training": "train", "validation": "val", "testing": "test"}
# The first of these that a split has says which segments it holds.
_COMPONENTS = ("lidar_box", "lidar", "vehicle_pose")


def _split_folders(path: Path) -> list[Path]:
    candidates = [path, *(path / name for name in (visible_names(path) if path.is_dir() else ()))]
    return [own for own in candidates if any(any(own.glob(f"{name}/*.parquet")) for name in _COMPONENTS)]


def _has_boxes(split_folder: Path) -> bool:
    return has_labels(split_folder / "lidar_box", ".parquet", "a .parquet file for each segment", holds_boxes)


class WaymoParquetDataset(WaymoDataset):
    format = "Waymo v2"

    @classmethod
    def recognises(cls, path: Path) -> bool:
        return bool(_split_folders(path))

    def __init__(self, root: Path, options: DatasetOptions) -> None:
        super().__init__(root, options)
        folders = self._choose_folders()
        self.labelled = all(map(_has_boxes, folders))
        self._files: dict[str, tuple[Path, str]] = {}
        for folder in folders:
            listed_in = next(folder / name for name in _COMPONENTS if (folder / name).is_dir())
            for name in visible_names(listed_in, [".parquet"]):
                # The name that the same segment has in OpenPCDet's lists.
                self._files[f"segment-{Path(name).stem}_with_camera_labels"] = folder, name
        scanned = [key for key, (folder, name) in self._files.items() if (folder / "lidar" / name).is_file()]
        used = scanned if scanned and not options.labels_only else self._files
        if absent := len(self._files) - len(used):
            self.notes += (
                f"{absent:,} of {len(self._files):,} segments have no lidar file, and are left out.",
            )
        frames = {sequence: self._frames_of(sequence) for sequence in used}
        self.frame_ids = self._choose_frames(
            [frame_id for run in frames.values() for frame_id in run],
            {frame_id for sequence in scanned for frame_id in frames[sequence]},
        )
        self._segment: LastOpened[Segment] = LastOpened()

    def _frames_of(self, sequence: str) -> list[str]:
        folder, name = self._files[sequence]
        return [frame_name(sequence, index) for index in range(frame_count(folder / "vehicle_pose" / name))]

    def _choose_folders(self) -> list[Path]:
        known = {_SPLITS.get(folder.name, folder.name): folder for folder in _split_folders(self.root)}
        asked = self.options.split or self.options.usual_split
        self.split = _SPLITS.get(asked, asked)
        if self.split in known:
            return [known[self.split]]
        refuse_unknown(self.options.split, known, self.root)
        self.split = None
        return list(filter(_has_boxes, known.values())) or list(known.values())

    def _read_infos(self, sequence: str) -> list[Info]:
        folder, name = self._files[sequence]
        infos = [
            {
                "point_cloud": {"num_features": 5, "lidar_sequence": sequence, "sample_idx": index},
                "frame_id": frame_name(sequence, index),
                "metadata": {"context_name": Path(name).stem, "timestamp_micros": time},
                "pose": pose.astype(np.float32),
            }
            for index, (time, pose) in enumerate(read_poses(folder / "vehicle_pose" / name).items())
        ]
        if self.labelled:
            times, columns = read_annotations(folder / "lidar_box" / name)
            for info in infos:
                _annotate(info, times, columns)
        return infos

    def _open(self, sequence: str) -> Any:
        return self._segment.using(sequence, lambda: Segment(*self._files[sequence]))

    def _cloud(self, frame_id: str) -> StoredCloud:
        sequence, index = frame_parts(frame_id)
        with self._open(sequence) as segment:
            return StoredCloud(np.concatenate(segment.clouds(index)), segment.origin)

    def _sensor_counts(self, frame_id: str) -> list[int]:
        sequence, index = frame_parts(frame_id)
        with self._open(sequence) as segment:
            return list(map(len, segment.clouds(index)))


def _annotate(info: Info, times: Array, columns: dict[str, Array]) -> None:
    time = info["metadata"]["timestamp_micros"]
    rows = slice(*np.searchsorted(times, [time, time + 1]))
    annos = {key: column[rows] for key, column in columns.items()}
    speeds = annos["speed_global"] @ info["pose"][:2, :2]
    boxes = np.column_stack([annos["location"], annos["dimensions"], annos["heading_angles"], speeds])
    info["annos"] = annos | {"gt_boxes_lidar": boxes}
