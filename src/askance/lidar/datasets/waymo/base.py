"""What both forms of Waymo share: frames described by OpenPCDet's infos, and written as it keeps them."""

import re
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from askance.arrays import Array, Floats, Ints
from askance.errors import MISSHAPEN, as_input_error
from askance.io.clouds import write_npy
from askance.io.portable_pickles import pickled_list
from askance.lidar.boxes import Detections, Objects
from askance.lidar.classes import find_class
from askance.lidar.datasets import splits
from askance.lidar.datasets.base import DatasetOptions
from askance.lidar.datasets.box_files import BoxFileDataset
from askance.lidar.datasets.evaluation import FrameResampling, Scorer, frames_of
from askance.lidar.datasets.file_handle_cache import LastOpened
from askance.lidar.datasets.waymo.scoring import SplitLabels, score_frames
from askance.lidar.datasets.waymo.submissions import TYPES, read_submission
from askance.lidar.scene import ADDED, Scene
from askance.metrics.waymo import difficulty_levels

#: One frame's entry in a sequence's pickle.
Info = dict[str, Any]

FIELDS = ("x", "y", "z", "intensity", "elongation", "no_label_zone")
#: The top sensor on Waymo's cars, for the processed form, which keeps no calibration.
DEFAULT_ORIGIN = (1.43, 0.0, 2.184)


class StoredCloud(NamedTuple):
    #: (P, 6 or more).
    points: Floats
    origin: Floats


class _Labels(NamedTuple):
    """A frame's labels in a third of the memory that Objects take. A split has millions."""

    boxes: Floats
    types: Ints
    tracks: Array
    levels: Ints


class _Written(NamedTuple):
    frame_id: str
    copy: int
    boxes: Floats
    counts: list[int]


def frame_name(sequence: str, index: int) -> str:
    return f"{sequence}_{index:03d}"


def frame_parts(frame_id: str) -> tuple[str, int]:
    sequence, _, index = frame_id.rpartition("_")
    return sequence, int(index)


def _copied(sequence: str, copy: int) -> str:
    return f"{sequence}-copy{copy}" if copy else sequence


def _labels_in(info: Info, source: str) -> _Labels:
    annos = info["annos"]
    objects = Objects.checked(
        np.asarray(annos["gt_boxes_lidar"])[:, :7], annos["name"], annos["obj_ids"], source=source
    )
    types = {name: TYPES.index(find_class(name, TYPES) or name) for name in set(objects.labels.tolist())}
    levels = difficulty_levels(
        *(np.asarray(annos[key], int).reshape(len(objects)) for key in ("difficulty", "num_points_in_gt"))
    )
    tracks = np.array([str(track).encode() for track in annos["obj_ids"]], bytes)
    codes = np.array([types[name] for name in objects.labels.tolist()], np.int8)
    return _Labels(objects.boxes, codes, tracks, levels)


class WaymoDataset(BoxFileDataset):
    """Frames are named as in OpenPCDet: the sequence, then the frame's index in it."""

    usual_classes = ("Vehicle", "Pedestrian", "Cyclist")
    _folder_name = "waymo_processed_data_v0_5_0"

    def __init__(self, root: Path, options: DatasetOptions) -> None:
        super().__init__(root, options)
        self._last_infos: LastOpened[dict[int, Info]] = LastOpened()
        self._known_labels: dict[str, _Labels] = {}
        self._known_times: dict[str, dict[int, int | None]] = {}
        self._chosen: frozenset[str] = frozenset()

    @abstractmethod
    def _read_infos(self, sequence: str) -> list[Info]: ...

    @abstractmethod
    def _cloud(self, frame_id: str) -> StoredCloud: ...

    @contextmanager
    def _infos(self, sequence: str) -> Iterator[dict[int, Info]]:
        """A sequence's infos by index. Lookup and type errors in the block become InputErrors."""

        def read() -> dict[int, Info]:
            return {int(info["point_cloud"]["sample_idx"]): info for info in self._read_infos(sequence)}

        message = f"{self.root}: the infos of {sequence} lack a frame or are misshapen"
        with as_input_error(message, *MISSHAPEN), self._last_infos.using(sequence, read) as infos:
            yield infos

    def _labels(self, frame_id: str) -> _Labels:
        """Training asks in random order, so a sequence is read once for all of its frames."""
        if frame_id not in self._known_labels:
            sequence, index = frame_parts(frame_id)
            self._chosen = self._chosen or frozenset(self.frame_ids)
            with self._infos(sequence) as infos:
                for other in {index, *infos}:
                    if (name := frame_name(sequence, other)) in self._chosen or other == index:
                        self._known_labels[name] = _labels_in(infos[other], name)
        return self._known_labels[frame_id]

    def drive_id(self, frame_id: str) -> str:
        return re.sub(r"^segment-|(_with_camera_labels)?(-copy\d+)*$", "", frame_parts(frame_id)[0])

    def time_s(self, frame_id: str) -> float | None:
        sequence, index = frame_parts(frame_id)
        if sequence not in self._known_times:
            with self._infos(sequence) as infos:
                self._known_times[sequence] = {
                    other: info.get("metadata", {}).get("timestamp_micros") for other, info in infos.items()
                }
        time_us = self._known_times[sequence].get(index)
        return None if time_us is None else time_us / 1e6

    def objects(self, frame_id: str) -> Objects:
        if not self.labelled:
            return Objects.empty()
        labels = self._labels(frame_id)
        tracks = np.array([track.decode() for track in labels.tracks.tolist()], str)
        return Objects(labels.boxes, np.array(TYPES)[labels.types], tracks)

    def scene(self, frame_id: str) -> Scene:
        cloud = self._cloud(frame_id)
        extra = (f"field_{column}" for column in range(len(FIELDS), cloud.points.shape[1]))
        return Scene(
            frame_id,
            cloud.points,
            self.objects(frame_id),
            (*FIELDS, *extra),
            intensity_max=self.options.intensity_max,
            origin=cloud.origin,
            drive_id=self.drive_id(frame_id),
            time_s=self.time_s(frame_id),
        ).without_invalid_points()

    def copy_id(self, frame_id: str, copy: int) -> str:
        sequence, index = frame_parts(frame_id)
        return frame_name(_copied(sequence, copy), index)

    @abstractmethod
    def _sensor_counts(self, frame_id: str) -> list[int]:
        """How many of a frame's stored points came from each sensor."""

    def write_scene(self, out: Path, scene: Scene, copy: int = 0) -> _Written:
        sequence, index = frame_parts(self.copy_id(scene.frame_id, copy))
        (out / self._folder_name / sequence).mkdir(parents=True, exist_ok=True)
        points, counts = scene.points, self._sensor_counts(scene.frame_id)
        if scene.source_rows is not None:
            # Readers tell the sensors apart by counting rows, so each sensor's points stay together.
            # Added points follow those of the first sensor, which is the top one.
            rows = np.where(scene.source_rows == ADDED, sum(counts[:1]) - 1, scene.source_rows)
            order = np.argsort(rows, kind="stable")
            points = points.take(order, axis=0)
            counts = np.diff(np.searchsorted(rows[order], np.cumsum(counts)), prepend=0).tolist()
        write_npy(out / self._folder_name / sequence / f"{index:04d}.npy", points)
        return _Written(scene.frame_id, copy, scene.objects.boxes, counts)

    def _written_info(self, info: Info, written: _Written) -> Info:
        frame_id = self.copy_id(written.frame_id, written.copy)
        point_cloud = info["point_cloud"] | {"lidar_sequence": frame_parts(frame_id)[0]}
        info = info | {
            "frame_id": frame_id,
            "point_cloud": point_cloud,
            "num_points_of_each_lidar": written.counts,
        }
        if self.labelled and len(boxes := written.boxes):
            with_speeds = np.column_stack([boxes, info["annos"]["gt_boxes_lidar"][:, 7:]])
            placed = {
                "gt_boxes_lidar": with_speeds,
                "location": boxes[:, :3].copy(),
                "dimensions": boxes[:, 3:6].copy(),
                "heading_angles": boxes[:, 6].copy(),
            }
            info["annos"] = info["annos"] | placed
        return info

    def finish_writing(self, out: Path, records: Sequence[_Written]) -> None:
        runs, split = defaultdict(list), self.split or self.options.usual_split
        for written in records:
            runs[frame_parts(written.frame_id)[0], written.copy].append(written)
        sequences = [_copied(*run) for run in runs]
        splits.write_splits(out, split, [f"{sequence}.tfrecord" for sequence in sequences], self.root)
        with pickled_list(out / f"{self._folder_name}_infos_{split}.pkl") as add_to_split:
            for sequence, ((source, _), frames) in zip(sequences, runs.items(), strict=True):
                own = out / self._folder_name / sequence / f"{sequence}.pkl"
                with self._infos(source) as infos, pickled_list(own) as add:
                    for written in frames:
                        add(info := self._written_info(infos[frame_parts(written.frame_id)[1]], written))
                        add_to_split(info)

    def _submission_keys(self) -> dict[tuple[str, int], str]:
        keys = {}
        for frame_id in self.frame_ids:
            sequence, index = frame_parts(frame_id)
            with self._infos(sequence) as infos:
                metadata = infos[index]["metadata"]
                keys[metadata["context_name"], int(metadata["timestamp_micros"])] = frame_id
        return keys

    def _read_detections(self, path: Path) -> dict[str, Detections]:
        if path.suffix != ".bin" or not path.is_file():
            return super()._read_detections(path)
        keys = self._submission_keys()
        return {keys[key]: boxes for key, boxes in read_submission(path).items() if key in keys}

    def scorer(self, intervals: FrameResampling | None = None) -> Scorer:
        self._require_labels()
        boxes, types, _, levels = zip(*map(self._labels, self.frame_ids), strict=True)
        frames = frames_of(np.cumsum([0, *map(len, boxes)]))
        labels = SplitLabels(frames, *map(np.concatenate, (boxes, types, levels)))
        return partial(score_frames, labels, intervals)
