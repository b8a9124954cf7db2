"""Waymo as OpenPCDet keeps it: for each sequence, a folder of `.npy` clouds and a pickle of infos."""

import os
from pathlib import Path

import numpy as np

from askance.errors import InputError
from askance.io.clouds import read_npy
from askance.io.files import visible_names, visible_stems
from askance.io.pickles import read_pickle
from askance.lidar.datasets import splits
from askance.lidar.datasets.base import DatasetOptions
from askance.lidar.datasets.waymo.base import (
    DEFAULT_ORIGIN,
    FIELDS,
    Info,
    StoredCloud,
    WaymoDataset,
    frame_name,
    frame_parts,
)


def _holds_sequences(folder: Path) -> bool:
    names = visible_names(folder) if folder.is_dir() else []
    return any(os.path.lexists(folder / name / f"{name}.pkl") for name in names)


def _data_folder(path: Path) -> Path | None:
    """`path` itself, or else its newest folder of processed data."""
    # The object database's folder starts with the same name, and holds up to millions of files.
    folders = [folder for folder in path.glob("waymo_processed_data*/") if "gt_database" not in folder.name]
    candidates = [path, *sorted(folders, reverse=True)]
    return next(filter(_holds_sequences, candidates), None)


def _short_name(name: str) -> str:
    """Releases differ in whether file names end in `_with_camera_labels`."""
    return name.removesuffix(".tfrecord").replace("_with_camera_labels", "")


class WaymoProcessedDataset(WaymoDataset):
    format = "Waymo, processed"

    @classmethod
    def recognises(cls, path: Path) -> bool:
        return _data_folder(path) is not None

    def __init__(self, root: Path, options: DatasetOptions) -> None:
        super().__init__(root, options)
        self._folder = _data_folder(root) or root
        if self._folder.name.startswith("waymo_processed_data"):
            self._folder_name = self._folder.name
        self.split = self._choose_split(self._folder.parent / "ImageSets", options.split, options.usual_split)
        self.frame_ids = self._choose_frames(self._list_frames())
        # If any sequence has labels, one that lacks them is an error once it is read.
        sequences = dict.fromkeys(frame_parts(frame_id)[0] for frame_id in self.frame_ids)
        self.labelled = any(map(self._has_labels, sequences))

    def _has_labels(self, sequence: str) -> bool:
        with self._infos(sequence) as infos:
            return any("annos" in info for info in infos.values())

    def _split_sequences(self) -> list[str]:
        # A sequence with scans and no pickle has lost its labels, and is an error once it is read.
        stored = [
            name
            for name in visible_names(self._folder)
            if os.path.lexists(self._pickle(name)) or any((self._folder / name).glob("[0-9]*.npy"))
        ]
        if self.split is None:
            return stored
        by_short_name = {_short_name(name): name for name in stored}
        image_sets = self._folder.parent / "ImageSets"
        listed = dict.fromkeys(map(_short_name, splits.listed_ids(image_sets, self.split)))
        # OpenPCDet ships the lists of the whole dataset, and skips what was not downloaded.
        present = [by_short_name[name] for name in listed if name in by_short_name]
        if absent := len(listed) - len(present):
            self.notes += (
                f"{absent:,} of the split's {len(listed):,} sequences are not here, and are left out.",
            )
        return present

    def _list_frames(self) -> list[str]:
        """From the clouds' names, since reading every pickle takes long; else from the pickle."""
        frame_ids = []
        for sequence in self._split_sequences():
            stems = visible_stems(self._folder / sequence, ".npy")
            if not (indices := [int(stem) for stem in stems if stem.isdecimal()]):
                with self._infos(sequence) as infos:
                    indices = sorted(infos)
            frame_ids += [frame_name(sequence, index) for index in indices]
        return frame_ids

    def _read_infos(self, sequence: str) -> list[Info]:
        if not (path := self._pickle(sequence)).exists():
            raise InputError(f"{path} is missing; it holds the sequence's labels")
        return list(read_pickle(path))

    def _pickle(self, sequence: str) -> Path:
        return self._folder / sequence / f"{sequence}.pkl"

    def _cloud(self, frame_id: str) -> StoredCloud:
        sequence, index = frame_parts(frame_id)
        if not (path := self._folder / sequence / f"{index:04d}.npy").is_file():
            raise InputError(f"frame {frame_id} has no scan: {path} is missing")
        points = read_npy(path)
        if points.ndim != 2 or points.shape[1] < len(FIELDS) or points.dtype.kind != "f":
            raise InputError(
                f"{path} holds {points.dtype} of shape {points.shape}, not rows of {', '.join(FIELDS)}"
            )
        return StoredCloud(points.astype(np.float32, copy=False), np.array(DEFAULT_ORIGIN))

    def _sensor_counts(self, frame_id: str) -> list[int]:
        sequence, index = frame_parts(frame_id)
        with self._infos(sequence) as infos:
            return [int(count) for count in infos[index].get("num_points_of_each_lidar", ())]
