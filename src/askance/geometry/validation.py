"""Checks on the arrays that go into kernels, which check no bounds themselves."""

import numpy as np
from numpy.typing import ArrayLike

from askance.arrays import Floats, Ints
from askance.errors import InputError


def as_rows(values: ArrayLike, width: int, what: str = "boxes") -> Floats:
    """`values` as a contiguous (N, width) float64 array, so that kernels are compiled for one type only."""
    rows = np.ascontiguousarray(values, dtype=np.float64)
    if rows.size == 0:
        return np.empty((0, width))
    if rows.ndim != 2 or rows.shape[1] != width:
        raise InputError(f"{what} must have shape (N, {width}), not {rows.shape}")
    return rows


def best_first(scores: ArrayLike, count: int) -> Ints:
    """Indices of `count` scores from highest to lowest, ties in their given order."""
    values = np.asarray(scores, dtype=np.float64)
    if values.shape != (count,):
        raise InputError(f"{count} boxes need {count} scores, not an array of shape {values.shape}")
    return np.argsort(-values, kind="stable")
