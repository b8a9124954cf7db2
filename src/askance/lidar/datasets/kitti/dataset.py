"""A KITTI root: finding its frames, and reading and writing them."""

import shutil
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from askance.errors import InputError
from askance.io.files import visible_names
from askance.lidar.boxes import Detections, Objects
from askance.lidar.classes import find_class
from askance.lidar.datasets import splits
from askance.lidar.datasets.base import Dataset, DatasetOptions, Evaluation, FrameResampling, Predictions
from askance.lidar.datasets.kitti import sidecars
from askance.lidar.datasets.kitti.camera import Camera, read_camera, tidy_calibration, upright_boxes
from askance.lidar.datasets.kitti.labels import SCORE, LabelRows, read_labels
from askance.lidar.datasets.kitti.scoring import score_rows
from askance.lidar.datasets.prediction_files import find_prediction_files
from askance.lidar.datasets.raw_scans import read_raw_scan
from askance.lidar.scene import Scene
from askance.metrics.kitti import CLASSES

_SCAN_FOLDERS = ("velodyne", "velodyne_reduced")


class _Written(NamedTuple):
    frame_id: str
    image_size: tuple[int, int]
    drive_id: str | None


def _holds_frames(folder: Path) -> bool:
    return any((folder / name).is_dir() for name in (*_SCAN_FOLDERS, "label_2"))


def _stems(folder: Path, suffix: str) -> list[str]:
    return [name[: -len(suffix)] for name in visible_names(folder, [suffix])] if folder.is_dir() else []


class KittiDataset(Dataset):
    format = "KITTI"
    usual_classes = CLASSES

    @classmethod
    def recognises(cls, path: Path) -> bool:
        return any(map(_holds_frames, (path / "training", path / "testing", path)))

    def __init__(self, root: Path, options: DatasetOptions) -> None:
        super().__init__(root, options)
        parts = ["testing", "training", ""] if options.split == "test" else ["training", "", "testing"]
        self._part = next(root / part for part in parts if _holds_frames(root / part))
        top = self._part.resolve().parent if self._part == root and root.name in parts else root
        self._testing = self._part.name == "testing"
        self._scans = next(
            (self._part / name for name in _SCAN_FOLDERS if any((self._part / name).glob("*.bin"))), None
        )
        self.simulated = (top / sidecars.SIMULATED).is_file()
        self._calibrated = (self._part / "calib").is_dir()
        self.labelled = (self._part / "label_2").is_dir()

        listed_in = self._scans or self._part / "label_2"
        stored = _stems(listed_in, ".bin" if self._scans else ".txt")
        self._stride = splits.copy_stride(stored)
        image_sets = root / "ImageSets" if (root / "ImageSets").is_dir() else top / "ImageSets"
        self.split = splits.choose_split(
            image_sets, replace(options, usual_split="test") if self._testing else options
        )
        if self.split is not None:
            stored = splits.read_split(image_sets / f"{self.split}.txt", stored, listed_in)
        self.frame_ids = options.narrow(stored, f"the {self.split} split of {root}" if self.split else root)
        # These tables describe the training frames, whose ids the testing frames reuse.
        described = () if self._testing else self.frame_ids
        self._image_sizes = sidecars.read_image_sizes(top, described)
        self._drives = sidecars.read_drives(top, described)

    def _file(self, folder: str, frame_id: str, suffix: str = ".txt") -> Path:
        return self._part / f"{folder}/{frame_id}{suffix}"

    def _camera(self, frame_id: str) -> Camera:
        image = self._file("image_2", frame_id, ".png")
        size = sidecars.png_size(image) if image.is_file() else self._image_sizes.get(frame_id)
        if not (calibration := self._file("calib", frame_id)).is_file():
            raise InputError(f"frame {frame_id} has no calibration: {calibration} is missing")
        return read_camera(calibration, size)

    def _labels(self, frame_ids: Sequence[str]) -> LabelRows:
        if not self.labelled:
            raise InputError(f"{self._part} has no label_2 folder, so there are no labels")
        try:
            return read_labels([f"{self._part}/label_2/{frame_id}.txt" for frame_id in frame_ids])
        except FileNotFoundError as error:
            raise InputError(
                f"{error.filename} is missing; a frame without objects needs an empty file"
            ) from error

    def objects(self, frame_id: str) -> Objects:
        if not self.labelled:
            return Objects.none()
        labels = self._labels([frame_id])
        values = labels.values[labels.real]
        boxes = self._camera(frame_id).boxes(values) if self._calibrated else upright_boxes(values)
        return Objects(boxes, labels.names[labels.real])

    def scene(self, frame_id: str) -> Scene:
        if self._scans is None:
            raise InputError(f"{self._part} has no scans in {' or '.join(_SCAN_FOLDERS)}")
        return Scene(
            frame_id,
            read_raw_scan(self._scans / f"{frame_id}.bin", 4),
            self.objects(frame_id),
            intensity_max=self.options.intensity_max or 1.0,
            view=self._camera(frame_id).view,
            drive_id=self.drive_id(frame_id),
        ).without_invalid_points()

    def drive_id(self, frame_id: str) -> str | None:
        return self._drives.get(frame_id)

    def copy_id(self, frame_id: str, copy: int) -> str:
        return splits.copied_id(frame_id, copy, self._stride)

    def write_scene(self, out: Path, scene: Scene, copy: int = 0) -> _Written:
        source, frame_id = scene.frame_id, self.copy_id(scene.frame_id, copy)

        def target(folder: str, suffix: str = ".txt") -> Path:
            (out / "training" / folder).mkdir(parents=True, exist_ok=True)
            return out / "training" / folder / f"{frame_id}{suffix}"

        camera = self._camera(source)
        labels = (
            camera.resized(self._labels([source]), scene.objects.boxes)
            if self.labelled
            else camera.rows(scene.objects.labels, scene.objects.boxes)
        )
        # OpenPCDet takes the first rows for the objects, so DontCare must come last.
        target("label_2").write_text(labels[np.argsort(~labels.real, kind="stable")].text(), "utf-8")
        target("calib").write_text(tidy_calibration(self._file("calib", source)), "utf-8")
        target("velodyne", ".bin").write_bytes(scene.points.astype("<f4").tobytes())
        for folder, suffix in (("image_2", ".png"), ("planes", ".txt")):
            if (extra := self._file(folder, source, suffix)).is_file():
                shutil.copyfile(extra, target(folder, suffix))
        return _Written(frame_id, camera.image_size, scene.drive_id)

    def finish_writing(self, out: Path, records: Sequence[_Written]) -> None:
        split = self.split if self.split not in (None, "test") else None
        splits.write_splits(
            out / "ImageSets", split or self.options.usual_split, [row.frame_id for row in records]
        )
        sizes = {row.frame_id: row.image_size for row in records}
        sidecars.write_sidecars(
            out, sizes, {row.frame_id: row.drive_id for row in records if row.drive_id}, self.simulated
        )

    def _predicted_rows(self, frame_id: str, found: Detections) -> LabelRows:
        names = np.array([find_class(name, CLASSES) or name for name in found.labels.tolist()], str)
        return self._camera(frame_id).rows(names, found.boxes, found.scores)

    def write_predictions(self, out: Path, predictions: Iterable[tuple[str, Detections]]) -> None:
        for frame_id, found in predictions:
            (out / f"{frame_id}.txt").write_text(self._predicted_rows(frame_id, found).text(), "utf-8")

    def _read_predicted_rows(self, path: Path) -> tuple[LabelRows, list[str]]:
        paths, notes = find_prediction_files(path, self.frame_ids)
        rows = read_labels(list(paths.values()))
        return replace(rows, frames=np.array(list(paths), int)[rows.frames])[rows.real], notes

    def read_predictions(self, path: Path) -> Predictions:
        rows, notes = self._read_predicted_rows(path)
        starts = np.searchsorted(rows.frames, np.arange(len(self) + 1))
        predictions = {}
        for frame_id, start, stop in zip(self.frame_ids, starts, starts[1:], strict=False):
            values = rows.values[start:stop]
            scores = np.nan_to_num(values[:, SCORE], nan=1.0)
            predictions[frame_id] = Detections(
                self._camera(frame_id).boxes(values), scores, rows.names[start:stop]
            )
        return Predictions(predictions, notes)

    def _score(self, labels: LabelRows, found: LabelRows, intervals: FrameResampling | None) -> Evaluation:
        camera_of = (lambda index: self._camera(self.frame_ids[index])) if self._calibrated else None
        return score_rows(labels, found, len(self), camera_of, intervals)

    def evaluate(
        self,
        predictions: Mapping[str, Detections],
        *,
        scaled: Mapping[str, Objects] | None = None,
        intervals: FrameResampling | None = None,
    ) -> Evaluation:
        labels, found = [], []
        for frame_id in self.frame_ids:
            rows = self._labels([frame_id])
            labels.append(
                rows if scaled is None else self._camera(frame_id).resized(rows, scaled[frame_id].boxes)
            )
            found.append(self._predicted_rows(frame_id, predictions[frame_id]))
        return self._score(LabelRows.joined(labels), LabelRows.joined(found), intervals)

    def evaluate_files(self, path: Path, *, intervals: FrameResampling | None = None) -> Evaluation:
        """Stays in the camera's frame, so that labels alone, without scans or calibration, can be scored."""
        found, notes = self._read_predicted_rows(path)
        evaluation = self._score(self._labels(self.frame_ids), found, intervals)
        return replace(evaluation, notes=notes + evaluation.notes)
