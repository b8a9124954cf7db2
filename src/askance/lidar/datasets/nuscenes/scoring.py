"""Which boxes the nuScenes benchmark counts, and its figures as a document and a table."""

from typing import Any

import numpy as np

from askance.arrays import Ints, Mask
from askance.lidar.datasets.evaluation import Evaluation, FrameResampling, percent_cell
from askance.lidar.datasets.nuscenes.results import attribute_codes
from askance.lidar.datasets.nuscenes.tables import Tables
from askance.lidar.datasets.predictions import class_indices
from askance.metrics.nuscenes import (
    CLASSES,
    DISTANCES_M,
    ERRORS,
    RANGES_M,
    ClassComparison,
    WorldBoxes,
    detection_score,
)

_RACK = "static_object.bicycle_rack"
_RACK_CODE = len(CLASSES) + 1
_CYCLES = [CLASSES.index("bicycle"), CLASSES.index("motorcycle")]
_MAX_GAP_S = 1.5


def labelled_boxes(tables: Tables, samples: Ints) -> tuple[WorldBoxes, Mask]:
    """The annotations of `samples`, whose `frames` index that array, and which of them hold points."""
    labels = tables.annotations
    counts = np.diff(labels.starts)[samples]
    rows = np.arange(counts.sum()) + np.repeat(labels.starts[samples] - (counts.cumsum() - counts), counts)
    first, last = labels.earlier[rows], labels.later[rows]
    seconds, steps = tables.seconds_between(first, last), (first != rows).astype(int) + (last != rows)
    seconds[(seconds == 0) | (seconds > _MAX_GAP_S * steps)] = np.nan
    classes = np.where(
        labels.instance_labels == _RACK, _RACK_CODE, class_indices(CLASSES, labels.instance_labels)
    )
    return WorldBoxes(
        np.repeat(np.arange(len(samples)), counts),
        classes[labels.instances[rows]],
        labels.boxes[rows],
        (labels.boxes[last, :2] - labels.boxes[first, :2]) / seconds[:, None],
        attribute_codes([*labels.attribute_names, ""])[labels.attributes[rows]],
        np.ones(len(rows)),
    ), labels.has_points[rows]


def _counted(rows: WorldBoxes, racks: WorldBoxes, tables: Tables, samples: Ints) -> Mask:
    """The boxes that count: those within their class's range, except cycles in a bicycle rack."""
    ego = tables.scans.ego_positions[tables.key_scans[samples]]
    ranges = np.array([*RANGES_M.values(), 0, 0])
    counted = np.hypot(*(rows.boxes[:, :2] - ego[rows.frames]).T) < ranges[rows.classes]
    cycles = np.flatnonzero(counted & np.isin(rows.classes, _CYCLES))
    cycles = cycles[np.argsort(rows.frames[cycles], kind="stable")]
    starts = np.searchsorted(rows.frames[cycles], np.arange(len(samples) + 1))
    for frame, rack in zip(racks.frames.tolist(), racks.boxes, strict=True):
        near = cycles[starts[frame] : starts[frame + 1]]
        (x, y, z), cos, sin = (rows.boxes[near, :3] - rack[:3]).T, np.cos(rack[6]), np.sin(rack[6])
        counted[near] &= (rack[3:6] / 2 < np.abs([x * cos + y * sin, y * cos - x * sin, z]).T).any(axis=1)
    return np.asarray(counted)


def _left_out_notes(scored_class: Mask, in_range: Mask, has_points: Mask) -> list[str]:
    reasons = {
        "are of other classes": ~scored_class,
        "are beyond their class's range or in a bicycle rack": scored_class & ~in_range,
        "hold no point": in_range & ~has_points,
    }
    listed = ", ".join(f"{rows.sum():,} {reason}" for reason, rows in reasons.items() if rows.any())
    return [f"Of {len(in_range):,} labels, the benchmark leaves some out: {listed}."] if listed else []


def _class_figures(comparison: ClassComparison) -> dict[str, Any]:
    by_distance = {str(distance): comparison.average_precision(distance) for distance in DISTANCES_M}
    return {
        "objects": len(comparison.labels.frames),
        "ap": float(np.mean(list(by_distance.values()))),
        "ap_by_distance": by_distance,
        "errors": comparison.errors(),
    }


def _add_intervals(
    document: dict[str, Any], comparisons: list[ClassComparison], intervals: FrameResampling
) -> None:
    replicates = [part.replicated(intervals.frame_units, intervals.resampling.draws) for part in comparisons]
    for comparison, replicated in zip(comparisons, replicates, strict=True):
        entry = document["classes"][comparison.name]
        if entry["objects"]:
            entry["ap_ci"] = intervals.percent_interval(replicated, entry["ap"], comparison.labels.frames)
    frames = np.concatenate([comparison.labels.frames for comparison in comparisons])
    document["map_ci"] = intervals.percent_interval(
        np.nan_to_num(replicates).mean(axis=0), document["map"], frames
    )


def _table(document: dict[str, Any]) -> list[list[str]]:
    def row(name: str, objects: str, ap: str, errors: dict[str, float | None]) -> list[str]:
        return [name, objects, ap, *("-" if error is None else f"{error:.3f}" for error in errors.values())]

    return [
        ["Class", "Objects", "AP", "ATE m", "ASE", "AOE rad", "AVE m/s", "AAE"],
        *(
            row(name, f"{entry['objects']:,}", percent_cell(entry["ap"], entry.get("ap_ci")), entry["errors"])
            for name, entry in document["classes"].items()
        ),
        row("Mean", "", percent_cell(document["map"], document.get("map_ci")), document["errors"]),
        ["NDS", "", percent_cell(document["nds"]), *[""] * len(ERRORS)],
    ]


def score_boxes(
    tables: Tables,
    samples: Ints,
    labels: WorldBoxes,
    has_points: Mask,
    found: WorldBoxes,
    intervals: FrameResampling | None,
) -> Evaluation:
    racks = labels[labels.classes == _RACK_CODE]
    in_range = _counted(labels, racks, tables, samples)
    notes = _left_out_notes(labels.classes < len(CLASSES), in_range, has_points)
    labels, counted = labels[in_range & has_points], _counted(found, racks, tables, samples)
    if len(counted) and not counted.any():
        notes.append("No prediction is within range of the vehicle; a results file is in the world's frame.")
    found = found[counted]
    comparisons = [ClassComparison(name, labels, found) for name in CLASSES]
    classes = {comparison.name: _class_figures(comparison) for comparison in comparisons}
    mean_ap = float(np.mean([entry["ap"] for entry in classes.values()]))
    errors = {
        term: float(np.nanmean(np.array([entry["errors"][term] for entry in classes.values()], float)))
        for term in ERRORS
    }
    document = {"map": mean_ap, "nds": detection_score(mean_ap, errors), "errors": errors, "classes": classes}
    if intervals is not None:
        _add_intervals(document, comparisons, intervals)
    absent = [name for name, entry in classes.items() if not entry["objects"]]
    if absent:
        notes.append(f"These frames have no {', '.join(absent)}; the benchmark counts each as AP 0.")
    return Evaluation(
        document,
        _table(document),
        "AP by centre distance",
        {name: None if name in absent else entry["ap"] for name, entry in classes.items()},
        {name: entry["ap_ci"] for name, entry in classes.items() if "ap_ci" in entry},
        notes,
    )
