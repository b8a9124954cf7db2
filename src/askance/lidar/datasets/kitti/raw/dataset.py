"""A KITTI raw drive, a day of drives, or a folder of days."""

import re
import shutil
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from askance.arrays import Floats, Ints, Mask
from askance.errors import InputError
from askance.geometry.rigid import moved_boxes
from askance.io.clouds import read_raw_scan, write_raw_scan
from askance.lidar.boxes import Detections, Objects
from askance.lidar.datasets import splits
from askance.lidar.datasets.base import CameraImage, DatasetOptions
from askance.lidar.datasets.box_files import BoxFileDataset
from askance.lidar.datasets.box_scoring import score_frames
from askance.lidar.datasets.evaluation import Evaluation, FrameResampling, Scorer, frames_of
from askance.lidar.datasets.kitti.raw.drive import SCANS, Drive
from askance.lidar.datasets.kitti.raw.tracklets import TRACKLETS, Label, read_tracklets, write_tracklets
from askance.lidar.scene import Scene
from askance.metrics.kitti import CLASSES

_DAY = "[0-9][0-9][0-9][0-9]_*"


class _Written(NamedTuple):
    frame_id: str
    copy: int
    objects: Objects
    displacement: Floats | None


class _DriveLabels(NamedTuple):
    objects: Objects
    #: Which of them are in the camera's view. Tracklets go on for a while beyond it.
    visible: Mask


def _drive_folders(path: Path) -> list[Path]:
    for pattern in ("", "[!.]*/", f"{_DAY}/[!.]*/"):
        if found := sorted(path.glob(f"{pattern}{SCANS}/")):
            return [scans.parent for scans in found]
    return []


def _parts(frame_id: str) -> tuple[str, int]:
    drive, _, frame = frame_id.rpartition("_")
    return drive, int(frame)


def _copied(drive: str, copy: int) -> str:
    return f"{drive}-copy{copy}" if copy else drive


def _copy_file(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(source, target)


class KittiRawDataset(BoxFileDataset):
    """Frames are named by their drive's folder and number: `2011_09_26_drive_0005_sync_0000000042`."""

    format = "KITTI raw"
    usual_classes = CLASSES

    @classmethod
    def recognises(cls, path: Path) -> bool:
        return bool(_drive_folders(path))

    def __init__(self, root: Path, options: DatasetOptions) -> None:
        super().__init__(root, options)
        splits.refuse_unknown(options.split, (), root)
        # Folders lend their names to frames and copies, so none may be called "..".
        drives = list(map(Drive, _drive_folders(root.resolve() if ".." in root.parts else root)))
        self.split, self.labelled = None, any(drive.labelled for drive in drives)
        if bare := [drive.folder.name for drive in drives if self.labelled and not drive.labelled]:
            self.notes += (
                f"{len(bare):,} of {len(drives):,} drives have no {TRACKLETS}, and are left out (first: "
                f"{bare[0]}). Each opens by itself, as data without labels.",
            )
        self._drives = {drive.folder.name: drive for drive in drives if drive.folder.name not in bare}
        if len(self._drives) + len(bare) < len(drives):
            raise InputError(f"{root} holds two drives of the same name")
        if not self.labelled:
            self._refuse_stray_tracklets()
        stored = [f"{name}_{frame:010d}" for name, drive in self._drives.items() for frame in drive.scans]
        self.frame_ids = self._choose_frames(stored)
        self._labels: dict[str, dict[int, _DriveLabels]] = {}

    def _refuse_stray_tracklets(self) -> None:
        """Tracklets come in an archive of their own, which is easily unpacked in the wrong place."""
        for name, drive in self._drives.items():
            archive = f"{name.removesuffix('_sync')}_tracklets*"
            for stray in (
                *drive.folder.glob("[!.]*[Tt]racklet*"),
                *drive.folder.glob("[Tt]racklet*"),
                *drive.folder.glob(f"*/*/{TRACKLETS}"),
                *(path for pattern in (archive, TRACKLETS) for path in drive.folder.parent.glob(pattern)),
            ):
                raise InputError(
                    f"{drive.folder / TRACKLETS} is missing, but there is {stray}. If that holds the drive's "
                    "labels, put them there; if the drive has none, move it away"
                )

    def _place(self, frame_id: str) -> tuple[Drive, int]:
        name, frame = _parts(frame_id)
        return self._drives[name], frame

    def drive_id(self, frame_id: str) -> str:
        return re.sub(r"(-copy\d+)+$", "", _parts(frame_id)[0])

    def time_s(self, frame_id: str) -> float | None:
        drive, frame = self._place(frame_id)
        return drive.time_s(SCANS, frame)

    def pose(self, frame_id: str) -> Floats | None:
        drive, frame = self._place(frame_id)
        return drive.pose(frame)

    def images(self, frame_id: str) -> list[CameraImage]:
        drive, frame = self._place(frame_id)
        return drive.images(frame)

    @staticmethod
    def _read_labels(drive: Drive) -> Iterator[tuple[int, _DriveLabels]]:
        for frame, labels in read_tracklets(path := drive.folder / TRACKLETS).items():
            tracks, names, boxes, _ = zip(*labels, strict=True)
            track_ids = [f"{drive.folder.name}/{track}" for track in tracks]
            objects = Objects.checked(boxes, names, track_ids, source=f"{path}, frame {frame}")
            yield frame, _DriveLabels(objects, drive.camera.view.touches_boxes(objects.boxes))

    def _frame_labels(self, frame_id: str) -> _DriveLabels | None:
        name, frame = _parts(frame_id)
        if self.labelled and name not in self._labels:
            self._labels[name] = dict(self._read_labels(self._drives[name]))
        return self._labels.get(name, {}).get(frame)

    def objects(self, frame_id: str) -> Objects:
        if (labels := self._frame_labels(frame_id)) is None:
            return Objects(np.empty((0, 7)), np.empty(0, str), np.empty(0, str) if self.labelled else None)
        return labels.objects[labels.visible]

    def scene(self, frame_id: str) -> Scene:
        drive, frame = self._place(frame_id)
        return Scene(
            frame_id,
            read_raw_scan(drive.scans[frame], 4),
            self.objects(frame_id),
            intensity_max=self.options.intensity_max or 1.0,
            view=drive.camera.view,
            drive_id=self.drive_id(frame_id),
            time_s=self.time_s(frame_id),
        ).without_invalid_points()

    def copy_id(self, frame_id: str, copy: int) -> str:
        name, frame = _parts(frame_id)
        return f"{_copied(name, copy)}_{frame:010d}"

    @staticmethod
    def _written_folder(out: Path, drive: Drive, copy: int) -> Path:
        """A drive goes into a folder for its day if it came from one."""
        day = drive.calibration_folder
        in_day = day != drive.folder and day.match(_DAY)
        return (out / day.name if in_day else out) / _copied(drive.folder.name, copy)

    def write_scene(self, out: Path, scene: Scene, copy: int = 0) -> _Written:
        drive, frame = self._place(scene.frame_id)
        folder = self._written_folder(out, drive, copy)
        (folder / SCANS / "data").mkdir(parents=True, exist_ok=True)
        write_raw_scan(folder / SCANS / "data" / drive.scans[frame].name, scene.points)
        for image in (files[frame] for files in drive.image_files.values() if frame in files):
            _copy_file(image, folder / image.relative_to(drive.folder))
        return _Written(scene.frame_id, copy, scene.objects, scene.displacement)

    def _written_labels(self, written: _Written, stored: dict[int, list[Label]]) -> tuple[int, list[Label]]:
        frame, boxes = _parts(written.frame_id)[1], written.objects.boxes.tolist()
        if (labels := self._frame_labels(written.frame_id)) is None:
            rows = enumerate(zip(written.objects.labels.tolist(), boxes, strict=True))
            return frame, [Label(f"{frame}-{row}", name, tuple(box)) for row, (name, box) in rows]
        every = labels.objects.boxes.copy()
        every = every if written.displacement is None else moved_boxes(written.displacement, every)
        every[labels.visible] = written.objects.boxes
        pairs = zip(stored[frame], every.tolist(), strict=True)
        return frame, [label._replace(box=tuple(box)) for label, box in pairs]

    def finish_writing(self, out: Path, records: Sequence[_Written]) -> None:
        splits.refuse_repeated_ids([self.copy_id(row.frame_id, row.copy) for row in records], self.root)
        runs = defaultdict(list)
        for written in sorted(records, key=lambda row: _parts(row.frame_id)):
            runs[_parts(written.frame_id)[0], written.copy].append(written)
        for (name, copy), run in runs.items():
            drive = self._drives[name]
            folder, calibration = self._written_folder(out, drive, copy), drive.calibration_folder
            new_calibration = folder if calibration == drive.folder else folder.parent
            for path in calibration.glob("calib_*.txt"):
                _copy_file(path, new_calibration / path.name)
            if run[0].displacement is not None:
                drive.write_displaced_calibration(new_calibration, run[0].displacement)
            for path in (*drive.folder.glob("*/[!.]*.txt"), *drive.folder.glob("oxts/data/[!.]*.txt")):
                _copy_file(path, folder / path.relative_to(drive.folder))
            stored = read_tracklets(drive.folder / TRACKLETS) if self.labelled else {}
            write_tracklets(folder / TRACKLETS, (self._written_labels(written, stored) for written in run))

    def scorer(self, intervals: FrameResampling | None = None) -> Scorer:
        """Tracklets cover the camera's view, so a box beyond it is no false positive."""
        labels, label_starts = self._labels_to_score()
        views = [self._place(frame_id)[0].camera.view for frame_id in self.frame_ids]

        def in_view(boxes: Floats, starts: Ints) -> Ints:
            frames = zip(views, np.split(boxes, starts[1:-1]), strict=True)
            return np.flatnonzero(np.concatenate([view.touches_boxes(own) for view, own in frames]))

        def score(found: Detections, starts: Ints, boxes: Floats | None) -> Evaluation:
            placed = labels if boxes is None else Objects(boxes, labels.labels)
            kept, seen = in_view(placed.boxes, label_starts), in_view(found.boxes, starts)
            frames = frames_of(label_starts)[kept]
            return score_frames(placed[kept], frames, intervals, found[seen], seen.searchsorted(starts), None)

        return score
