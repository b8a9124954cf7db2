"""The one way in which hot loops are compiled, and the check that guards their input."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np
from numpy.typing import ArrayLike

from askance.arrays import Floats, Ints
from askance.errors import InputError

Function = TypeVar("Function", bound=Callable[..., Any])


class _Kernel:
    """Imports Numba at the first call, which spares the commands that make none."""

    def __init__(self, function: Callable[..., Any]) -> None:
        functools.update_wrapper(self, function)
        self._function = function

    @functools.cached_property
    def _compiled(self) -> Any:
        import numba

        return numba.njit(cache=True, nogil=True, error_model="numpy")(self._function)

    @property
    def _numba_type_(self) -> Any:
        """Lets one kernel call another."""
        return self._compiled._numba_type_

    def __call__(self, *arguments: Any) -> Any:
        return self._compiled(*arguments)


def kernel(function: Function) -> Function:
    """Compile with Numba, once per install. Kernels release the GIL and do not check bounds."""
    return cast(Function, _Kernel(function))


def as_rows(values: ArrayLike, width: int, what: str = "boxes") -> Floats:
    """`values` as a contiguous (N, width) float64 array, so that one compiled signature serves."""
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
