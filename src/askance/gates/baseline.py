"""Whether a rate has dropped significantly since an earlier audit of the same objects."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import scipy

from askance.arrays import Floats, Ints, Mask
from askance.gates.verdict import MIN_SAMPLES

#: The chance that a model which is no worse fails the baseline gate, over all its rows together.
FALSE_FAILURE_RATE = 0.05


class PairedOutcomes(NamedTuple):
    """One row's outcome for each object, in the baseline and now. True is the good outcome."""

    #: The row and its figure, as messages name them.
    name: str
    before: Mask
    now: Mask
    #: Each object's drive or track. Objects that share one are not independent.
    units: Ints

    @property
    def changes(self) -> Floats:
        return np.asarray(self.now.astype(float) - self.before)

    def __str__(self) -> str:
        return f"{self.name} fell from {100 * self.before.mean():.1f} to {100 * self.now.mean():.1f}"


def _p_of_drop(changes: Floats, units: Ints) -> float:
    """One-sided p of a mean change below 0, by a t test whose variance is taken between units."""
    if changes.mean() >= 0:
        return 1.0
    _, numbers = np.unique(units, return_inverse=True)
    # With one drive or track there is no variance between them, so each object counts as independent.
    numbers = numbers if numbers.any() else np.arange(len(changes))
    residuals = np.bincount(numbers, changes - changes.mean())
    count = len(residuals)
    error = math.sqrt((residuals**2).sum() * count / max(count - 1, 1)) / len(changes)
    # The standard error is at least 1/n, so that drives which happen to agree exactly do not give p = 0.
    return float(scipy.special.stdtr(max(count - 1, 1), changes.mean() / max(error, 1 / len(changes))))


def _significant_drops(rows: Sequence[PairedOutcomes]) -> dict[str, str]:
    """By row name, a sentence for each significant drop. Holm's procedure allows for the number of rows."""
    p_values = [_p_of_drop(row.changes, row.units) for row in rows]
    found = {}
    for rank, index in enumerate(np.argsort(p_values, kind="stable")):
        if p_values[index] > FALSE_FAILURE_RATE / (len(rows) - rank):
            break
        found[rows[index].name] = f"{rows[index]} (p = {p_values[index]:.1g})"
    return found


def _can_show_a_drop(row: PairedOutcomes, row_count: int) -> bool:
    """Whether losing every object of `row` would be significant, as one of `row_count` rows."""
    p_of_losing_all = _p_of_drop(-row.before.astype(float), row.units)
    return len(row.before) >= MIN_SAMPLES and p_of_losing_all <= FALSE_FAILURE_RATE / row_count


def drops(models: Mapping[str, Mapping[str, Sequence[PairedOutcomes]]]) -> list[str]:
    """The reasons to fail the baseline gate, given the rows of each class of each model.

    A class with too few objects or drives would pass the test whatever it lost. Any drop in such a class
    therefore fails, and so does a model that has only such classes.
    """
    rows = [row for classes in models.values() for class_rows in classes.values() for row in class_rows]
    failures = _significant_drops(rows)
    for model, classes in models.items():
        underpowered = [
            class_rows
            for class_rows in classes.values()
            if not any(_can_show_a_drop(row, len(rows)) for row in class_rows)
        ]
        for row in (row for class_rows in underpowered for row in class_rows if row.changes.sum() < 0):
            failures.setdefault(row.name, f"{row}, on too few objects or drives to put that down to chance")
        if len(underpowered) == len(classes):
            failures[model] = (
                f"{model}: too few objects or drives to judge. Even losing every object that the baseline "
                "found would not be significant; add frames from more drives"
            )
    return list(failures.values())
