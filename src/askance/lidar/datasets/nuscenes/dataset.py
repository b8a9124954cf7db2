"""A nuScenes root. Its frames are samples, in the frame of reference of the top LiDAR."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from askance.arrays import Ints
from askance.errors import InputError
from askance.lidar.boxes import Detections, Objects
from askance.lidar.datasets.base import Dataset, DatasetOptions, Evaluation, FrameResampling, Predictions
from askance.lidar.datasets.nuscenes import releases, results, writing
from askance.lidar.datasets.nuscenes.frames import moved_boxes
from askance.lidar.datasets.nuscenes.scoring import labelled_boxes, score_boxes
from askance.lidar.datasets.nuscenes.sweeps import FIELDS, StoredSweeps, scans_before
from askance.lidar.datasets.nuscenes.tables import NONE, read_tables
from askance.lidar.datasets.prediction_files import missing_frames_notes
from askance.lidar.datasets.splits import refuse_repeated_ids
from askance.lidar.scene import Scene
from askance.metrics.nuscenes import CLASSES, WorldBoxes

_USUAL_SWEEPS = 10


class NuScenesDataset(Dataset):
    format = "nuScenes"
    usual_classes = CLASSES

    @classmethod
    def recognises(cls, path: Path) -> bool:
        return bool(releases.table_folders(path))

    def __init__(self, root: Path, options: DatasetOptions) -> None:
        folder = releases.choose_tables(root, options.split)
        super().__init__(folder.parent if folder == root else root, options)
        self._tables = tables = read_tables(folder, options)
        self._sweep_count = options.sweeps or _USUAL_SWEEPS
        self._samples = {token: sample for sample, token in enumerate(tables.sample_tokens)}
        on_disk = tables.scans.on_disk[tables.key_scans]
        self._scanned = {token for token, sample in self._samples.items() if on_disk[sample]}
        self.split, self.labelled = tables.split, len(tables.annotations.boxes) > 0
        self.frame_ids = self._choose_frames(tables.sample_tokens, self._scanned)
        if not options.labels_only and (thin := sum(map(self._lacks_sweeps, self.frame_ids))):
            self.notes += (
                f"{thin:,} of {len(self):,} frames lack some of their {self._sweep_count} sweeps on disk, "
                "so their clouds are thinner than a detector may expect.",
            )

    def _lacks_sweeps(self, frame_id: str) -> bool:
        if frame_id not in self._scanned:
            return False
        chain = scans_before(self._tables, self._samples[frame_id], self._sweep_count)
        return len(chain) < self._sweep_count and bool(self._tables.scans.previous[chain[-1]] != NONE)

    def drive_id(self, frame_id: str) -> str:
        return self._tables.sample_scenes[self._samples[frame_id]]

    def objects(self, frame_id: str) -> Objects:
        sample, labels = self._samples[frame_id], self._tables.annotations
        rows = self._tables.annotation_rows(sample)
        boxes = moved_boxes(np.linalg.inv(self._tables.world_from_lidar(sample)), labels.boxes[rows])
        instances = labels.instances[rows]
        return Objects(boxes, labels.instance_labels[instances], labels.instance_tokens[instances])

    def scene(self, frame_id: str) -> Scene:
        sample = self._samples[frame_id]
        sweeps = StoredSweeps.read(self._tables, sample, self._sweep_count)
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
        ).without_invalid_points()

    def copy_id(self, frame_id: str, copy: int) -> str:
        return writing.copied_token(frame_id, copy)

    def write_scene(self, out: Path, scene: Scene, copy: int = 0) -> writing.WrittenSample:
        sample = self._samples[scene.frame_id]
        sweeps = StoredSweeps.read(self._tables, sample, self._sweep_count)
        return writing.write_sample(out, self._tables, sample, sweeps, scene, copy)

    def finish_writing(self, out: Path, records: Sequence[writing.WrittenSample]) -> None:
        tokens = self._tables.sample_tokens
        refuse_repeated_ids([self.copy_id(tokens[row.sample], row.copy) for row in records], self.root)
        writing.write_tables(out, self._tables, records)

    def _indices(self, frame_ids: Sequence[str]) -> Ints:
        return np.array([self._samples[frame_id] for frame_id in frame_ids])

    def _world_boxes(self, frame_ids: Sequence[str], found: Sequence[Detections]) -> WorldBoxes:
        return results.as_world_boxes(
            found, list(map(self._tables.world_from_lidar, self._indices(frame_ids)))
        )

    def write_predictions(self, out: Path, predictions: Iterable[tuple[str, Detections]]) -> None:
        results.write_results(
            out, ((token, self._world_boxes([token], [found])) for token, found in predictions)
        )

    def read_predictions(self, path: Path) -> Predictions:
        rows, listed = results.read_results(path, self.frame_ids)
        notes = missing_frames_notes(self.frame_ids, listed, f"no entry in {path}")
        rows = rows[np.argsort(rows.frames, kind="stable")]
        starts = np.searchsorted(rows.frames, np.arange(len(self) + 1))
        found = {
            frame_id: results.as_detections(
                rows[start:stop], self._tables.world_from_lidar(self._samples[frame_id])
            )
            for frame_id, start, stop in zip(self.frame_ids, starts, starts[1:], strict=False)
        }
        return Predictions(found, notes)

    def _score(
        self,
        frame_ids: Sequence[str],
        found: WorldBoxes,
        scaled: Mapping[str, Objects] | None,
        intervals: FrameResampling | None,
    ) -> Evaluation:
        if not self.labelled:
            raise InputError(f"{self._tables.folder} has no annotations to score against")
        samples = self._indices(frame_ids)
        labels, has_points = labelled_boxes(self._tables, samples)
        if scaled is not None:
            poses = map(self._tables.world_from_lidar, samples)
            boxes = [
                moved_boxes(pose, scaled[token].boxes) for pose, token in zip(poses, frame_ids, strict=True)
            ]
            labels.boxes[:, :6] = np.concatenate(boxes)[:, :6]
        return score_boxes(self._tables, samples, labels, has_points, found, intervals)

    def evaluate(
        self,
        predictions: Mapping[str, Detections],
        *,
        scaled: Mapping[str, Objects] | None = None,
        intervals: FrameResampling | None = None,
    ) -> Evaluation:
        found = self._world_boxes(self.frame_ids, [predictions[frame_id] for frame_id in self.frame_ids])
        return self._score(self.frame_ids, found, scaled, intervals)

    def evaluate_files(self, path: Path, *, intervals: FrameResampling | None = None) -> Evaluation:
        """Stays in the world's frame, and keeps the file's own attributes."""
        rows, listed = results.read_results(path, self.frame_ids)
        # A detector can only have been run on the scans that are here.
        scored = [token in listed or token in self._scanned or not self._scanned for token in self.frame_ids]
        frame_ids = [token for token, is_scored in zip(self.frame_ids, scored, strict=True) if is_scored]
        notes = missing_frames_notes(frame_ids or self.frame_ids, listed, f"no entry in {path}")
        if len(frame_ids) < len(self):
            notes.append(
                f"{len(self) - len(frame_ids):,} frames with neither a scan nor predictions are left out."
            )
            rows = replace(rows, frames=(np.cumsum(scored) - 1)[rows.frames])
            intervals = intervals and replace(intervals, frame_units=intervals.frame_units[scored])
        found = results.best_boxes(rows)
        if len(found.frames) < len(rows.frames):
            notes.append(
                f"Only the best {results.MOST_BOXES} boxes of a frame count; the benchmark takes no more."
            )
        evaluation = self._score(frame_ids, found, None, intervals)
        return replace(evaluation, notes=notes + evaluation.notes)
