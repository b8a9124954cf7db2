"""A nuScenes root. Its frames are samples, in the frame of reference of the top LiDAR."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Self

import numpy as np

from askance.arrays import Floats, Ints
from askance.errors import InputError
from askance.geometry.rigid import boxes_moved_back, moved_boxes
from askance.lidar.boxes import Detections, Objects
from askance.lidar.datasets.base import Dataset, DatasetOptions, StoredPredictions
from askance.lidar.datasets.evaluation import Evaluation, FrameResampling, Scorer
from askance.lidar.datasets.nuscenes import releases, results, writing
from askance.lidar.datasets.nuscenes.scoring import labelled_boxes, score_boxes
from askance.lidar.datasets.nuscenes.sweeps import FIELDS, StoredSweeps, scans_before
from askance.lidar.datasets.nuscenes.tables import NONE, read_tables
from askance.lidar.datasets.splits import refuse_repeated_ids
from askance.lidar.scene import Scene
from askance.metrics.nuscenes import CLASSES, WorldBoxes

_DEFAULT_SWEEPS = 10


class NuScenesDataset(Dataset):
    format = "nuScenes"
    usual_classes = CLASSES
    benchmark_has_fixed_labels = True
    frame_period_s = 0.5
    sweep_count: int

    @classmethod
    def recognises(cls, path: Path) -> bool:
        return bool(releases.table_folders(path))

    def __init__(self, root: Path, options: DatasetOptions) -> None:
        folder = releases.choose_tables(root, options.split)
        super().__init__(folder.parent if folder == root else root, options)
        self._tables = tables = read_tables(folder, options)
        self.sweep_count = options.sweeps or _DEFAULT_SWEEPS
        self._samples = {token: sample for sample, token in enumerate(tables.sample_tokens)}
        on_disk = tables.scans.on_disk[tables.key_scans]
        self._scanned = {token for token, sample in self._samples.items() if on_disk[sample]}
        self.split, self.labelled = tables.split, len(tables.annotations.boxes) > 0
        self.frame_ids = self._choose_frames(tables.sample_tokens, self._scanned)
        if not self.labelled and not folder.name.endswith("test"):
            raise InputError(
                f"{folder / 'sample_annotation.json'} has no labels for these frames. "
                "For data without labels, name the folder of tables v1.0-test"
            )
        self._other_notes = self.notes
        self._note_missing_sweeps()

    def with_sweeps(self, count: int) -> Self:
        other = super().with_sweeps(count)
        other._note_missing_sweeps()
        return other

    def keep_sample(self, count: int) -> None:
        super().keep_sample(count)
        self._note_missing_sweeps()

    def _note_missing_sweeps(self) -> None:
        self.notes = self._other_notes
        if not self.options.labels_only and (thin := sum(map(self._lacks_sweeps, self.frame_ids))):
            self.notes += (
                f"{thin:,} of {len(self):,} frames lack some of their {self.sweep_count} sweeps on disk, "
                "so their clouds are thinner than a detector may expect.",
            )

    def _lacks_sweeps(self, frame_id: str) -> bool:
        if frame_id not in self._scanned:
            return False
        chain = scans_before(self._tables, self._samples[frame_id], self.sweep_count)
        return len(chain) < self.sweep_count and bool(self._tables.scans.previous[chain[-1]] != NONE)

    def drive_id(self, frame_id: str) -> str:
        return self._tables.sample_scenes[self._samples[frame_id]]

    def time_s(self, frame_id: str) -> float:
        return int(self._tables.sample_times_us[self._samples[frame_id]]) / 1e6

    def pose(self, frame_id: str) -> Floats:
        return self._tables.world_from_lidar(self._samples[frame_id])

    def objects(self, frame_id: str) -> Objects:
        sample, labels = self._samples[frame_id], self._tables.annotations
        rows = self._tables.annotation_rows(sample)
        boxes = moved_boxes(np.linalg.inv(self._tables.world_from_lidar(sample)), labels.boxes[rows])
        instances = labels.instances[rows]
        return Objects(boxes, labels.instance_labels[instances], labels.instance_tokens[instances])

    def _sweeps(self, frame_id: str) -> StoredSweeps:
        return StoredSweeps.read(self._tables, self._samples[frame_id], self.sweep_count)

    def scene(self, frame_id: str) -> Scene:
        sample, sweeps = self._samples[frame_id], self._sweeps(frame_id)
        points, rows = sweeps.joined()
        return Scene(
            frame_id,
            points,
            self.objects(frame_id),
            FIELDS,
            intensity_max=self.options.intensity_max or 255.0,
            drive_id=self.drive_id(frame_id),
            sweeps=sweeps.motion(self._tables, sample, rows),
            source_rows=rows,
            time_s=self.time_s(frame_id),
            heading=np.pi / 2,
        ).without_invalid_points()

    def copy_id(self, frame_id: str, copy: int) -> str:
        return writing.copied_token(frame_id, copy)

    def write_scene(self, out: Path, scene: Scene, copy: int = 0) -> writing.WrittenSample:
        sweeps = self._read_once(out, scene.frame_id, self._sweeps)
        return writing.write_sample(out, self._tables, self._samples[scene.frame_id], sweeps, scene, copy)

    def finish_writing(self, out: Path, records: Sequence[writing.WrittenSample]) -> None:
        tokens = self._tables.sample_tokens
        refuse_repeated_ids([self.copy_id(tokens[row.sample], row.copy) for row in records], self.root)
        writing.write_tables(out, self._tables, records)

    def _poses(self, frame_ids: Sequence[str]) -> list[Floats]:
        return list(map(self.pose, frame_ids))

    def write_predictions(self, out: Path, predictions: Iterable[tuple[str, Detections]]) -> None:
        def placed(token: str, found: Detections) -> WorldBoxes:
            return results.as_world_boxes(found, np.array([0, len(found)]), self._poses([token]))

        results.write_results(out, ((token, placed(token, found)) for token, found in predictions))

    def _read_prediction_files(self, path: Path) -> StoredPredictions:
        return results.read_results(path, self.frame_ids)

    def _predicted_rows(self, stored: StoredPredictions) -> WorldBoxes:
        rows: WorldBoxes = stored.content
        return replace(rows, frames=self._frame_indices(stored.frame_ids)[rows.frames])

    def _detections(self, stored: StoredPredictions) -> Mapping[str, Detections]:
        rows = self._predicted_rows(stored)
        rows = rows[np.argsort(rows.frames, kind="stable")]
        starts = np.searchsorted(rows.frames, np.arange(len(self) + 1))
        frames = zip(self.frame_ids, map(slice, starts, starts[1:]), self._poses(self.frame_ids), strict=True)
        return {frame_id: results.as_detections(rows[span], pose) for frame_id, span, pose in frames}

    def _score(
        self, found: WorldBoxes, boxes: Floats | None, intervals: FrameResampling | None
    ) -> Evaluation:
        self._require_labels()
        samples = np.array([self._samples[frame_id] for frame_id in self.frame_ids])
        labels, has_points = labelled_boxes(self._tables, samples)
        if boxes is not None:
            starts = np.searchsorted(labels.frames, np.arange(len(self) + 1))
            for rows, pose in zip(map(slice, starts, starts[1:]), self._poses(self.frame_ids), strict=True):
                labels.boxes[rows] = boxes_moved_back(np.linalg.inv(pose), boxes[rows])
        return score_boxes(self._tables, samples, labels, has_points, found, intervals)

    def scorer(self, intervals: FrameResampling | None = None) -> Scorer:
        def score(found: Detections, starts: Ints, boxes: Floats | None) -> Evaluation:
            placed = results.as_world_boxes(found, starts, self._poses(self.frame_ids))
            return self._score(placed, boxes, intervals)

        return score

    def _score_stored(self, stored: StoredPredictions, intervals: FrameResampling | None) -> Evaluation:
        """Stays in the world's frame, and keeps the file's own attributes."""
        rows = self._predicted_rows(stored)
        evaluation = self._score(found := results.best_boxes(rows), None, intervals)
        if len(found.frames) < len(rows.frames):
            evaluation.notes.append(
                f"Only the best {results.MAX_BOXES} boxes of a frame count; the benchmark takes no more."
            )
        return evaluation
