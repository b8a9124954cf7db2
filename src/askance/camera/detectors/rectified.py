"""CPU layers for input that has been through a ReLU, and so is mostly zeros. They skip the zeros."""

from functools import partial

import numpy as np
import torch
from numba.cpython.unsafe.numbers import trailing_zeros
from torch import Tensor
from torch.nn import functional

from askance.arrays import Floats, Ints
from askance.geometry.jit import kernel
from askance.runs.kernels.lanes import LANES, fma, load, load_one, relu, store
from askance.runs.kernels.threads import share_out
from askance.runs.kernels.winograd import Winograd

# A block of weights is this deep (the bits of one mask) and this wide, and serves this many rows at a time.
DEPTH, WIDTH, _ROWS = 64, 4 * LANES, 120
# Past this many channels, Winograd's four times larger weights cost more to read than its products save.
_WINOGRAD_CHANNELS = 256


@kernel
def _mark(rows: Floats, masks: Ints) -> None:
    """Set a bit for each value that is not zero."""
    halves, values = masks.reshape(-1).view(np.uint32), rows.reshape(-1)
    for half in range(values.size // 32):
        bits = np.uint32(0)
        for bit in range(32):
            bits = np.uint32(bits | np.uint32(values[np.uint64(32 * half + bit)] != 0) << np.uint32(bit))
        halves[half] = bits


@kernel
def _add_block(rows: Floats, masks: Ints, slab: int, block: Floats, sums: Floats) -> None:
    for row in range(len(rows)):
        at, first, mask = row * WIDTH, row * rows.shape[1] + slab * DEPTH, masks[row, slab]
        a, b, c, d = (
            load(sums, at),
            load(sums, at + LANES),
            load(sums, at + 2 * LANES),
            load(sums, at + 3 * LANES),
        )
        while mask:
            channel = trailing_zeros(mask)
            mask &= mask - 1
            value, start = load_one(rows, first + channel), channel * WIDTH
            a, b = fma(value, load(block, start), a), fma(value, load(block, start + LANES), b)
            c, d = (
                fma(value, load(block, start + 2 * LANES), c),
                fma(value, load(block, start + 3 * LANES), d),
            )
        store(sums, at, a)
        store(sums, at + LANES, b)
        store(sums, at + 2 * LANES, c)
        store(sums, at + 3 * LANES, d)


@kernel
def _product(
    rows: Floats, blocks: Floats, bias: Floats, add: bool, rectify: bool, out: Floats, first: int, last: int
) -> None:
    panels, slabs = blocks.shape[:2]
    sums, masks = np.empty((_ROWS, WIDTH), np.float32), np.empty((_ROWS, slabs), np.int64)
    for start in range(first, last, _ROWS):
        own = rows[start : min(start + _ROWS, last)]
        _mark(own, masks)
        for panel in range(panels):
            sums[:] = 0
            for slab in range(slabs):
                _add_block(own, masks, slab, blocks[panel, slab], sums)
            for row in range(len(own)):
                for column in range(0, WIDTH, LANES):
                    place = (start + row) * len(bias) + panel * WIDTH + column
                    total = load(sums, row * WIDTH + column) + load(bias, panel * WIDTH + column)
                    total = total + load(out, place) if add else total
                    store(out, place, relu(total) if rectify else total)


class RectifiedLinear:
    """`rows @ weight.T + bias`, with an optional residual and ReLU."""

    @staticmethod
    def fits(outputs: int, inputs: int) -> bool:
        return outputs % WIDTH == 0 and inputs % DEPTH == 0

    def __init__(self, weight: Tensor, bias: Tensor, *, rectify: bool) -> None:
        outputs, inputs = weight.shape
        blocks = weight.detach().reshape(outputs // WIDTH, WIDTH, inputs // DEPTH, DEPTH).permute(0, 2, 3, 1)
        self._blocks, self._bias, self._rectify = blocks.contiguous().numpy(), bias.detach().numpy(), rectify

    def __call__(self, features: Tensor, residual: Tensor | None = None) -> Tensor:
        """Channels come last. The residual is overwritten."""
        out = (
            torch.empty(*features.shape[:-1], len(self._bias)) if residual is None else residual.contiguous()
        )
        rows, add = _rows(features), residual is not None
        share_out(
            len(rows), 16, partial(_product, rows, self._blocks, self._bias, add, self._rectify, _rows(out))
        )
        return out


def _rows(features: Tensor) -> Floats:
    return features.contiguous().flatten(0, -2).numpy()


class RectifiedConvolution:
    """A 1 × 1 or 3 × 3 convolution that keeps the size, but for its stride."""

    def __init__(self, weight: Tensor, bias: Tensor, stride: int, *, rectify: bool) -> None:
        outputs, _, self._size, _ = weight.shape
        self._stride, self._outputs, self._tiled = stride, outputs, None
        if (self._size, stride, rectify) == (3, 1, True) and outputs <= _WINOGRAD_CHANNELS:
            self._tiled = Winograd(weight.detach().flatten(2).permute(2, 1, 0).numpy(), bias.detach().numpy())
        else:
            self._linear = RectifiedLinear(weight.permute(0, 2, 3, 1).flatten(1), bias, rectify=rectify)

    def __call__(self, features: Tensor, residual: Tensor | None = None) -> Tensor:
        cells = features.permute(0, 2, 3, 1)
        if self._tiled is not None:
            return self._by_tiles(self._tiled, cells).permute(0, 3, 1, 2)
        if self._size == 3:
            windows = (
                functional.pad(cells, (0, 0, 1, 1, 1, 1))
                .unfold(1, 3, self._stride)
                .unfold(2, 3, self._stride)
            )
            cells = windows.permute(0, 1, 2, 4, 5, 3).flatten(3)
        else:
            cells = cells[:, :: self._stride, :: self._stride]
        return self._linear(cells, None if residual is None else residual.permute(0, 2, 3, 1)).permute(
            0, 3, 1, 2
        )

    def _by_tiles(self, convolve: Winograd, cells: Tensor) -> Tensor:
        batch, height, width, _ = cells.shape
        # The images stand in one column, with a row of zeros below each.
        places = np.full((batch, height + 1, width), -1, np.int32)
        places[:, :height] = np.arange(batch * height * width).reshape(batch, height, width)
        out, column = torch.empty(batch, height, width, self._outputs), places.reshape(-1, width)
        convolve(_rows(cells), column, _rows(out), column, 0)
        return out
