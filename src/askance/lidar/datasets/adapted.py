"""A dataset of any format in a model's frame and class names. Whatever it writes is in the source's own."""

import copy
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np

from askance.arrays import Floats, Ints, Names
from askance.errors import InputError
from askance.geometry.rigid import boxes_moved_back, moved_boxes, moved_points, pose_matrix, pose_numbers
from askance.lidar.boxes import Detections, Objects
from askance.lidar.datasets.base import CameraImage, Dataset, StoredPredictions
from askance.lidar.datasets.class_map import ClassMapping, each_renamed
from askance.lidar.datasets.evaluation import Evaluation, FrameResampling, Scorer
from askance.lidar.datasets.options import Adaptation, DatasetOptions
from askance.lidar.scene import ADDED, Scene, Sweeps

# A frame's origin this far below the model's is a vehicle's, on the ground, and no sensor stands there.
_GROUND_BELOW_M = 1.0
_MAX_TILT_DEGREES = 45


class AdaptedDataset(Dataset):
    def __init__(self, source: Dataset, options: DatasetOptions) -> None:
        super().__init__(source.root, options)
        self._classes = ClassMapping(options.class_map or {}, source.usual_classes)
        self.source = source.scored_as(self._classes.as_scored)
        self.format, self.split, self.frame_ids = source.format, source.split, source.frame_ids
        self.labelled, self.simulated = source.labelled, source.simulated
        self.sweep_count, self.frame_period_s = source.sweep_count, source.frame_period_s
        self.usual_classes = tuple(dict.fromkeys(map(self._classes.for_model, source.usual_classes)))
        numbers = options.transform or (0,) * 6
        if source.tf_frame_from_data is not None:
            numbers = pose_numbers(pose_matrix(numbers) @ source.tf_frame_from_data)
        self._moves, self._matrix = any(numbers), pose_matrix(numbers)
        self._inverse = np.linalg.inv(self._matrix)
        if self._moves or self._classes.pairs:
            self.adaptation = Adaptation(
                numbers if self._moves else None, dict(self._classes.pairs), options.origin
            )
        if source.tf_frame_from_data is not None and self.settings.transform:
            # A copy has no TF tree, so the transform that it states must start from the clouds' own frame.
            self.settings = replace(self.settings, transform=numbers)
        self.notes = (*source.notes, *self._sensor_notes(), *self._class_notes())

    @classmethod
    def recognises(cls, path: Path) -> bool:
        return False

    def with_sweeps(self, count: int) -> Self:
        return type(self)(self.source.with_sweeps(count), replace(self.options, sweeps=count))

    @property
    def _in_vehicle_frame(self) -> bool:
        return self.options.origin is None and bool(self._matrix[2, 3] < -_GROUND_BELOW_M)

    def _sensor_notes(self) -> list[str]:
        if self.options.labels_only or not self._in_vehicle_frame:
            return []
        if self.source.scene(self.frame_ids[0]).origin.any():
            return []
        place = ",".join(f"{round(number, 2) + 0:g}" for number in self._inverse[:3, 3])
        return [f"The sensor is taken to be at the model's origin, {place} in the data; see --origin."]

    def _class_notes(self) -> list[str]:
        """A note if no label has a name that is mapped, as after a slip or with the two sides exchanged."""
        absent = {name.lower(): name for name in self._classes.pairs if self.labelled}
        for frame_id in self.frame_ids:
            if not absent:
                break
            for name in self.source.objects(frame_id).labels.tolist():
                absent.pop(name.lower(), None)
        if not absent:
            return []
        stored = ", ".join(sorted(self._stored_names)) or "none"
        return [f"--class-map names {', '.join(absent.values())}, which no label has; they have {stored}."]

    @cached_property
    def _stored_names(self) -> set[str]:
        return {name for frame_id in self.frame_ids for name in self.source.objects(frame_id).labels.tolist()}

    def _for_model(self, names: Names) -> Names:
        return each_renamed(names, self._classes.for_model)

    def _for_data(self, names: Names) -> Names:
        stored = self._stored_names if self._classes.pairs else ()
        return each_renamed(names, lambda name: self._classes.for_data(name, stored))

    def _boxes(self, boxes: Floats, *, back: bool = False) -> Floats:
        if not (self._moves and boxes.size):
            return boxes
        if abs(self._matrix[2, 2]) < np.cos(np.radians(_MAX_TILT_DEGREES)):
            raise InputError(
                f"the transform tilts z by more than {_MAX_TILT_DEGREES}°, so a box that is upright for the "
                f"model cannot be stored in the frame of {self.root}. Convert the data to a frame with z up"
            )
        return (boxes_moved_back if back else moved_boxes)(self._matrix, boxes)

    def _moved_detections(self, found: Detections, names: Names, *, back: bool = False) -> Detections:
        boxes, velocities = self._boxes(found.boxes, back=back), found.velocities
        if velocities is not None and len(found):
            turn = self._matrix[:2, :2]
            velocities = velocities @ (np.linalg.inv(turn) if back else turn).T
        return Detections(boxes, found.scores, names, velocities)

    def _moved_objects(self, stored: Objects) -> Objects:
        return replace(stored, boxes=self._boxes(stored.boxes), labels=self._for_model(stored.labels))

    def _moved_scene(self, stored: Scene) -> Scene:
        origin, sweeps = np.array(self.options.origin or stored.origin, float), stored.sweeps
        at_model_origin = self._in_vehicle_frame and not origin.any()
        origin = self._inverse[:3, 3] if at_model_origin else origin
        sweeps = sweeps and replace(sweeps, origins=sweeps.origins + origin - stored.origin)
        scene = replace(stored, origin=origin, sweeps=sweeps)
        if self._moves:
            # Only a camera or the format tells where the data's vehicle points. Otherwise the model's x does.
            known = stored.heading or stored.view is not None
            heading = moved_boxes(self._matrix, np.array([0, 0, 0, stored.heading]))[3] if known else 0.0
            scene = replace(scene.moved(self._matrix), heading=float(heading))
        sensor = np.zeros(3) if at_model_origin else scene.origin
        return replace(scene, objects=self._moved_objects(stored.objects), origin=sensor)

    def _displacement_back(self, displacement: Floats | None) -> Floats | None:
        return None if displacement is None else self._inverse @ displacement @ self._matrix

    def displaced_by(self, displacement: Floats | None) -> Self:
        other = copy.copy(self)
        other.source = self.source.displaced_by(self._displacement_back(displacement))
        return other

    def objects(self, frame_id: str) -> Objects:
        return self._moved_objects(self.source.objects(frame_id))

    def scene(self, frame_id: str) -> Scene:
        return self._moved_scene(self.source.scene(frame_id))

    def drive_id(self, frame_id: str) -> str | None:
        return self.source.drive_id(frame_id)

    def time_s(self, frame_id: str) -> float | None:
        return self.source.time_s(frame_id)

    def pose(self, frame_id: str) -> Floats | None:
        return None if (pose := self.source.pose(frame_id)) is None else pose @ self._inverse

    def images(self, frame_id: str) -> list[CameraImage]:
        return [
            own._replace(projection=own.projection @ self._inverse) for own in self.source.images(frame_id)
        ]

    def _points_back(self, scene: Scene, stored: Scene, clean: Scene) -> Floats:
        """Moving there and back would round, so a point that stayed in its place is taken as it is stored."""
        if not self._moves:
            return scene.points
        kept = np.arange(len(scene.points))
        rows = kept if scene.source_rows is None else scene.source_rows
        kept, rows = kept[rows != ADDED], rows[rows != ADDED]
        if stored.source_rows is not None:
            rows = np.searchsorted(stored.source_rows, rows)
        still = (scene.points[kept, :3] == clean.points[rows, :3]).all(axis=1)
        points = scene.points.copy()
        points[:, :3] = moved_points(self._inverse, points[:, :3])
        points[kept[still], :3] = stored.points[rows[still], :3]
        return points

    def _objects_back(self, objects: Objects, stored: Objects, clean: Objects) -> Objects:
        boxes = self._boxes(objects.boxes, back=True).copy()
        if not self.labelled:
            return replace(objects, boxes=boxes, labels=self._for_data(objects.labels))
        same = objects.boxes == clean.boxes
        same[:, :3] = same[:, :3].all(axis=1, keepdims=True)
        return replace(stored, boxes=np.where(same, stored.boxes, boxes))

    def _clean_scenes(self, frame_id: str) -> tuple[Scene, Scene]:
        stored = self.source.scene(frame_id)
        return stored, self._moved_scene(stored)

    def write_scene(self, out: Path, scene: Scene, copy: int = 0) -> Any:
        if self.adaptation is None:
            return self.source.write_scene(out, scene, copy)
        stored, clean = self._read_once(out, scene.frame_id, self._clean_scenes)
        sweeps = scene.sweeps
        if sweeps is not None and stored.sweeps is not None:
            sweeps = Sweeps(sweeps.starts, self._boxes(sweeps.poses, back=True), stored.sweeps.origins)
        back = replace(
            stored,
            points=self._points_back(scene, stored, clean),
            objects=self._objects_back(scene.objects, stored.objects, clean.objects),
            sweeps=sweeps,
            source_rows=scene.source_rows,
            displacement=self._displacement_back(scene.displacement),
        )
        return self.source.write_scene(out, back, copy)

    def copy_id(self, frame_id: str, copy: int) -> str:
        return self.source.copy_id(frame_id, copy)

    def finish_writing(self, out: Path, records: Sequence[Any]) -> None:
        self.source.finish_writing(out, records)
        self._write_settings(out)

    def write_predictions(self, out: Path, predictions: Iterable[tuple[str, Detections]]) -> None:
        back = (
            (frame_id, self._moved_detections(found, self._for_data(found.labels), back=True))
            for frame_id, found in predictions
        )
        self.source.write_predictions(out, back)

    def _read_prediction_files(self, path: Path) -> StoredPredictions:
        return self.source._read_prediction_files(path)

    def _detections(self, stored: StoredPredictions) -> Mapping[str, Detections]:
        return {
            frame_id: self._moved_detections(found, self._for_model(found.labels))
            for frame_id, found in self.source._detections(stored).items()
        }

    def _named_for_model(self, evaluation: Evaluation) -> Evaluation:
        names = {self._classes.for_benchmark(new): new for new in self._classes.pairs.values()}
        merged = [old for old in self._classes.pairs if self._classes.as_scored(old).lower() != old.lower()]
        notes = evaluation.notes
        if merged and self.source.benchmark_has_fixed_labels:
            notes = [*notes, f"The benchmark's figures take no account of mapping {', '.join(merged)}."]
        # A class that another was merged into has the merged class's name, and the other has no figure.
        kept = [
            name for name in evaluation.headlines if name in names or self._classes.for_model(name) == name
        ]
        intervals = evaluation.headline_intervals
        return replace(
            evaluation,
            table=[[names.get(name, name), *cells] for name, *cells in evaluation.table],
            headlines={names.get(name, name): evaluation.headlines[name] for name in kept},
            headline_intervals={names.get(name, name): intervals[name] for name in kept if name in intervals},
            notes=notes,
        )

    def scorer(self, intervals: FrameResampling | None = None) -> Scorer:
        """Scores in the source's frame, where a benchmark has its ranges and its camera."""
        source = copy.copy(self.source)
        source.frame_ids = self.frame_ids
        scorer = source.scorer(intervals)

        def score(found: Detections, starts: Ints, boxes: Floats | None) -> Evaluation:
            names = each_renamed(found.labels, self._classes.for_benchmark)
            boxes = None if boxes is None else self._boxes(boxes, back=True)
            return self._named_for_model(
                scorer(self._moved_detections(found, names, back=True), starts, boxes)
            )

        return score

    def evaluate_files(self, path: Path, *, intervals: FrameResampling | None = None) -> Evaluation:
        return self._named_for_model(self.source.evaluate_files(path, intervals=intervals))
