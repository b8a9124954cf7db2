"""What folders and robot logs share: scenes from cloud files, written as `points/` and `labels/`."""

from abc import abstractmethod
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np

from askance.io.clouds import CloudFile
from askance.lidar.boxes import Objects
from askance.lidar.datasets import splits
from askance.lidar.datasets.box_files import BoxFileDataset, write_box_file
from askance.lidar.datasets.custom import point_fields
from askance.lidar.datasets.custom.scoring import score_frames
from askance.lidar.datasets.drives import write_drives
from askance.lidar.datasets.evaluation import FrameResampling, Scorer, frames_of
from askance.lidar.scene import Scene

#: A written frame's id, and its drive.
_Written = tuple[str, str | None]


class CloudDataset(BoxFileDataset):
    _stride: int | None

    @abstractmethod
    def _cloud(self, frame_id: str) -> tuple[CloudFile, str]:
        """A frame's cloud, and the suffix that it is written with."""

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
        self._write_settings(out)

    def scorer(self, intervals: FrameResampling | None = None) -> Scorer:
        self._require_labels()
        labels = list(map(self.objects, self.frame_ids))
        frames = frames_of(np.cumsum([0, *map(len, labels)]))
        joined = Objects.joined(labels)
        return partial(
            score_frames, Objects(joined.boxes, self._scored_names(joined.labels)), frames, intervals
        )
