"""A dataset's own benchmark figures."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from askance.errors import InputError
from askance.lidar.boxes import Detections
from askance.lidar.classes import chosen_classes
from askance.lidar.datasets import Dataset, Evaluation
from askance.lidar.datasets.class_names import foreign_class_notes


def evaluate(
    dataset: Dataset,
    predictions: Mapping[str, Detections] | Path | str,
    *,
    classes: Sequence[str] | None = None,
    intervals: bool = False,
    seed: int = 0,
) -> Evaluation:
    """Score prediction files, or what `detect` returned.

    `classes` narrows the table; the figures are the whole benchmark's. `intervals` adds 95% intervals.
    """
    resampling, resampled = None, None
    if intervals:
        # It loads Pydantic, which takes as long as scoring a small dataset.
        from askance.lidar.auditing.units import frame_resampling

        resampling, resampled = frame_resampling(dataset, seed)
    if isinstance(predictions, Path | str):
        evaluation = dataset.evaluate_files(Path(predictions), intervals=resampling)
    elif missing := [frame_id for frame_id in dataset.frame_ids if frame_id not in predictions]:
        raise InputError(f"{len(missing):,} frames have no predictions; the first is {missing[0]}")
    else:
        evaluation = dataset.evaluate(predictions, intervals=resampling)
        names = {name for frame_id in dataset.frame_ids for name in predictions[frame_id].labels.tolist()}
        evaluation.notes.extend(foreign_class_notes(names, evaluation.headlines, "the detector"))
    if classes is not None:
        evaluation = evaluation.narrowed(chosen_classes(classes, evaluation.headlines, ()))
    if resampled is None:
        return evaluation
    note = f"The 95% intervals resample {resampled.count:,} units, each a whole {resampled.unit}."
    figures = evaluation.figures | {"resampled": resampled.model_dump()}
    return replace(evaluation, figures=figures, notes=[*evaluation.notes, note])
