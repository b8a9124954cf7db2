"""KITTI's AP for any class, without its difficulty levels, which need a camera."""

from typing import Any

import numpy as np

from askance.arrays import Floats, Ints, Names
from askance.errors import InputError
from askance.lidar.boxes import Detections, Objects
from askance.lidar.classes import iou_threshold
from askance.lidar.datasets.evaluation import Evaluation, FrameResampling, frames_of, percent_cell
from askance.lidar.datasets.kitti.result_table import curve_figures
from askance.lidar.datasets.predictions import class_indices
from askance.metrics.kitti import RECALL_STEPS, Comparison, KittiBoxes

_RULES = ("R40", "R11", "all_point", "recall")


def _kitti_boxes(frames: Ints, names: Names, boxes: Floats, scores: Floats) -> KittiBoxes:
    boxes, unknown = np.ascontiguousarray(boxes), np.zeros(len(names))
    return KittiBoxes(frames, names, boxes, np.zeros((len(names), 4)), unknown, unknown, unknown, scores)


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
            entries = curve_figures(comparison.curve(name, "hard", overlap, iou_threshold(name)), intervals)
            for suffix, figures in entries.items():
                by_rule = {rule: figures[rule.lower()] for rule in _RULES}
                document.setdefault(f"ap{suffix}", {}).setdefault(name, {})[overlap] = by_rule
            bounds = entries.get("_ci", {})
            cells = (percent_cell(entries[""][rule], bounds.get(rule)) for rule in map(str.lower, _RULES))
            table.append([name, overlap.upper(), f"{iou_threshold(name):.2f}", *cells])
    headlines, headline_intervals = (
        {name: entry["3d"]["R40"] for name, entry in document.get(key, {}).items()} for key in ("ap", "ap_ci")
    )
    notes = []
    if few := [name for name, count in document["objects"].items() if count <= RECALL_STEPS]:
        notes.append(
            f"{', '.join(few)}: {RECALL_STEPS} objects or fewer. By its own definition KITTI's AP is low "
            "on so few, even for perfect predictions; read the all-point AP and recall instead."
        )
    return Evaluation(document, table, "3D AP, R40", headlines, headline_intervals, notes)
