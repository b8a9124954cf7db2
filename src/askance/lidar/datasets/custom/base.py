"""What folders and robot logs share: scenes from cloud files, written as `points/` and `labels/`."""

import json
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import ClassVar

import numpy as np

from askance.io.clouds import CloudFile
from askance.io.documents import read_json, validated
from askance.lidar.boxes import Objects
from askance.lidar.datasets import splits
from askance.lidar.datasets.box_files import BoxFileDataset, write_box_file
from askance.lidar.datasets.custom import point_fields
from askance.lidar.datasets.custom.scoring import score_frames
from askance.lidar.datasets.drives import write_drives
from askance.lidar.datasets.evaluation import FrameResampling, Scorer, frames_of
from askance.lidar.scene import Scene
from askance.limits import MAX_CONFIG_BYTES

_SETTINGS_FILE = "askance.json"


@dataclass(frozen=True)
class Settings:
    """What a user states about a folder's clouds, in `askance.json`."""

    __pydantic_config__: ClassVar = {"extra": "forbid", "allow_inf_nan": False}

    #: The columns of `.bin` and `.npy` clouds.
    fields: tuple[str, ...] | None = None
    intensity_max: float | None = None
    #: Where the sensor is.
    origin: tuple[float, float, float] | None = None

    def __post_init__(self) -> None:
        if self.fields is not None and not 3 <= len(self.fields) == len(set(self.fields) - {""}):
            raise ValueError("'fields' must be three or more different names")
        if self.intensity_max is not None and self.intensity_max <= 0:
            raise ValueError("'intensity_max' must be above 0")

    @classmethod
    def read(cls, root: Path) -> "Settings":
        path = root / _SETTINGS_FILE
        return validated(cls, read_json(path, MAX_CONFIG_BYTES), path) if path.is_file() else cls()

    def write(self, root: Path) -> None:
        if stated := {key: value for key, value in asdict(self).items() if value is not None}:
            (root / _SETTINGS_FILE).write_text(json.dumps(stated), "utf-8")


#: A written frame's id, and its drive.
_Written = tuple[str, str | None]


class CloudDataset(BoxFileDataset):
    _settings = Settings()
    _stride: int | None

    @abstractmethod
    def _cloud(self, frame_id: str) -> tuple[CloudFile, str]:
        """A frame's cloud, and the suffix that it is written with."""

    def scene(self, frame_id: str) -> Scene:
        cloud, _ = self._cloud(frame_id)
        fields = point_fields.field_sources(cloud.records, f"frame {frame_id} of {self.root}")
        stated = self.options.intensity_max or self._settings.intensity_max
        return Scene(
            frame_id,
            point_fields.as_points(cloud.records, fields),
            self.objects(frame_id),
            tuple(fields),
            intensity_max=stated or point_fields.stated_intensity_max(cloud.records, fields),
            origin=np.array(self._settings.origin or cloud.viewpoint or (0, 0, 0), float),
            drive_id=self.drive_id(frame_id),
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
        return frame_id, scene.drive_id

    def finish_writing(self, out: Path, records: Sequence[_Written]) -> None:
        split = self.split or self.options.usual_split
        splits.write_splits(out, split, [frame_id for frame_id, _ in records], self.root)
        write_drives(out, records)
        top = self.options.intensity_max or self._settings.intensity_max
        replace(self._settings, intensity_max=top).write(out)

    def scorer(self, intervals: FrameResampling | None = None) -> Scorer:
        self._require_labels()
        labels = list(map(self.objects, self.frame_ids))
        frames = frames_of(np.cumsum([0, *map(len, labels)]))
        return partial(score_frames, Objects.joined(labels), frames, intervals)
