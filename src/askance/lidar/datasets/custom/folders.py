"""A root with `points/`, and usually `labels/` and `ImageSets/`; or a mere folder of clouds."""

from collections import Counter
from functools import cached_property, partial
from pathlib import Path

import numpy as np

from askance.errors import InputError
from askance.io.clouds import CloudFile
from askance.io.files import read_cells, visible_names, visible_stems
from askance.lidar.boxes import Objects
from askance.lidar.datasets import splits
from askance.lidar.datasets.base import DatasetOptions
from askance.lidar.datasets.box_files import LABEL_LINE, read_box_labels
from askance.lidar.datasets.custom.base import CloudDataset
from askance.lidar.datasets.custom.point_fields import SUFFIXES, read_cloud
from askance.lidar.datasets.drives import read_drives
from askance.lidar.datasets.missing_labels import has_labels, holds_lines_of
from askance.limits import MAX_FRAME_TEXT_BYTES


class CustomDataset(CloudDataset):
    format = "OpenPCDet custom"

    @classmethod
    def recognises(cls, path: Path) -> bool:
        return path.is_dir() and (path.name == "points" or (path / "points").is_dir())

    def __init__(self, root: Path, options: DatasetOptions) -> None:
        self._points = root / "points" if (root / "points").is_dir() else root
        super().__init__(root := self._points.parent if self._points.name == "points" else root, options)
        names = visible_names(self._points, SUFFIXES)
        # Where clouds were converted in place, the .npy is what OpenPCDet reads.
        by_preference = sorted(names, key=lambda name: -SUFFIXES.index(name[-4:].lower()))
        self._suffixes = {name[:-4]: name[-4:] for name in (*names, *by_preference)}
        self.labelled = has_labels(
            root / "labels",
            ".txt",
            f"ID.txt for each cloud, with lines of '{LABEL_LINE}'",
            partial(holds_lines_of, len(LABEL_LINE.split())),
        )
        labelled_ids = visible_stems(root / "labels", ".txt")
        stored = list(self._suffixes)
        self._stride = splits.copy_stride(stored)
        self.split = self._choose_split(root / "ImageSets", options.split, options.usual_split)
        if self.split is not None:
            stored = splits.read_split(root / "ImageSets", self.split, [*labelled_ids, *stored], self._points)
            self._stride = splits.copy_stride([*self._suffixes, *stored])
        self.frame_ids = self._choose_frames(stored, self._suffixes)
        self._drives = read_drives(root, self.frame_ids)

    def drive_id(self, frame_id: str) -> str | None:
        return self._drives.get(frame_id)

    def _cloud(self, frame_id: str) -> tuple[CloudFile, str]:
        if (suffix := self._suffixes.get(frame_id)) is None:
            raise InputError(f"frame {frame_id} has no cloud in {self._points}")
        return read_cloud(self._points / f"{frame_id}{suffix}", self.settings.fields), suffix

    def _stored_objects(self, frame_id: str) -> Objects:
        if not (labels := self.root / f"labels/{frame_id}.txt").is_file():
            raise InputError(f"{labels} is missing; a frame without objects needs an empty file")
        return read_box_labels(labels)

    @cached_property
    def _spellings(self) -> dict[str, str]:
        """The commonest spelling of each class by its lower case, so that `car` and `Car` are one."""
        counts = Counter(
            name for frame_id in self.frame_ids for name in self._stored_objects(frame_id).labels.tolist()
        )
        return {name.lower(): name for name, _ in reversed(counts.most_common())}

    def _track_ids(self, frame_id: str) -> list[str] | None:
        if not (path := self.root / f"tracks/{frame_id}.txt").is_file():
            return None
        tracks = [cell for _, cells in read_cells(path, MAX_FRAME_TEXT_BYTES) for cell in cells]
        # Labelling tools number the tracks of each recording afresh.
        drive = self.drive_id(frame_id)
        return [track if "/" in track or not drive else f"{drive}/{track}" for track in tracks]

    def objects(self, frame_id: str) -> Objects:
        if not self.labelled:
            return Objects.empty()
        stored = self._stored_objects(frame_id)
        names = np.array([self._spellings.get(name.lower(), name) for name in stored.labels.tolist()], str)
        source = f"{self.root}/tracks/{frame_id}.txt"
        return Objects.checked(stored.boxes, names, self._track_ids(frame_id), source=source)


class CloudFolderDataset(CustomDataset):
    format = "folder of clouds"

    @classmethod
    def recognises(cls, path: Path) -> bool:
        return path.is_dir() and bool(visible_names(path, SUFFIXES))
