"""Which spellings of a class mean the same, and the names of classes that a detector gives as numbers."""

import functools
from collections.abc import Sequence

import numpy as np

from askance.arrays import Array
from askance.errors import InputError

_SYNONYMS = {
    "bicyclist": "cyclist",
    "bike": "bicycle",
    "motor": "motorcycle",
    "motorbike": "motorcycle",
    "pedestrian": "person",
    "vehicle": "car",
    "vehicle.car": "car",
}


@functools.lru_cache(4096)
def canonical_class(name: str) -> str:
    """One spelling for names that mean the same class, such as `car`, `Car` and `TYPE_VEHICLE`."""
    words = " ".join(name.lower().replace("_", " ").replace("-", " ").split()).removeprefix("type ")
    return _SYNONYMS.get(words, words)


def label_names(labels: Array, classes: Sequence[str] | None, source: str) -> Array:
    """The labels with each number replaced by its name in `classes`, if the detector has any."""
    if labels.dtype.kind not in "iuf":
        return labels
    wrong = (labels % 1 != 0) | (labels < 0) | (labels >= (len(classes) if classes else np.inf))
    if wrong.any():
        raise InputError(
            f"{source} gave the label {labels[wrong][0]}, which is the number of none of its classes"
        )
    return np.array(classes, object)[labels.astype(int)] if classes else labels.astype(int)
