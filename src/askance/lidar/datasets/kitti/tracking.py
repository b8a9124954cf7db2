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

from askance.arrays import Floats
from askance.errors import InputError
from askance.io.clouds import write_raw_scan
from askance.io.files import read_text, visible_stems
from askance.lidar.boxes import Objects, check_names
from askance.lidar.datasets import splits
from askance.lidar.datasets.kitti import sidecars
from askance.lidar.datasets.kitti.camera import Camera, calibration_after, read_camera, tidy_calibration
from askance.lidar.datasets.kitti.dataset import KittiDataset, new_file, written_labels
from askance.lidar.datasets.kitti.labels import LabelRows, parse_labels
from askance.lidar.datasets.kitti.scoring import renamed
from askance.lidar.datasets.predictions import find_prediction_files
from askance.lidar.scene import Scene
from askance.limits import MAX_LIST_BYTES, check_limit

_UNTRACKED = "-1"
_MAX_FRAMES = 100_000


class _Written(NamedTuple):
    source: str
    sequence: str
    lines: str
    displacement: Floats | None


def _frame_id(sequence: str, frame: int) -> str:
    return f"{sequence}_{frame:06d}"


def _parts(frame_id: str) -> tuple[str, str]:
    sequence, _, frame = frame_id.rpartition("_")
    return sequence, frame


def _read_sequence(path: Path | str, sequence: str) -> dict[str, tuple[LabelRows, list[str]]]:
    """The rows and track ids of each frame that a file of labels or results names."""
    lines = [line.split() for line in read_text(path, MAX_LIST_BYTES).splitlines()]
    for number, cells in enumerate(lines, 1):
        if cells and not (len(cells) in (17, 18) and cells[0].isdecimal() and len(cells[0]) < 10):
            raise InputError(f"{path}, line {number}: not a frame number and 16 values, or 17 with a score")
    check_names((cells[1] for cells in lines if cells), path)
    by_frame = defaultdict(list)
    for cells in filter(None, lines):
        by_frame[_frame_id(sequence, int(cells[0]))].append(cells)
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
    _LABELS = "label_02"
    _VALUES_A_LABEL = 17
    _MAX_TRUNCATION = 2

    @classmethod
    def _holds_frames(cls, folder: Path) -> bool:
        return (folder / cls._LABELS).is_dir() or any(folder.glob("velodyne/[0-9]*/"))

    def _list_frames(self, top: Path) -> None:
        folders = (path.name for path in self._part.glob("velodyne/[!.]*/"))
        stored = sorted({*folders, *visible_stems(self._part / self._LABELS, ".txt")})
        self._stride = splits.copy_stride(stored)
        self._rows: dict[str, tuple[LabelRows, list[str]]] = {}
        self._scan_stems: dict[str, str] = {}
        for sequence in self._in_split(stored):
            self._list_sequence(sequence)
        self._labelled_ids = list(self._rows)
        self.frame_ids = self._choose_frames(sorted({*self._rows, *self._scan_stems}), self._scan_stems)

    def _list_sequence(self, sequence: str) -> None:
        numbered = list(filter(str.isdecimal, visible_stems(self._part / "velodyne" / sequence, ".bin")))
        self._scan_stems |= {_frame_id(sequence, int(stem)): stem for stem in numbered}
        if self.labelled:
            if not (labels := self._file(self._LABELS, sequence)).is_file():
                raise InputError(f"{labels} is missing; a sequence without objects needs an empty file")
            rows = _read_sequence(labels, sequence)
            if rows and not numbered:
                # Frames without objects have no line, but predictions in them are false positives.
                last = max(int(_parts(frame_id)[1]) for frame_id in rows)
                check_limit(last, _MAX_FRAMES, "frames in a sequence", labels)
                self._rows |= {_frame_id(sequence, frame): _no_rows() for frame in range(last)}
            self._rows |= rows

    def drive_id(self, frame_id: str) -> str:
        return _parts(frame_id)[0]

    def time_s(self, frame_id: str) -> float:
        """The format has no stamps, and its sensor turns ten times a second."""
        return int(_parts(frame_id)[1]) / 10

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

    def _scored_labels(self) -> LabelRows:
        """The tracking labels say Person for the object benchmark's Person_sitting."""
        labels = super()._scored_labels()
        return replace(labels, names=renamed(labels.names, {"Person": "Person_sitting"}))

    def _scan_file(self, frame_id: str) -> Path:
        sequence, frame = _parts(frame_id)
        return self._file(f"velodyne/{sequence}", self._scan_stems.get(frame_id, frame), ".bin")

    def copy_id(self, frame_id: str, copy: int) -> str:
        sequence, frame = _parts(frame_id)
        return f"{splits.copied_id(sequence, copy, self._stride)}_{frame}"

    def write_scene(self, out: Path, scene: Scene, copy: int = 0) -> Any:
        source, (sequence, frame) = self.drive_id(scene.frame_id), _parts(self.copy_id(scene.frame_id, copy))
        write_raw_scan(new_file(out, f"velodyne/{sequence}", f"{frame}.bin"), scene.points)
        if (image := self._file(f"image_02/{source}", frame, ".png")).is_file():
            shutil.copyfile(image, new_file(out, f"image_02/{sequence}", f"{frame}.png"))
        stored, tracks = self._rows.get(scene.frame_id, (None, [_UNTRACKED] * len(scene.objects)))
        rows = written_labels(scene, self._camera(scene.frame_id), stored)
        # Truncation is a whole-numbered level here.
        lines = (
            f"{int(frame)} {track} {line.replace('.00 ', ' ', 1)}"
            for track, line in zip(tracks, rows.text().splitlines(keepends=True), strict=True)
        )
        return _Written(source, sequence, "".join(lines), scene.displacement)

    def finish_writing(self, out: Path, records: Sequence[Any]) -> None:
        sequences, in_order = [], sorted(records, key=lambda row: (row.sequence, row.source))
        for (source, sequence), group in groupby(in_order, lambda row: (row.source, row.sequence)):
            sequences.append(sequence)
            frames = list(group)
            labels = "".join(frame.lines for frame in frames)
            new_file(out, self._LABELS, f"{sequence}.txt").write_text(labels, "utf-8")
            for folder in ("calib", "oxts"):
                if (extra := self._file(folder, source)).is_file():
                    shutil.copyfile(extra, new_file(out, folder, f"{sequence}.txt"))
            if (displacement := frames[0].displacement) is not None:
                path = new_file(out, "calib", f"{sequence}.txt")
                path.write_text(calibration_after(tidy_calibration(path), displacement), "utf-8")
        self._write_splits(out, sequences)

    def _read_predicted_rows(self, path: Path) -> tuple[list[str], LabelRows]:
        """Also reads the tracking benchmark's results, one file for each sequence."""
        files = find_prediction_files(path, list(dict.fromkeys(map(self.drive_id, self.frame_ids))))
        if not files:
            return super()._read_predicted_rows(path)
        found = {
            frame_id: rows
            for sequence, file in files.items()
            for frame_id, rows in _read_sequence(file, sequence).items()
        }
        frame_ids = [frame_id for frame_id in self.frame_ids if self.drive_id(frame_id) in files]
        return frame_ids, LabelRows.joined([found.get(frame_id, _no_rows())[0] for frame_id in frame_ids])
