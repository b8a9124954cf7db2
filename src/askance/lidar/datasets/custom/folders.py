"""A root with `points/`, and usually `labels/` and `ImageSets/`."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from askance.errors import InputError
from askance.io.clouds import CloudFile
from askance.io.documents import read_json, validated
from askance.io.files import read_text, visible_names
from askance.lidar.boxes import Objects
from askance.lidar.datasets import splits
from askance.lidar.datasets.base import DatasetOptions
from askance.lidar.datasets.box_files import read_box_labels
from askance.lidar.datasets.custom.layout import SETTINGS, CloudDataset, Settings
from askance.lidar.datasets.custom.records import SUFFIXES, read_cloud
from askance.lidar.datasets.kitti.sidecars import read_drives
from askance.limits import MAX_FRAME_TEXT_BYTES


class CustomDataset(CloudDataset):
    format = "OpenPCDet custom"

    @classmethod
    def recognises(cls, path: Path) -> bool:
        return (path / "points").is_dir()

    def __init__(self, root: Path, options: DatasetOptions) -> None:
        super().__init__(root, options)
        if (root / SETTINGS).is_file():
            self._settings = validated(Settings, read_json(root / SETTINGS), root / SETTINGS)
        names = visible_names(root / "points", SUFFIXES)
        # Where clouds were converted in place, the .npy is what OpenPCDet reads.
        by_preference = sorted(names, key=lambda name: -SUFFIXES.index(name[-4:].lower()))
        self._suffixes = {name[:-4]: name[-4:] for name in (*names, *by_preference)}
        self.labelled = (root / "labels").is_dir()
        stored = list(self._suffixes)
        self._stride = splits.copy_stride(stored)
        self.split = splits.choose_split(root / "ImageSets", options)
        if self.split is not None:
            stored = splits.read_split(root / "ImageSets" / f"{self.split}.txt", stored, root / "points")
        self.frame_ids = self._choose_frames(stored, self._suffixes)
        self._drives = read_drives(root, self.frame_ids)

    def drive_id(self, frame_id: str) -> str | None:
        return self._drives.get(frame_id)

    def _cloud(self, frame_id: str) -> tuple[CloudFile, str]:
        suffix = self._suffixes[frame_id]
        return read_cloud(self.root / "points" / f"{frame_id}{suffix}", self._settings.fields), suffix

    def objects(self, frame_id: str) -> Objects:
        if not self.labelled:
            return Objects.none()
        labels, tracks = (self.root / folder / f"{frame_id}.txt" for folder in ("labels", "tracks"))
        if not labels.is_file():
            raise InputError(f"{labels} is missing; a frame without objects needs an empty file")
        objects = read_box_labels(labels)
        if not tracks.is_file():
            return objects
        track_ids = np.array(read_text(tracks, MAX_FRAME_TEXT_BYTES).split(), str)
        if len(track_ids) != len(objects):
            raise InputError(f"{tracks} has {len(track_ids)} ids for the {len(objects)} objects of {labels}")
        if drive := self.drive_id(frame_id):
            # Labelling tools number the tracks of each recording afresh.
            track_ids = np.array([track if "/" in track else f"{drive}/{track}" for track in track_ids], str)
        return replace(objects, track_ids=track_ids)
