"""What folders and robot logs share: scenes from cloud files, written as `points/` and `labels/`."""

from abc import abstractmethod
from collections import Counter
from collections.abc import Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from askance.errors import InputError
from askance.io.clouds import CloudFile
from askance.io.files import read_cells
from askance.lidar.boxes import Objects
from askance.lidar.datasets import splits
from askance.lidar.datasets.box_files import LABEL_LINE, BoxFileDataset, read_box_labels, write_box_file
from askance.lidar.datasets.custom import point_fields
from askance.lidar.datasets.drives import write_drives, write_times
from askance.lidar.datasets.missing_labels import has_labels, holds_lines_of
from askance.lidar.scene import Scene
from askance.limits import MAX_FRAME_TEXT_BYTES


class _Written(NamedTuple):
    frame_id: str
    drive_id: str | None
    time_s: float | None


class CloudDataset(BoxFileDataset):
    _stride: int | None
    #: Box files by frame id, and beside that folder perhaps one of tracks.
    _label_folder: Path

    @abstractmethod
    def _cloud(self, frame_id: str) -> tuple[CloudFile, str]:
        """A frame's cloud, and the suffix that it is written with."""

    def _find_labels(self, usual: Path | None) -> None:
        """Take labels from the folder that the user named, or else from the `usual` one if it is there."""
        if (named := self.options.labels) and not named.is_dir():
            raise InputError(f"--labels must be a folder of box files, and {named} is none")
        self.labelled = False
        if folder := named or usual:
            contents = f"ID.txt for each cloud, with lines of '{LABEL_LINE}'"
            self.labelled = has_labels(
                folder, ".txt", contents, partial(holds_lines_of, len(LABEL_LINE.split()))
            )
            self._label_folder = folder

    def _label_name(self, frame_id: str) -> str:
        return f"{frame_id}.txt"

    def _stored_objects(self, frame_id: str) -> Objects:
        if not (labels := self._label_folder / self._label_name(frame_id)).is_file():
            raise InputError(f"{labels} is missing; a frame without objects needs an empty file")
        return read_box_labels(labels)

    @cached_property
    def _spellings(self) -> dict[str, str]:
        """The commonest spelling of each class by its lower case, so that `car` and `Car` are one."""
        counts = Counter(
            name for frame_id in self.frame_ids for name in self._stored_objects(frame_id).labels.tolist()
        )
        return {name.lower(): name for name, _ in reversed(counts.most_common())}

    def _track_ids(self, path: Path, drive: str | None) -> list[str] | None:
        if not path.is_file():
            return None
        tracks = [cell for _, cells in read_cells(path, MAX_FRAME_TEXT_BYTES) for cell in cells]
        # Labelling tools number the tracks of each recording afresh.
        return [track if "/" in track or not drive else f"{drive}/{track}" for track in tracks]

    def objects(self, frame_id: str) -> Objects:
        if not self.labelled:
            return Objects.empty()
        stored = self._stored_objects(frame_id)
        names = np.array([self._spellings.get(name.lower(), name) for name in stored.labels.tolist()], str)
        path = self._label_folder.parent / "tracks" / self._label_name(frame_id)
        return Objects.checked(
            stored.boxes, names, self._track_ids(path, self.drive_id(frame_id)), source=path
        )

    def scene(self, frame_id: str) -> Scene:
        cloud, _ = self._cloud(frame_id)
        fields = point_fields.field_sources(cloud.records, f"frame {frame_id} of {self.root}")
        return Scene(
            frame_id,
            point_fields.as_points(cloud.records, fields),
            self.objects(frame_id),
            tuple(fields),
            intensity_max=self.options.intensity_max
            or point_fields.stated_intensity_max(cloud.records, fields),
            origin=np.array(cloud.viewpoint or (0, 0, 0), float),
            drive_id=self.drive_id(frame_id),
            time_s=self.time_s(frame_id),
        ).without_invalid_points()

    def copy_id(self, frame_id: str, copy: int) -> str:
        return splits.copied_id(frame_id, copy, self._stride)

    def write_scene(self, out: Path, scene: Scene, copy: int = 0) -> _Written:
        def target(folder: str, suffix: str = ".txt") -> Path:
            (out / folder).mkdir(exist_ok=True)
            return out / folder / f"{frame_id}{suffix}"

        frame_id = self.copy_id(scene.frame_id, copy)
        cloud, suffix = self._read_once(out, scene.frame_id, self._cloud)
        target("points", suffix).write_bytes(cloud.encode(point_fields.records_of(scene, cloud.records)))
        write_box_file(target("labels"), scene.objects)
        if scene.objects.track_ids is not None:
            target("tracks").write_text("".join(f"{track}\n" for track in scene.objects.track_ids), "utf-8")
        return _Written(frame_id, scene.drive_id, scene.time_s)

    def finish_writing(self, out: Path, records: Sequence[_Written]) -> None:
        split = self.split or self.options.usual_split
        splits.write_splits(out, split, [row.frame_id for row in records], self.root)
        write_drives(out, ((row.frame_id, row.drive_id) for row in records))
        write_times(out, ((row.frame_id, row.time_s) for row in records))
        self._write_settings(out)
