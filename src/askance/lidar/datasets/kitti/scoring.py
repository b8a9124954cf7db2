"""Prepares KITTI's labels and predictions for scoring: class names, image boxes and field of view."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from askance.arrays import Floats, Ints, Mask, Names
from askance.errors import InputError
from askance.lidar.boxes import Detections
from askance.lidar.classes import find_class
from askance.lidar.datasets.evaluation import Evaluation, FrameResampling, frames_of
from askance.lidar.datasets.kitti import labels as kitti
from askance.lidar.datasets.kitti.camera import Camera, upright_boxes
from askance.lidar.datasets.kitti.labels import LabelRows
from askance.lidar.datasets.kitti.result_table import kitti_evaluation
from askance.lidar.datasets.predictions import left_out_notes
from askance.metrics.kitti import CLASSES, DIFFICULTIES, Comparison, KittiBoxes

_ROWS_AT_ONCE = 4096
_NO_DIFFICULTIES = (
    ", and there is no calibration to project them from. Scored without difficulty levels: "
    "easy, moderate and hard all count every object, and there is no 2D or AOS figure."
)


def renamed(names: Names, spellings: Mapping[str, str]) -> Names:
    for old, new in spellings.items():
        if old != new:
            names = np.where(names == old, new, names)
    return names


def benchmark_names(predicted: Names) -> Names:
    return renamed(predicted, {name: find_class(name, CLASSES) or name for name in set(predicted.tolist())})


def _kitti_boxes(rows: LabelRows) -> KittiBoxes:
    values = rows.values
    return KittiBoxes(
        frames=rows.frames,
        names=rows.names,
        boxes=upright_boxes(values),
        image_boxes=values[:, kitti.IMAGE_BOX].copy(),
        alpha=values[:, kitti.ALPHA],
        truncation=values[:, kitti.TRUNCATION],
        occlusion=values[:, kitti.OCCLUSION],
        scores=np.nan_to_num(values[:, kitti.SCORE], nan=1.0),
    )


def _without_foreign_columns(labels: LabelRows, max_truncation: int) -> tuple[LabelRows, list[str]]:
    """Converters keep track ids or point counts in these columns, for which the AP would drop objects."""
    values, notes = labels.values.copy(), []
    for column, name, top in (
        (kitti.TRUNCATION, "truncation", max_truncation),
        (kitti.OCCLUSION, "occlusion", 3),
    ):
        if (highest := values[labels.real, column].max(initial=0)) > top:
            values[:, column] = 0
            notes.append(
                f"The labels' {name} column holds values up to {highest:g}, where KITTI's end at {top}. "
                "It is ignored, so it leaves no object out of the AP."
            )
    return replace(labels, values=values), notes


def _too_hard_notes(labels: LabelRows) -> list[str]:
    """A note that counts the labels of scored classes that not even the level "hard" takes."""
    height, occlusion, truncation = DIFFICULTIES["hard"]
    values = labels.values[np.isin(labels.names, CLASSES)]
    _, top, _, bottom = values[:, kitti.IMAGE_BOX].T
    reasons = {
        f"with truncation above {truncation}": values[:, kitti.TRUNCATION] > truncation,
        f"with occlusion above {occlusion}": values[:, kitti.OCCLUSION] > occlusion,
        f"at most {height} pixels high": bottom - top <= height,
    }
    listed = ", ".join(f"{rows.sum():,} {reason}" for reason, rows in reasons.items() if rows.any())
    count = np.any([*reasons.values()], axis=0).sum()
    share = f"{count:,} of the {len(values):,} labels of its classes"
    return [f"Even at the level hard, KITTI's AP leaves out {share}: {listed}."] if count else []


class KittiScorer:
    """The labels of some frames and, where the data is calibrated, the camera of each."""

    def __init__(
        self,
        labels: LabelRows,
        frame_count: int,
        cameras: Sequence[Camera],
        intervals: FrameResampling | None,
        max_truncation: int,
    ) -> None:
        # Each benchmark class takes only the label name that is closest to it.
        present = set(labels.names.tolist())
        names = renamed(labels.names, {find_class(name, present) or name: name for name in CLASSES})
        self._labels, self._notes = _without_foreign_columns(replace(labels, names=names), max_truncation)
        self._frame_count, self._intervals = frame_count, intervals
        numbers: dict[Camera, int] = {}
        self._camera_numbers = np.array([numbers.setdefault(camera, len(numbers)) for camera in cameras])
        self._cameras = list(numbers)
        self._visible = self._in_view(labels)

    def _by_camera(self, frames: Ints, chosen: Mask) -> Iterator[tuple[Camera, Ints]]:
        """The `chosen` rows in groups that share a camera. Small groups keep the memory in use small."""
        if not (self._cameras and chosen.any()):
            return
        rows = np.flatnonzero(chosen)
        rows = rows[np.argsort(self._camera_numbers[frames[rows]], kind="stable")]
        numbers = self._camera_numbers[frames[rows]]
        cuts = np.union1d(np.flatnonzero(np.diff(numbers)) + 1, np.arange(0, len(rows), _ROWS_AT_ONCE))
        for start, group in zip(cuts, np.split(rows, cuts[1:]), strict=True):
            yield self._cameras[numbers[start]], group

    def _in_view(self, rows: LabelRows) -> Mask:
        visible = np.ones(len(rows.names), bool)
        for camera, group in self._by_camera(rows.frames, rows.real):
            visible[group] = camera.view.touches_boxes(camera.boxes(rows.values[group]))
        return visible

    def _visible_with(self, boxes: Floats) -> LabelRows:
        """The labels in view, once their objects have these LiDAR `boxes`."""
        labels, values, visible = self._labels, self._labels.values.copy(), self._visible.copy()
        places = labels.real.cumsum() - 1
        for camera, group in self._by_camera(labels.frames, labels.real):
            new = boxes[places[group]]
            values[group] = camera.with_boxes(labels[group], new).values
            displaced = camera.displaced(labels.values[group], new)
            visible[group[displaced]] = camera.view.touches_boxes(new[displaced])
        return replace(labels, values=values)[visible]

    def _predicted(self, found: Detections, frames: Ints) -> LabelRows:
        values = np.empty((len(found), kitti.WIDTH))
        for camera, group in self._by_camera(frames, np.ones(len(found), bool)):
            values[group] = camera.rows(found.labels[group], found.boxes[group], found.scores[group]).values
        return LabelRows(found.labels, values, frames)

    def __call__(self, found: Detections, starts: Ints, boxes: Floats | None) -> Evaluation:
        if not self._cameras:
            raise InputError("boxes in the LiDAR's frame cannot be scored without a calibration")
        return self.score(self._predicted(found, frames_of(starts)), boxes)

    def score(self, found: LabelRows, boxes: Floats | None = None) -> Evaluation:
        """Score rows of predictions against the labels, whose objects may be given other LiDAR `boxes`."""
        labels = self._labels[self._visible] if boxes is None else self._visible_with(boxes)
        found = replace(found, names=benchmark_names(found.names))[self._in_view(found) & found.real]
        notes, placeholders = list(self._notes), 0
        for rows in (labels, found):
            placeholders += int((lacking := rows.lacking_image_box).sum())
            for camera, group in self._by_camera(rows.frames, lacking):
                rows.values[group, kitti.IMAGE_BOX] = camera.image_boxes(rows.values[group])
        by_difficulty = bool(self._cameras) or not placeholders
        if placeholders:
            outcome = "; they were projected from the calibration." if by_difficulty else _NO_DIFFICULTIES
            notes.append(f"{placeholders:,} image boxes are placeholders{outcome}")
        if hidden := len(self._labels.names) - len(labels.names):
            notes.append(
                f"KITTI's AP covers the camera's view alone, and leaves out {hidden:,} labels beyond it."
            )
        notes += left_out_notes(
            labels.names[labels.real], CLASSES, "are of classes that KITTI's AP does not score"
        )
        notes += _too_hard_notes(labels) if by_difficulty else []
        if unscored := int(np.isnan(found.values[:, kitti.SCORE]).sum()):
            notes.append(f"{unscored:,} predictions have no score; each was given 1.")
        comparison = Comparison(_kitti_boxes(labels), _kitti_boxes(found), self._frame_count, by_difficulty)
        oriented = bool((found.values[:, kitti.ALPHA] != kitti.NO_ALPHA).all())
        return kitti_evaluation(comparison, by_difficulty, oriented, self._intervals, notes)
