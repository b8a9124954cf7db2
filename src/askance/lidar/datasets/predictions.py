"""Matching predictions to a dataset's frames and classes, with notes on those that do not match."""

from collections import Counter
from collections.abc import Collection, Container, Mapping, Sequence
from pathlib import Path

import numpy as np

from askance.arrays import Ints, Names
from askance.errors import InputError
from askance.io.files import visible_stems
from askance.lidar.classes import find_class
from askance.lidar.datasets.splits import match_ids
from askance.text import counted

_CLASSES_NAMED = 12


def missing_frames_notes(frame_ids: Sequence[str], predicted: Container[str], source: Path) -> list[str]:
    """A note if some frames have no predictions.

    Some tools write no file for a frame without detections. If most frames are missing, that is an error.
    """
    absent = [frame_id for frame_id in frame_ids if frame_id not in predicted]
    if not absent:
        return []
    share = f"{len(absent):,} of {len(frame_ids):,}"
    missing = f"{share} frames have no predictions in {source} (first: {absent[0]})"
    if 2 * len(absent) > len(frame_ids):
        raise InputError(f"{missing}. Choose the predictions' own frames with --split, --every or --limit")
    return [f"{missing}; their objects count as missed."]


def find_prediction_files(folder: Path, names: Sequence[str]) -> dict[str, str]:
    """The path of `NAME.txt` for those of `names` that have one. KITTI's tools keep them under `data`."""
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder of prediction files")
    for place in (folder, folder / "data"):
        stems = match_ids(names, visible_stems(place, ".txt"))
        if paths := {name: f"{place}/{stem}.txt" for name, stem in stems.items() if stem}:
            return paths
    return {}


def class_indices(classes: Sequence[str], names: Names) -> Ints:
    """For each name, the index of the class that it means, or `len(classes)`."""
    listed = names.tolist()
    indices = {name: [*classes, None].index(find_class(name, classes)) for name in set(listed)}
    return np.fromiter(map(indices.__getitem__, listed), int, len(listed))


def left_out_notes(names: Names, kept: Collection[str], outcome: str) -> list[str]:
    """A note that counts, by class, the labels whose `names` are not `kept`. `outcome` follows "labels"."""
    others = Counter(names[~np.isin(names, list(kept))].tolist())
    by_class = [f"{count:,} {name}" for name, count in others.most_common(_CLASSES_NAMED)]
    listed = ", ".join(by_class) + (" and others" if len(others) > _CLASSES_NAMED else "")
    return [f"{others.total():,} of {counted(len(names), 'label')} {outcome}: {listed}."] if others else []


def unknown_class_notes(
    names: Collection[str], figures: Mapping[str, float | None], source: object
) -> list[str]:
    """A note if a labelled class has no predictions while other predicted `names` are unknown.

    `figures` holds each class's score, or None if it has no labels. If no name is known, that is an error.
    """
    meanings = {name: find_class(name, figures) for name in sorted(names)}
    unknown = ", ".join(name for name, meaning in meanings.items() if meaning is None)
    labelled = [name for name, figure in figures.items() if figure is not None]
    unpredicted = ", ".join(name for name in labelled if name not in meanings.values())
    if not (unknown and unpredicted):
        return []
    if not any(meanings.values()):
        raise InputError(f"{source} names the classes {unknown}; the labels have {unpredicted}")
    return [f"No prediction names {unpredicted}, and those that name {unknown} are not scored."]
