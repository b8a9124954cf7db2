"""A KITTI root: finding its frames, and reading and writing them."""

import os
import shutil
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import ClassVar, NamedTuple

import numpy as np

from askance.arrays import Floats
from askance.errors import InputError
from askance.io.clouds import read_raw_scan, write_raw_scan
from askance.io.files import natural_key, visible_stems
from askance.lidar.boxes import Detections, Objects
from askance.lidar.datasets import splits
from askance.lidar.datasets.base import Dataset, DatasetOptions, StoredPredictions
from askance.lidar.datasets.drives import read_drives, write_drives
from askance.lidar.datasets.evaluation import Evaluation, FrameResampling
from askance.lidar.datasets.kitti import sidecars
from askance.lidar.datasets.kitti.camera import (
    WAYMO_LAYOUT,
    Camera,
    UnusableCameraError,
    calibration_after,
    read_camera,
    tidy_calibration,
    upright_boxes,
)
from askance.lidar.datasets.kitti.labels import (
    IMAGE_BOX,
    LOCATION,
    SCORE,
    LabelRows,
    label_values,
    read_labels,
    stored_boxes,
)
from askance.lidar.datasets.kitti.scoring import KittiScorer, benchmark_names
from askance.lidar.datasets.missing_labels import has_labels, holds_lines_of
from askance.lidar.datasets.predictions import find_prediction_files
from askance.lidar.scene import Scene
from askance.metrics.kitti import CLASSES

_SCAN_FOLDERS = ("velodyne", "velodyne_reduced")
_UNCHANGED = (("image_2", ".png"), ("image_2", ".jpg"), ("planes", ".txt"))
# None of KITTI's own labels lies more than 3.55 m behind the camera.
_BEHIND_M = 8.0
_PROBED_FRAMES = 64
# Data without a camera is often given tiny images, because other tools need some.
_PLACEHOLDER_PIXELS = 128


class _Written(NamedTuple):
    frame_id: str
    image_size: tuple[int, int]
    drive_id: str | None


class _Source(NamedTuple):
    """What the copies of a frame share."""

    camera: Camera
    labels: LabelRows | None
    calibration: str
    unchanged: list[Path]


def new_file(out: Path, folder: str, name: str) -> Path:
    """The path `out/training/FOLDER/NAME`. Its folder is created."""
    # Making a Path costs about as much as writing a small file, so only one is made.
    path = out / f"training/{folder}/{name}"
    if not os.path.isdir(f"{out}/training/{folder}"):  # noqa: PTH112
        path.parent.mkdir(parents=True, exist_ok=True)
    return path


def written_labels(scene: Scene, camera: Camera, stored: LabelRows | None) -> LabelRows:
    """The label rows for a perturbed `scene`. `stored` is None where its objects are pseudo-labels."""
    camera = camera.after(scene.displacement)
    if stored is None:
        return camera.rows(scene.objects.labels, scene.objects.boxes)
    return camera.with_boxes(stored, scene.objects.boxes)


class KittiDataset(Dataset):
    format = "KITTI"
    usual_classes = CLASSES
    _LABELS: ClassVar[str] = "label_2"
    _VALUES_A_LABEL: ClassVar[int] = 15
    _MAX_TRUNCATION: ClassVar[int] = 1

    @classmethod
    def _holds_frames(cls, folder: Path) -> bool:
        return any((folder / name).is_dir() for name in (*_SCAN_FOLDERS, cls._LABELS))

    @classmethod
    def recognises(cls, path: Path) -> bool:
        return any(map(cls._holds_frames, (path / "training", path / "testing", path)))

    def __init__(self, root: Path, options: DatasetOptions) -> None:
        super().__init__(root, options)
        parts = ["testing", "training", ""] if options.split == "test" else ["training", "", "testing"]
        #: The folder that holds the frames: `training`, `testing` or the root itself.
        self._part = next(root / part for part in parts if self._holds_frames(root / part))
        # Where the lists and tables lie, also when `training` itself was given as the root.
        top = self._part.resolve().parent if self._part == root and root.name in parts else root
        self._testing = self._part.name == "testing"
        if self._testing and options.split != "test" and os.path.lexists(root / "training"):
            raise InputError(
                f"{root / 'training'} has no {self._LABELS} or velodyne folder that can be read; "
                "for the testing frames, which have no labels, pass --split test"
            )
        if (self._part / "label_all").is_dir() and any(self._part.glob("label_[0134]/")):
            raise InputError(f"{self._part} has a label folder for each camera, {WAYMO_LAYOUT}")
        self._calibrated = (self._part / "calib").is_dir()
        self.labelled = has_labels(
            self._part / self._LABELS,
            ".txt",
            "KITTI's .txt label files",
            partial(holds_lines_of, self._VALUES_A_LABEL),
            also_in=root if self._part == root / "training" else None,
        )
        self.simulated = (top / sidecars.SIMULATED).is_file()
        self._image_sets = root / "ImageSets" if (root / "ImageSets").is_dir() else top / "ImageSets"
        # The testing folder is the test split, whether or not a list says so.
        asked = None if self._testing and options.split == "test" else options.split
        usual = "test" if self._testing else options.usual_split
        self._listed_split = self._choose_split(self._image_sets, asked, usual)
        self.split = self._listed_split or ("test" if self._testing else None)
        self._list_frames(top)
        try:
            if self._calibrated:
                self._camera(self.frame_ids[0])
        except UnusableCameraError as error:
            self._calibrated = False
            self.notes += (
                f"{error}. Only labels and prediction files can be used, without the calibration.",
            )
        if not options.labels_only and self._labelled_all_round:
            self.notes += ("Some labels lie far behind the camera, so scans are not cropped to its view.",)

    def _in_split(self, stored: list[str]) -> list[str]:
        """Those of the `stored` ids that the split lists."""
        split = self._listed_split
        return splits.read_split(self._image_sets, split, stored, self._part) if split else stored

    def _list_frames(self, top: Path) -> None:
        for name in _SCAN_FOLDERS:
            if scanned := visible_stems(self._part / name, ".bin"):
                break
        self._scans = self._part / name if scanned else None
        self._labelled_ids = visible_stems(self._part / self._LABELS, ".txt")
        if scanned:
            # Other names are notes, such as classes.txt, that lie among the labels.
            known = set(scanned)
            self._labelled_ids = [name for name in self._labelled_ids if name in known or name.isdecimal()]
        stored = sorted({*scanned, *self._labelled_ids}, key=natural_key) if scanned else self._labelled_ids
        self._stride = splits.copy_stride(stored)
        self.frame_ids = self._choose_frames(self._in_split(stored), set(scanned))
        # These tables describe the training frames, whose ids the testing frames reuse.
        described = () if self._testing else self.frame_ids
        self._image_sizes = sidecars.read_image_sizes(top, described)
        self._drives = read_drives(top, described) or sidecars.read_devkit_drives(top, described)

    def _file(self, folder: str, frame_id: str, suffix: str = ".txt") -> Path:
        return self._part / f"{folder}/{frame_id}{suffix}"

    def _camera(self, frame_id: str) -> Camera:
        image = self._file("image_2", frame_id, ".png")
        size = sidecars.png_size(image) if image.is_file() else self._image_sizes.get(frame_id)
        if size is not None and max(size) <= _PLACEHOLDER_PIXELS:
            size = None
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
            return Objects.empty()
        labels = self._labels([frame_id])
        values = labels.values[labels.real]
        boxes = self._camera(frame_id).boxes(values) if self._calibrated else upright_boxes(values)
        return Objects(boxes, labels.names[labels.real])

    def stored_boxes(self, frame_id: str) -> tuple[Floats, Callable[[Floats], Floats]]:
        """The objects' numbers as their file holds them, and the conversion of such numbers into boxes."""
        labels = self._labels([frame_id])
        convert = self._camera(frame_id).boxes if self._calibrated else upright_boxes
        return stored_boxes(labels.values[labels.real]), lambda stored: convert(label_values(stored))

    @cached_property
    def _labelled_all_round(self) -> bool:
        """Whether some labels lie far behind the camera, as in many datasets converted to this format."""
        for frame_id in self._labelled_ids[:: len(self._labelled_ids) // _PROBED_FRAMES + 1]:
            # A faulty file is refused when its own frame is used.
            with suppress(InputError):
                labels = self._labels([frame_id])
                if (labels.values[labels.real, LOCATION][:, 2] < -_BEHIND_M).any():
                    return True
        return False

    def _scan_file(self, frame_id: str) -> Path:
        if self._scans is None:
            raise InputError(f"{self._part} has no scans in {' or '.join(_SCAN_FOLDERS)}")
        return self._scans / f"{frame_id}.bin"

    def scene(self, frame_id: str) -> Scene:
        if not (scan := self._scan_file(frame_id)).is_file():
            raise InputError(f"frame {frame_id} has no scan: {scan} is missing")
        camera, labels = self._camera(frame_id), self._labels([frame_id]) if self.labelled else None
        unlabelled_regions = [] if labels is None else labels.values[~labels.real, IMAGE_BOX].tolist()
        return Scene(
            frame_id,
            read_raw_scan(scan, 4),
            self.objects(frame_id),
            intensity_max=self.options.intensity_max or 1.0,
            view=None if self._labelled_all_round else camera.view,
            drive_id=self.drive_id(frame_id),
            time_s=self.time_s(frame_id),
            dont_care=tuple(camera.frustum(*region) for region in unlabelled_regions),
        ).without_invalid_points()

    def drive_id(self, frame_id: str) -> str | None:
        return self._drives.get(frame_id)

    def copy_id(self, frame_id: str, copy: int) -> str:
        return splits.copied_id(frame_id, copy, self._stride)

    def _source(self, frame_id: str) -> _Source:
        others = (self._file(folder, frame_id, suffix) for folder, suffix in _UNCHANGED)
        return _Source(
            self._camera(frame_id),
            self._labels([frame_id]) if self.labelled else None,
            tidy_calibration(self._file("calib", frame_id)),
            [path for path in others if path.is_file()],
        )

    def write_scene(self, out: Path, scene: Scene, copy: int = 0) -> _Written:
        source = self._read_once(out, scene.frame_id, self._source)
        frame_id = self.copy_id(scene.frame_id, copy)
        labels = written_labels(scene, source.camera, source.labels)
        # OpenPCDet takes the first rows for the objects, so DontCare must come last.
        text = labels[np.argsort(~labels.real, kind="stable")].text()
        new_file(out, "label_2", f"{frame_id}.txt").write_bytes(text.encode())
        calibration = calibration_after(source.calibration, scene.displacement)
        new_file(out, "calib", f"{frame_id}.txt").write_bytes(calibration.encode())
        write_raw_scan(new_file(out, "velodyne", f"{frame_id}.bin"), scene.points)
        for path in source.unchanged:
            shutil.copyfile(path, new_file(out, path.parent.name, frame_id + path.suffix))
        return _Written(frame_id, source.camera.image_size, scene.drive_id)

    def _write_splits(self, out: Path, written: Sequence[str]) -> None:
        """A test split is renamed, since it is written under `training`, where no reader expects one."""
        split = self.options.usual_split if self.split in (None, "test") else self.split
        splits.write_splits(out, str(split), written, self.root)

    def finish_writing(self, out: Path, records: Sequence[_Written]) -> None:
        self._write_splits(out, [row.frame_id for row in records])
        sidecars.write_sidecars(out, {row.frame_id: row.image_size for row in records}, self.simulated)
        write_drives(out, ((row.frame_id, row.drive_id) for row in records))

    def write_predictions(self, out: Path, predictions: Iterable[tuple[str, Detections]]) -> None:
        for frame_id, found in predictions:
            rows = self._camera(frame_id).rows(benchmark_names(found.labels), found.boxes, found.scores)
            (out / f"{frame_id}.txt").write_text(rows.text(), "utf-8")

    def _read_predicted_rows(self, path: Path) -> tuple[list[str], LabelRows]:
        """The frames that have predictions, in order, and rows whose `frames` index that list."""
        files = find_prediction_files(path, self.frame_ids)
        return list(files), read_labels(list(files.values()))

    def _read_prediction_files(self, path: Path) -> StoredPredictions:
        frame_ids, rows = self._read_predicted_rows(path)
        rows = rows[rows.real]
        return StoredPredictions(frame_ids, set(rows.names.tolist()), rows)

    def _predicted_rows(self, stored: StoredPredictions) -> LabelRows:
        rows: LabelRows = stored.content
        return replace(rows, frames=self._frame_indices(stored.frame_ids)[rows.frames])

    def _detections(self, stored: StoredPredictions) -> Mapping[str, Detections]:
        rows = self._predicted_rows(stored)
        starts = np.searchsorted(rows.frames, np.arange(len(self) + 1))
        scores = np.nan_to_num(rows.values[:, SCORE], nan=1.0)
        return {
            frame_id: Detections(
                self._camera(frame_id).after(self._displacement).boxes(rows.values[span]),
                scores[span],
                rows.names[span],
            )
            for frame_id, span in zip(self.frame_ids, map(slice, starts, starts[1:]), strict=True)
        }

    def _scored_labels(self) -> LabelRows:
        return self._labels(self.frame_ids)

    def scorer(self, intervals: FrameResampling | None = None) -> KittiScorer:
        cameras = list(map(self._camera, self.frame_ids)) if self._calibrated else []
        labels = self._scored_labels()
        labels = replace(labels, names=self._scored_names(labels.names))
        return KittiScorer(labels, len(self), cameras, intervals, self._MAX_TRUNCATION)

    def _score_stored(self, stored: StoredPredictions, intervals: FrameResampling | None) -> Evaluation:
        """Stays in the camera's frame, so that labels alone, without scans or calibration, can be scored."""
        rows = self._predicted_rows(stored)
        return self.scorer(intervals).score(replace(rows, names=self._scored_names(rows.names)))
