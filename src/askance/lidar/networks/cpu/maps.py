"""Convolving bird's-eye maps only where they differ from the map of an empty scene.

A cell that no point can influence has the same value in every frame. Those values are worked out once,
borders included, and there are only a few hundred distinct ones.
"""

from typing import NamedTuple

import numpy as np

from askance.arrays import Floats, Ints
from askance.kernels.jit import kernel
from askance.kernels.products import RowProduct
from askance.kernels.simd import aligned_rows
from askance.kernels.winograd import Winograd
from askance.lidar.networks.cpu.bfloat16 import Bfloat16Product


class Map(NamedTuple):
    #: (N, channels): first the empty scene's distinct values, then this frame's own.
    rows: Floats
    #: (height, width) int32: the row of each cell, or -1 for zeros.
    places: Ints
    #: How many rows are the empty scene's.
    fixed: int


@kernel
def _reached(places: Ints, fixed: int, stride: int, empty_places: Ints, first: int) -> tuple[Ints, int]:
    """The output's places. Cells whose window holds a row of the frame's own get new rows, from `first`."""
    height, width = places.shape
    reached, count = empty_places.copy(), first
    tallest = np.full(width + 2, -1, np.int32)
    for y in range(len(reached)):
        above, below = max(y * stride - 1, 0), min(y * stride + 1, height - 1)
        for x in range(width):
            tallest[x + 1] = max(places[above, x], places[y * stride, x], places[below, x])
        for x in range(reached.shape[1]):
            if max(tallest[x * stride], tallest[x * stride + 1], tallest[x * stride + 2]) >= fixed:
                reached[y, x] = count
                count += 1
    return reached, count


def _windows(places: Ints, stride: int) -> Ints:
    """(3, 3, out height, out width): the rows under each output cell."""
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(places, 1, constant_values=-1), (3, 3))
    return windows[::stride, ::stride].transpose(2, 3, 0, 1)


def _kinds(slices: Ints) -> tuple[Ints, Ints]:
    """The first of each kind of equal slices, and the kind of each slice."""
    seen: dict[bytes, int] = {}
    kinds = np.array([seen.setdefault(piece.tobytes(), len(seen)) for piece in slices], np.int32)
    return np.unique(kinds, return_index=True)[1], kinds


class MapConv:
    """A 3×3 convolution with (out, in, 3, 3) weights, a bias and ReLU. `empty` is its input if empty."""

    def __init__(self, weights: Floats, bias: Floats, stride: int, empty: Map, reduced: bool) -> None:
        taps = weights.reshape(*weights.shape[:2], 9).transpose(2, 1, 0)
        self._stride = stride
        self._direct = Bfloat16Product(taps, bias) if reduced else RowProduct(taps, bias, rectify=True)
        # Winograd's transforms would magnify bfloat16's rounding.
        self._tiled = Winograd(taps, bias) if stride == 1 and not reduced else None
        windows = _windows(empty.places, stride)
        (ys, y_kinds), (xs, x_kinds) = (_kinds(np.moveaxis(windows, axis, 0)) for axis in (2, 3))
        rows = self._direct(empty.rows, windows[:, :, ys[:, None], xs].reshape(9, -1))
        self.empty = Map(rows, y_kinds[:, None] * len(xs) + x_kinds, len(rows))

    def __call__(self, given: Map) -> Map:
        fixed = self.empty.fixed
        places, count = _reached(given.places, given.fixed, self._stride, self.empty.places, fixed)
        rows = aligned_rows(count, self._direct.width)
        rows[:fixed] = self.empty.rows
        if self._tiled is None:
            table = _windows(given.places, self._stride)[:, :, places >= fixed].reshape(9, count - fixed)
            self._direct(given.rows, table, rows[fixed:])
        else:
            self._tiled(given.rows, given.places, rows, places, fixed)
        return Map(rows, places, fixed)
