"""What folders and robot logs share: scenes from cloud files, written as `points/` and `labels/`."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, NamedTuple

import numpy as np
from pydantic import BaseModel, Field, FiniteFloat, field_validator

from askance.errors import InputError
from askance.io.clouds import CloudFile
from askance.lidar.boxes import Detections, Objects
from askance.lidar.datasets import splits
from askance.lidar.datasets.base import Evaluation, FrameResampling
from askance.lidar.datasets.box_files import BoxFileDataset, write_box_file
from askance.lidar.datasets.custom import records
from askance.lidar.datasets.custom.scoring import score_frames
from askance.lidar.datasets.kitti.sidecars import DRIVES
from askance.lidar.scene import Scene

SETTINGS = "askance.json"


class Settings(BaseModel, frozen=True, extra="forbid"):
    """What a user may say about the clouds, in `askance.json`."""

    #: The columns of `.bin` and `.npy` clouds.
    fields: Annotated[tuple[Annotated[str, Field(min_length=1)], ...], Field(min_length=3)] | None = None
    intensity_max: Annotated[FiniteFloat, Field(gt=0)] | None = None
    #: Where the sensor is.
    origin: tuple[FiniteFloat, FiniteFloat, FiniteFloat] | None = None

    @field_validator("fields")
    @classmethod
    def _distinct(cls, fields: tuple[str, ...] | None) -> tuple[str, ...] | None:
        if fields and len(set(fields)) < len(fields):
            raise ValueError("a field is named twice")
        return fields


class _Written(NamedTuple):
    frame_id: str
    drive_id: str | None


class CloudDataset(BoxFileDataset):
    _settings = Settings()
    _stride: int | None

    @abstractmethod
    def _cloud(self, frame_id: str) -> tuple[CloudFile, str]:
        """A frame's cloud, and the suffix that it is written with."""

    def scene(self, frame_id: str) -> Scene:
        cloud, _ = self._cloud(frame_id)
        fields = records.field_sources(cloud.records, f"frame {frame_id} of {self.root}")
        stated = self.options.intensity_max or self._settings.intensity_max
        return Scene(
            frame_id,
            records.as_points(cloud.records, fields),
            self.objects(frame_id),
            tuple(fields),
            intensity_max=stated or records.stated_intensity_max(cloud.records, fields),
            origin=np.array(self._settings.origin or cloud.viewpoint or (0, 0, 0), float),
            drive_id=self.drive_id(frame_id),
        ).without_invalid_points()

    def copy_id(self, frame_id: str, copy: int) -> str:
        return splits.copied_id(frame_id, copy, self._stride)

    def write_scene(self, out: Path, scene: Scene, copy: int = 0) -> _Written:
        def target(folder: str, suffix: str = ".txt") -> Path:
            (out / folder).mkdir(exist_ok=True)
            return out / folder / f"{frame_id}{suffix}"

        frame_id, (cloud, suffix) = self.copy_id(scene.frame_id, copy), self._cloud(scene.frame_id)
        target("points", suffix).write_bytes(cloud.encode(records.records_of(scene, cloud.records)))
        write_box_file(target("labels"), scene.objects)
        if scene.objects.track_ids is not None:
            target("tracks").write_text("".join(f"{track}\n" for track in scene.objects.track_ids), "utf-8")
        return _Written(frame_id, scene.drive_id)

    def finish_writing(self, out: Path, records: Sequence[_Written]) -> None:
        frame_ids = [row.frame_id for row in records]
        splits.refuse_repeated_ids(frame_ids, self.root)
        splits.write_splits(out / "ImageSets", self.split or self.options.usual_split, frame_ids)
        if drives := "".join(f"{frame_id} {drive}\n" for frame_id, drive in records if drive):
            (out / DRIVES).write_text(drives, "utf-8")
        top = self.options.intensity_max or self._settings.intensity_max
        if (settings := self._settings.model_copy(update={"intensity_max": top})).model_dump(
            exclude_none=True
        ):
            (out / SETTINGS).write_text(settings.model_dump_json(exclude_none=True), "utf-8")

    def evaluate(
        self,
        predictions: Mapping[str, Detections],
        *,
        scaled: Mapping[str, Objects] | None = None,
        intervals: FrameResampling | None = None,
    ) -> Evaluation:
        if scaled is None and not self.labelled:
            raise InputError(f"{self.root} has no labels to score against")
        labels = [
            self.objects(frame_id) if scaled is None else scaled[frame_id] for frame_id in self.frame_ids
        ]
        return score_frames(labels, [predictions[frame_id] for frame_id in self.frame_ids], intervals)
