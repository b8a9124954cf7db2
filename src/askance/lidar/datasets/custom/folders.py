"""A root with `points/`, and usually `labels/` and `ImageSets/`; or a mere folder of clouds."""

from pathlib import Path

from askance.errors import InputError
from askance.io.clouds import CloudFile
from askance.io.files import visible_names, visible_stems
from askance.lidar.datasets import splits
from askance.lidar.datasets.base import DatasetOptions
from askance.lidar.datasets.custom.base import CloudDataset
from askance.lidar.datasets.custom.point_fields import SUFFIXES, read_cloud
from askance.lidar.datasets.drives import read_drives, read_times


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
        self._find_labels(root / "labels")
        labelled_ids = visible_stems(self._label_folder, ".txt")
        stored = list(self._suffixes)
        self._stride = splits.copy_stride(stored)
        self.split = self._choose_split(root / "ImageSets", options.split, options.usual_split)
        if self.split is not None:
            stored = splits.read_split(root / "ImageSets", self.split, [*labelled_ids, *stored], self._points)
            self._stride = splits.copy_stride([*self._suffixes, *stored])
        self.frame_ids = self._choose_frames(stored, self._suffixes)
        self._drives, self._times_s = read_drives(root, self.frame_ids), read_times(root, self.frame_ids)

    def drive_id(self, frame_id: str) -> str | None:
        return self._drives.get(frame_id)

    def time_s(self, frame_id: str) -> float | None:
        return self._times_s.get(frame_id)

    def _cloud(self, frame_id: str) -> tuple[CloudFile, str]:
        if (suffix := self._suffixes.get(frame_id)) is None:
            raise InputError(f"frame {frame_id} has no cloud in {self._points}")
        return read_cloud(self._points / f"{frame_id}{suffix}", self.settings.fields), suffix


class CloudFolderDataset(CustomDataset):
    format = "folder of clouds"

    @classmethod
    def recognises(cls, path: Path) -> bool:
        return path.is_dir() and bool(visible_names(path, SUFFIXES))
