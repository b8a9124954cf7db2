"""KITTI's benchmark figures for rows of labels and predictions."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from askance.arrays import Ints
from askance.lidar.datasets.base import Evaluation, FrameResampling
from askance.lidar.datasets.kitti import labels as kitti
from askance.lidar.datasets.kitti.camera import Camera, upright_boxes
from askance.lidar.datasets.kitti.labels import LabelRows
from askance.metrics import kitti as benchmark
from askance.metrics.kitti import (
    CLASSES,
    DIFFICULTIES,
    OVERLAPS,
    RECALL_STEPS,
    Comparison,
    Curve,
    ViewedBoxes,
)

CameraOf = Callable[[int], Camera]
_NO_ALPHA = -10


def _by_camera(rows: LabelRows, chosen: Ints, camera_of: CameraOf) -> Iterator[tuple[Camera, Ints]]:
    cameras = {frame: camera_of(frame) for frame in np.unique(rows.frames[chosen]).tolist()}
    groups = defaultdict(list)
    for row, frame in zip(chosen.tolist(), rows.frames[chosen].tolist(), strict=True):
        groups[cameras[frame]].append(row)
    return ((camera, np.array(group)) for camera, group in groups.items())


def _with_image_boxes(rows: LabelRows, camera_of: CameraOf) -> LabelRows:
    values = rows.values.copy()
    for camera, group in _by_camera(rows, np.flatnonzero(rows.lacking_image_box), camera_of):
        values[group, kitti.IMAGE_BOX] = camera.image_boxes(values[group])
    return replace(rows, values=values)


def _in_view(rows: LabelRows, camera_of: CameraOf) -> LabelRows:
    visible = np.ones(len(rows.names), bool)
    for camera, group in _by_camera(rows, np.flatnonzero(rows.real), camera_of):
        visible[group] = camera.view.touches_boxes(camera.boxes(rows.values[group]))
    return rows[visible]


def _viewed(rows: LabelRows) -> ViewedBoxes:
    values = rows.values
    return ViewedBoxes(
        frames=rows.frames,
        names=rows.names,
        boxes=upright_boxes(values),
        image_boxes=values[:, kitti.IMAGE_BOX].copy(),
        alpha=values[:, kitti.ALPHA],
        truncation=values[:, kitti.TRUNCATION],
        occlusion=values[:, kitti.OCCLUSION],
        scores=np.nan_to_num(values[:, kitti.SCORE], nan=1.0),
    )


def _put(document: dict[str, Any], path: tuple[str, ...], value: object) -> None:
    for key in path[:-1]:
        document = document.setdefault(key, {})
    document[path[-1]] = value


def _curve_entries(curve: Curve, intervals: FrameResampling | None) -> dict[str, dict[str, Any]]:
    """Each of `Figures` by name: its value under "" and, if asked for, its interval under "_ci"."""
    figures = curve.figures()
    if figures is None:
        return {name: dict.fromkeys(["", "_ci"] if intervals else [""]) for name in benchmark.Figures._fields}
    entries: dict[str, dict[str, Any]] = {name: {"": value} for name, value in figures._asdict().items()}
    if intervals is not None:
        replicated = curve.replicated(intervals.frame_units, intervals.resampling.draws)
        unit_count = len(np.unique(intervals.frame_units[curve.object_frames]))
        for entry, column in zip(entries.values(), replicated.T, strict=True):
            low, high = intervals.resampling.interval(column, entry[""], unit_count)
            entry["_ci"] = (max(low, 0.0), min(high, 100.0))
    return entries


def _document(
    comparison: Comparison, in_image: bool, oriented: bool, intervals: FrameResampling | None
) -> dict[str, Any]:
    document: dict[str, Any] = {}
    for name in CLASSES:
        for difficulty in DIFFICULTIES:
            for overlap in OVERLAPS:
                for tier, ious in (("ap", benchmark.STRICT_IOU), ("ap_loose", benchmark.LOOSE_IOU)):
                    if tier == "ap" or overlap != "2d":
                        curve = comparison.curve(name, difficulty, overlap, ious[name])
                        entries = _curve_entries(curve, intervals)
                    places = {(overlap, rule): rule.lower() for rule in ("R11", "R40", "all_point", "recall")}
                    if overlap == "2d":
                        places |= {("aos", rule): f"orientation_{rule.lower()}" for rule in ("R11", "R40")}
                    for (measure, rule), figure in places.items():
                        known = {"2d": in_image, "aos": in_image and oriented}.get(measure, True)
                        for suffix, value in entries[figure].items():
                            _put(
                                document,
                                (tier + suffix, name, measure, rule, difficulty),
                                value if known else None,
                            )
            _put(document, ("objects", name, difficulty), len(curve.object_frames))
    return document


def _table(document: dict[str, Any]) -> list[list[str]]:
    def cell(tier: str, name: str, measure: str, rule: str, difficulty: str) -> str:
        value = document[tier][name][measure].get(rule, {}).get(difficulty)
        if value is None:
            return "-"
        if f"{tier}_ci" not in document or difficulty != "moderate":
            return f"{value:.2f}"
        low, high = document[f"{tier}_ci"][name][measure][rule][difficulty]
        return f"{value:.2f} ({low:.0f}-{high:.0f})"

    columns = [(rule, difficulty) for rule in ("R40", "R11") for difficulty in DIFFICULTIES]
    columns += [("all_point", "moderate"), ("recall", "moderate")]
    header = ["Class", "Measure", "IoU", "R40 easy", "moderate", "hard", "R11 easy", "moderate", "hard"]
    table = [[*header, "All-point mod.", "Recall mod."]]
    for name in CLASSES:
        if document["objects"][name]["hard"]:
            strict = [("ap", measure, benchmark.STRICT_IOU[name]) for measure in (*OVERLAPS, "aos")]
            loose = [("ap_loose", measure, benchmark.LOOSE_IOU[name]) for measure in ("bev", "3d")]
            for tier, measure, iou in strict + loose:
                cells = (cell(tier, name, measure, *column) for column in columns)
                table.append([name, measure.upper(), f"{iou:.2f}", *cells])
    return table


def score_rows(
    labels: LabelRows,
    found: LabelRows,
    frame_count: int,
    camera_of: CameraOf | None,
    intervals: FrameResampling | None = None,
) -> Evaluation:
    """Score predictions. `camera_of` gives the calibration of a frame by its index, where there is any."""
    notes = []
    placeholders = int(labels.lacking_image_box.sum() + found.lacking_image_box.sum())
    graded = not placeholders or camera_of is not None
    if camera_of is not None:
        labels, found = (
            _with_image_boxes(labels, camera_of),
            _with_image_boxes(_in_view(found, camera_of), camera_of),
        )
    if placeholders:
        notes.append(
            f"{placeholders:,} image boxes are placeholders"
            + (
                "; they were projected from the calibration."
                if graded
                else ", and there is no calibration to project them from. Scored without difficulty levels: "
                "easy, moderate and hard all count every object, and there is no 2D or AOS figure."
            )
        )
    if unscored := int(np.isnan(found.values[:, kitti.SCORE]).sum()):
        notes.append(f"{unscored:,} predictions have no score; each was given 1.")
    comparison = Comparison(_viewed(labels), _viewed(found), frame_count, graded)
    document = _document(
        comparison, graded, bool((found.values[:, kitti.ALPHA] != _NO_ALPHA).all()), intervals
    )
    for name in CLASSES:
        if few := [level for level, count in document["objects"][name].items() if 0 < count <= RECALL_STEPS]:
            notes.append(
                f"{name}: {RECALL_STEPS} objects or fewer to score ({', '.join(few)}). By its own definition "
                "KITTI's AP is low on so few, even if perfect; read recall or the all-point AP instead."
            )
    headlines, headline_intervals = (
        {name: document[key][name]["3d"]["R40"]["moderate"] for name in CLASSES if key in document}
        for key in ("ap", "ap_ci")
    )
    return Evaluation(
        document, _table(document), "3D AP, moderate, R40", headlines, headline_intervals, notes
    )
