"""Waymo's figures as a document and a table."""

from typing import Any, NamedTuple

import numpy as np

from askance.arrays import Floats, Ints
from askance.lidar.boxes import Detections
from askance.lidar.datasets.evaluation import Evaluation, FrameResampling, frames_of, percent_cell
from askance.lidar.datasets.predictions import class_indices
from askance.lidar.datasets.waymo.submissions import TYPES
from askance.metrics.waymo import LEVELS, MEASURES, MIN_IOU, ClassComparison, Labels, Predictions


class SplitLabels(NamedTuple):
    """The labels of all frames, of every type."""

    frames: Ints
    boxes: Floats
    types: Ints
    levels: Ints


def _entries(comparison: ClassComparison, intervals: FrameResampling | None) -> dict[str, dict[str, Any]]:
    """One class's part of the document, by key and level."""
    labels, figures = comparison.labels, comparison.figures().T.tolist()
    entries: dict[str, dict[str, Any]] = {"objects": {"L1": int(labels.easy.sum()), "L2": len(labels.easy)}}
    if len(labels.easy) == 0:
        return entries | {measure: dict.fromkeys(LEVELS) for measure in MEASURES}
    entries |= {
        measure: dict(zip(LEVELS, row, strict=True)) for measure, row in zip(MEASURES, figures, strict=True)
    }
    if intervals is not None:
        replicated = comparison.replicated(intervals.frame_units, intervals.resampling.draws).T
        for measure, rows in zip(MEASURES, replicated, strict=True):
            entries[f"{measure}_ci"] = {
                level: intervals.percent_interval(row, entries[measure][level], labels.frames)
                for level, row in zip(LEVELS, rows, strict=True)
            }
    return entries


def score_frames(
    split: SplitLabels,
    intervals: FrameResampling | None,
    found: Detections,
    starts: Ints,
    boxes: Floats | None,
) -> Evaluation:
    """The last three arguments are a `Scorer`'s."""
    frames, labelled, types, levels = split if boxes is None else split._replace(boxes=boxes)
    found_frames, found_types = frames_of(starts), class_indices(TYPES, found.labels)
    scores, notes = found.scores, []
    if ((scores < 0) | (scores > 1)).any():
        scores = np.searchsorted(np.sort(scores), scores) / len(scores)
        notes.append("Waymo's cutoffs need scores in 0..1, so each score was replaced by its rank.")
    scored = np.isin(types, [TYPES.index(name) for name in MIN_IOU])
    others, empty = np.count_nonzero(~scored), np.count_nonzero(scored & (levels == 0))
    if others or empty:
        notes.append(
            f"Of {len(types):,} labels, the benchmark leaves out {others:,} of other classes, "
            f"and {empty:,} that hold no point."
        )
    document: dict[str, Any] = {}
    columns = [(measure, level) for level in LEVELS for measure in MEASURES]
    table = [["Class", "IoU", "Objects", *(f"{measure.upper()} {level}" for measure, level in columns)]]
    for name, min_iou in MIN_IOU.items():
        own, rows = (types == TYPES.index(name)) & (levels > 0), found_types == TYPES.index(name)
        labels = Labels(frames[own], labelled[own], levels[own] == 1)
        predictions = Predictions(found_frames[rows], found.boxes[rows], scores[rows])
        entries = _entries(ClassComparison(name, labels, predictions, len(starts) - 1), intervals)
        for key, entry in entries.items():
            document.setdefault(key, {})[name] = entry
        cells = (
            percent_cell(entries[measure][level], entries.get(f"{measure}_ci", {}).get(level))
            for measure, level in columns
        )
        table.append([name, f"{min_iou:.2f}", f"{own.sum():,}", *cells])
    headlines, headline_intervals = (
        {name: entry["L2"] for name, entry in document.get(key, {}).items()} for key in ("aph", "aph_ci")
    )
    return Evaluation(document, table, "3D APH, level 2", headlines, headline_intervals, notes)
