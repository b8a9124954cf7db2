"""KITTI's tracking format: object labels that begin with a frame and a track, one file a sequence."""

import functools
import shutil
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from askance.errors import InputError
from askance.io.files import read_text, visible_names
from askance.lidar.boxes import Objects
from askance.lidar.datasets import splits
from askance.lidar.datasets.base import Dataset, DatasetOptions
from askance.lidar.datasets.kitti import KittiDataset, sidecars
from askance.lidar.datasets.kitti.camera import Camera, read_camera
from askance.lidar.datasets.kitti.labels import LabelRows, parse_labels
from askance.lidar.datasets.raw_scans import read_raw_scan
from askance.lidar.scene import Scene

_UNTRACKED = "-1"


class _Written(NamedTuple):
    source: str
    sequence: str
    lines: str


def _holds_sequences(folder: Path) -> bool:
    return (folder / "label_02").is_dir() or any(folder.glob("velodyne/[0-9]*/"))


def _frame_id(sequence: str, frame: int) -> str:
    return f"{sequence}_{frame:06d}"


def _parts(frame_id: str) -> tuple[str, str]:
    sequence, _, frame = frame_id.rpartition("_")
    return sequence, frame


def _read_sequence(path: Path) -> dict[str, tuple[LabelRows, list[str]]]:
    """The rows and track ids of each frame that a file of labels or results names."""
    lines = [line.split() for line in read_text(path).splitlines()]
    for number, cells in enumerate(lines, 1):
        if cells and not (len(cells) in (17, 18) and cells[0].isdecimal() and len(cells[0]) < 10):
            raise InputError(f"{path}, line {number}: not a frame number and 16 values, or 17 with a score")
    by_frame = defaultdict(list)
    for cells in filter(None, lines):
        by_frame[_frame_id(path.stem, int(cells[0]))].append(cells)
    return {
        frame_id: (
            parse_labels([[row[2:] for row in rows]], [f"{path}, frame {rows[0][0]}"]),
            [row[1] for row in rows],
        )
        for frame_id, rows in by_frame.items()
    }


@functools.cache
def _no_rows() -> tuple[LabelRows, list[str]]:
    return parse_labels([[]], [""]), []


class KittiTrackingDataset(KittiDataset):
    """Frames are named like `0001_000042`, and scored as in the object benchmark."""

    format = "KITTI tracking"

    @classmethod
    def recognises(cls, path: Path) -> bool:
        return any(map(_holds_sequences, (path / "training", path / "testing", path)))

    def __init__(self, root: Path, options: DatasetOptions) -> None:
        Dataset.__init__(self, root, options)
        parts = ["testing", "training", ""] if options.split == "test" else ["training", "", "testing"]
        self._part = next(root / part for part in parts if _holds_sequences(root / part))
        self._calibrated, self.labelled = (self._part / "calib").is_dir(), (self._part / "label_02").is_dir()
        stored = sorted(
            {
                path.stem
                for pattern in ("velodyne/[!.]*/", "label_02/[!.]*.txt")
                for path in self._part.glob(pattern)
            }
        )
        self._stride = splits.copy_stride(stored)
        self.split = (
            "test" if self._part.name == "testing" else splits.choose_split(root / "ImageSets", options)
        )
        if self.split and (listed := root / "ImageSets" / f"{self.split}.txt").is_file():
            stored = splits.read_split(listed, stored, self._part) or stored
        self._rows: dict[str, tuple[LabelRows, list[str]]] = {}
        self._scan_names: dict[str, str] = {}
        for sequence in stored:
            self._list_sequence(sequence)
        self.frame_ids = self._choose_frames(sorted({*self._rows, *self._scan_names}), self._scan_names)

    def _list_sequence(self, sequence: str) -> None:
        if (scans := self._part / "velodyne" / sequence).is_dir():
            numbered = (name for name in visible_names(scans, [".bin"]) if name[:-4].isdecimal())
            self._scan_names |= {_frame_id(sequence, int(name[:-4])): name for name in numbered}
        if self.labelled:
            if not (labels := self._file("label_02", sequence)).is_file():
                raise InputError(f"{labels} is missing; a sequence without objects needs an empty file")
            self._rows |= _read_sequence(labels)

    def drive_id(self, frame_id: str) -> str:
        return _parts(frame_id)[0]

    def _camera(self, frame_id: str) -> Camera:
        sequence, frame = _parts(frame_id)
        if not (calibration := self._file("calib", sequence)).is_file():
            raise InputError(f"sequence {sequence} has no calibration: {calibration} is missing")
        image = self._file(f"image_02/{sequence}", frame, ".png")
        return read_camera(calibration, sidecars.png_size(image) if image.is_file() else None)

    def _labels(self, frame_ids: Sequence[str]) -> LabelRows:
        if not self.labelled:
            raise InputError(f"{self._part} has no label_02 folder, so there are no labels")
        return LabelRows.joined([self._rows.get(frame_id, _no_rows())[0] for frame_id in frame_ids])

    def objects(self, frame_id: str) -> Objects:
        rows, tracks = self._rows.get(frame_id, _no_rows())
        sequence = self.drive_id(frame_id)
        names = [
            f"{frame_id}/{row}" if track == _UNTRACKED else f"{sequence}/{track}"
            for row, track in enumerate(tracks)
        ]
        return replace(super().objects(frame_id), track_ids=np.array(names, str)[rows.real])

    def scene(self, frame_id: str) -> Scene:
        folder = self._part / "velodyne" / self.drive_id(frame_id)
        if frame_id not in self._scan_names:
            raise InputError(f"frame {frame_id} has no scan in {folder}")
        points, view = read_raw_scan(folder / self._scan_names[frame_id], 4), self._camera(frame_id).view
        top = self.options.intensity_max or 1.0
        scene = Scene(
            frame_id, points, self.objects(frame_id), intensity_max=top, view=view, drive_id=folder.name
        )
        return scene.without_invalid_points()

    def copy_id(self, frame_id: str, copy: int) -> str:
        sequence, frame = _parts(frame_id)
        return f"{splits.copied_id(sequence, copy, self._stride)}_{frame}"

    def write_scene(self, out: Path, scene: Scene, copy: int = 0) -> Any:
        source, (sequence, frame) = self.drive_id(scene.frame_id), _parts(self.copy_id(scene.frame_id, copy))

        def target(folder: str, suffix: str) -> Path:
            (out / "training" / folder / sequence).mkdir(parents=True, exist_ok=True)
            return out / "training" / folder / sequence / f"{frame}{suffix}"

        target("velodyne", ".bin").write_bytes(scene.points.astype("<f4").tobytes())
        if (image := self._file(f"image_02/{source}", frame, ".png")).is_file():
            shutil.copyfile(image, target("image_02", ".png"))
        camera, (rows, tracks) = self._camera(scene.frame_id), self._rows.get(scene.frame_id, _no_rows())
        if self.labelled:
            rows = camera.resized(rows, scene.objects.boxes)
        else:
            rows, tracks = (
                camera.rows(scene.objects.labels, scene.objects.boxes),
                [_UNTRACKED] * len(scene.objects),
            )
        # Truncation is a whole-numbered level here.
        lines = (
            f"{int(frame)} {track} {line.replace('.00 ', ' ', 1)}"
            for track, line in zip(tracks, rows.text().splitlines(keepends=True), strict=True)
        )
        return _Written(source, sequence, "".join(lines))

    def finish_writing(self, out: Path, records: Sequence[Any]) -> None:
        def target(folder: str, sequence: str) -> Path:
            (out / "training" / folder).mkdir(exist_ok=True)
            return out / "training" / folder / f"{sequence}.txt"

        sequences = []
        for (source, sequence), frames in groupby(
            sorted(records, key=lambda row: row.sequence), lambda row: row[:2]
        ):
            sequences.append(sequence)
            target("label_02", sequence).write_text("".join(frame.lines for frame in frames), "utf-8")
            shutil.copyfile(self._file("calib", source), target("calib", sequence))
            if (poses := self._file("oxts", source)).is_file():
                shutil.copyfile(poses, target("oxts", sequence))
        split = self.split if self.split not in (None, "test") else None
        splits.write_splits(out / "ImageSets", split or self.options.usual_split, sequences)

    def _read_predicted_rows(self, path: Path) -> tuple[LabelRows, list[str]]:
        """Also reads the tracking benchmark's results, one file for each sequence."""
        files = [path / f"{sequence}.txt" for sequence in dict.fromkeys(map(self.drive_id, self.frame_ids))]
        if not all(file.is_file() for file in files):
            return super()._read_predicted_rows(path)
        found = {frame_id: rows for file in files for frame_id, rows in _read_sequence(file).items()}
        rows = LabelRows.joined([found.get(frame_id, _no_rows())[0] for frame_id in self.frame_ids])
        return rows[rows.real], []
