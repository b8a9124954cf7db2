"""The class names of many frames' predictions, in a benchmark's spelling."""

from collections.abc import Sequence

import numpy as np

from askance.arrays import Ints
from askance.errors import InputError
from askance.lidar.boxes import Detections
from askance.lidar.classes import find_class


def class_indices(classes: Sequence[str], found: Sequence[Detections]) -> Ints:
    """For each prediction, frame after frame, the index of the class that it names, or `len(classes)`."""
    names = [name for frame in found for name in frame.labels.tolist()]
    indices = {name: [*classes, None].index(find_class(name, classes)) for name in set(names)}
    return np.fromiter(map(indices.__getitem__, names), int, len(names))


def refuse_foreign_classes(classes: Sequence[str], found: Sequence[Detections], source: object) -> None:
    """Predictions that share no class with the labels would score 0 without saying why."""
    names = {name for frame in found for name in frame.labels.tolist()}
    if names and classes and not any(find_class(name, classes) for name in names):
        raise InputError(
            f"{source} names the classes {', '.join(sorted(names))}; the labels have {', '.join(classes)}"
        )
