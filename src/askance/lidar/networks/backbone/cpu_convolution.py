"""Convolves a bird's-eye map only where it differs from the map of an empty scene.

A cell that no point can influence has the same value in every frame. Those values are computed once,
borders included, and there are only a few hundred distinct ones.
"""

from typing import NamedTuple

import numpy as np

from askance.arrays import Floats, Ints
from askance.kernels.jit import kernel
from askance.kernels.matmul import GatherMatmul
from askance.kernels.simd import aligned_rows
from askance.kernels.winograd import Winograd


class IndexedMap(NamedTuple):
    """A feature map stored as a table of rows, and the row of each cell."""

    #: (N, channels): first the distinct values of an empty scene, then the cells that points influence.
    rows: Floats
    #: (height, width) int32: the row of each cell, or -1 for zeros.
    row_of: Ints
    #: How many of the rows belong to the empty scene.
    empty_rows: int


@kernel
def _output_index(
    index: Ints, empty_rows: int, stride: int, empty_index: Ints, first: int
) -> tuple[Ints, int]:
    """The output's index and its number of rows.

    A cell gets a new row, counting from `first`, if a point influences any cell of its 3×3 window.
    """
    height, width = index.shape
    output, count = empty_index.copy(), first
    column_max = np.full(width + 2, -1, np.int32)
    for y in range(len(output)):
        above, below = max(y * stride - 1, 0), min(y * stride + 1, height - 1)
        for x in range(width):
            column_max[x + 1] = max(index[above, x], index[y * stride, x], index[below, x])
        for x in range(output.shape[1]):
            if (
                max(column_max[x * stride], column_max[x * stride + 1], column_max[x * stride + 2])
                >= empty_rows
            ):
                output[y, x] = count
                count += 1
    return output, count


def _windows(index: Ints, stride: int) -> Ints:
    """(3, 3, out height, out width): the rows under each output cell."""
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(index, 1, constant_values=-1), (3, 3))
    return windows[::stride, ::stride].transpose(2, 3, 0, 1)


def _distinct_slices(slices: Ints) -> tuple[Ints, Ints]:
    """Where each distinct slice first occurs, and for each slice which of those it equals."""
    seen: dict[bytes, int] = {}
    ids = np.array([seen.setdefault(piece.tobytes(), len(seen)) for piece in slices], np.int32)
    return np.unique(ids, return_index=True)[1], ids


class MapConv:
    """A 3×3 convolution with (out, in, 3, 3) weights, a bias and ReLU.

    The argument `empty` is its input for an empty scene, and the attribute `empty` its output.
    """

    def __init__(self, weights: Floats, bias: Floats, stride: int, empty: IndexedMap) -> None:
        taps = weights.reshape(*weights.shape[:2], 9).transpose(2, 1, 0)
        self._stride = stride
        self._direct = GatherMatmul(taps, bias, with_relu=True)
        self._winograd = Winograd(taps, bias) if stride == 1 else None
        windows = _windows(empty.row_of, stride)
        (ys, y_ids), (xs, x_ids) = (_distinct_slices(np.moveaxis(windows, axis, 0)) for axis in (2, 3))
        rows = self._direct(empty.rows, windows[:, :, ys[:, None], xs].reshape(9, -1))
        self.empty = IndexedMap(rows, y_ids[:, None] * len(xs) + x_ids, len(rows))

    def __call__(self, given: IndexedMap) -> IndexedMap:
        empty_rows = self.empty.empty_rows
        index, count = _output_index(
            given.row_of, given.empty_rows, self._stride, self.empty.row_of, empty_rows
        )
        rows = aligned_rows(count, self._direct.width)
        rows[:empty_rows] = self.empty.rows
        if self._winograd is None:
            table = _windows(given.row_of, self._stride)[:, :, index >= empty_rows].reshape(
                9, count - empty_rows
            )
            self._direct(given.rows, table, rows[empty_rows:])
        else:
            self._winograd(given.rows, given.row_of, rows, index, empty_rows)
        return IndexedMap(rows, index, empty_rows)
