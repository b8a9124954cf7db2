"""KITTI's AP for any class, without its difficulty levels, which need a camera."""

from collections.abc import Collection
from typing import Any

import numpy as np

from askance.arrays import Floats, Ints, Names
from askance.errors import InputError
from askance.lidar.boxes import Detections, Objects
from askance.lidar.classes import iou_threshold
from askance.lidar.datasets.evaluation import Evaluation, FrameResampling, frames_of, percent_cell
from askance.lidar.datasets.predictions import class_indices
from askance.metrics.kitti import RECALL_STEPS, Comparison, Curve, Figures, KittiBoxes

_RULES = ("R40", "R11", "all_point", "recall")


def _kitti_boxes(frames: Ints, names: Names, boxes: Floats, scores: Floats) -> KittiBoxes:
    boxes, unknown = np.ascontiguousarray(boxes), np.zeros(len(names))
    return KittiBoxes(frames, names, boxes, np.zeros((len(names), 4)), unknown, unknown, unknown, scores)


def _entries(curve: Curve, intervals: FrameResampling | None) -> dict[str, dict[str, Any]]:
    figures, columns = curve.figures(), {rule: Figures._fields.index(rule.lower()) for rule in _RULES}
    assert figures is not None
    entries: dict[str, dict[str, Any]] = {"ap": {rule: figures[column] for rule, column in columns.items()}}
    if intervals is not None:
        replicated = curve.replicated(intervals.frame_units, intervals.resampling.draws)
        entries["ap_ci"] = {
            rule: intervals.percent_interval(replicated[:, column], figures[column], curve.object_frames)
            for rule, column in columns.items()
        }
    return entries


def _few_objects_notes(few: Collection[str]) -> list[str]:
    note = (
        f"{', '.join(few)}: {RECALL_STEPS} objects or fewer. By its own definition KITTI's AP is low "
        "on so few, even for perfect predictions; read the all-point AP and recall instead."
    )
    return [note] if few else []


def score_frames(
    labels: Objects,
    frames: Ints,
    intervals: FrameResampling | None,
    found: Detections,
    starts: Ints,
    boxes: Floats | None,
) -> Evaluation:
    """`frames` holds each label's frame. The last three arguments are a `Scorer`'s."""
    if len(labels) == 0:
        raise InputError("these frames have no labelled objects")
    classes, counts = (column.tolist() for column in np.unique(labels.labels, return_counts=True))
    predicted = np.array([*classes, ""])[class_indices(classes, found.labels)]
    comparison = Comparison(
        _kitti_boxes(frames, labels.labels, labels.boxes if boxes is None else boxes, np.ones(len(labels))),
        _kitti_boxes(frames_of(starts), predicted, found.boxes, found.scores.astype(float)),
        len(starts) - 1,
        by_difficulty=False,
    )
    document: dict[str, Any] = {"objects": dict(zip(classes, counts, strict=True))}
    table = [["Class", "Measure", "IoU", "R40", "R11", "All-point", "Recall"]]
    for name in classes:
        for overlap in ("bev", "3d"):
            entries = _entries(comparison.curve(name, "hard", overlap, iou_threshold(name)), intervals)
            for key, entry in entries.items():
                document.setdefault(key, {}).setdefault(name, {})[overlap] = entry
            cells = (percent_cell(entries["ap"][rule], entries.get("ap_ci", {}).get(rule)) for rule in _RULES)
            table.append([name, overlap.upper(), f"{iou_threshold(name):.2f}", *cells])
    headlines, headline_intervals = (
        {name: entry["3d"]["R40"] for name, entry in document.get(key, {}).items()} for key in ("ap", "ap_ci")
    )
    notes = _few_objects_notes([name for name, count in document["objects"].items() if count <= RECALL_STEPS])
    return Evaluation(document, table, "3D AP, R40", headlines, headline_intervals, notes)
