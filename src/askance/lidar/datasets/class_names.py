"""Predicted class names in a benchmark's spelling."""

from collections.abc import Collection, Mapping, Sequence

import numpy as np

from askance.arrays import Ints, Names
from askance.errors import InputError
from askance.lidar.classes import find_class


def class_indices(classes: Sequence[str], names: Names) -> Ints:
    """For each name, the index of the class that it means, or `len(classes)`."""
    listed = names.tolist()
    indices = {name: [*classes, None].index(find_class(name, classes)) for name in set(listed)}
    return np.fromiter(map(indices.__getitem__, listed), int, len(listed))


def foreign_class_notes(
    names: Collection[str], figures: Mapping[str, float | None], source: object
) -> list[str]:
    """Say why a class scores 0 if that may be its name. `figures` is None for classes without labels."""
    meanings = {name: find_class(name, figures) for name in sorted(names)}
    foreign = ", ".join(name for name, meaning in meanings.items() if meaning is None)
    labelled = [name for name, figure in figures.items() if figure is not None]
    unpredicted = ", ".join(name for name in labelled if name not in meanings.values())
    if not (foreign and unpredicted):
        return []
    if not any(meanings.values()):
        raise InputError(f"{source} names the classes {foreign}; the labels have {unpredicted}")
    return [f"No prediction names {unpredicted}, and those that name {foreign} are not scored."]
