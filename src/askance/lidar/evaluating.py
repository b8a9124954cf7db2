"""A dataset's own benchmark figures."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from askance.errors import InputError
from askance.lidar.boxes import Detections
from askance.lidar.classes import chosen_classes
from askance.lidar.datasets import Dataset, Evaluation, FrameResampling
from askance.lidar.datasets.label_check import check_labels
from askance.lidar.datasets.predictions import unknown_class_notes


def evaluate(
    dataset: Dataset,
    predictions: Mapping[str, Detections] | Path | str,
    *,
    classes: Sequence[str] | None = None,
    intervals: bool = False,
    seed: int = 0,
    check: bool = True,
) -> Evaluation:
    """Score prediction files, or what `detect` returned.

    `classes` narrows the table; the figures are the whole benchmark's. `intervals` adds 95% intervals.
    `check` first refuses labels that do not fit their scans.
    """
    if check:
        check_labels(dataset)
    resampling = FrameResampling.of([*map(dataset.drive_id, dataset.frame_ids)], seed) if intervals else None
    if isinstance(predictions, Path | str):
        evaluation = dataset.evaluate_files(Path(predictions), intervals=resampling)
    elif missing := [frame_id for frame_id in dataset.frame_ids if frame_id not in predictions]:
        raise InputError(f"{len(missing):,} frames have no predictions; the first is {missing[0]}")
    else:
        evaluation = dataset.evaluate(predictions, intervals=resampling)
        names = {name for frame_id in dataset.frame_ids for name in predictions[frame_id].labels.tolist()}
        evaluation.notes.extend(unknown_class_notes(names, evaluation.headlines, "the detector"))
    if classes is not None:
        evaluation = evaluation.narrowed(chosen_classes(classes, evaluation.headlines, ()))
    if resampling is None:
        return evaluation
    note = f"The 95% intervals resample {resampling.count:,} units, each a whole {resampling.unit}."
    figures = evaluation.figures | {"resampled": {"unit": resampling.unit, "count": resampling.count}}
    return replace(evaluation, figures=figures, notes=[*evaluation.notes, note])
