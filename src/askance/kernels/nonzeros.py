"""A gathered product over only the inputs that are not zero, which after ReLU is under half of them."""

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from askance.arrays import Floats, Ints
from askance.kernels.jit import kernel
from askance.kernels.simd import (
    LANES,
    aligned_rows,
    fma,
    load,
    load_one,
    nonzero_bits,
    prefetch,
    relu,
    store,
    widened,
)
from askance.kernels.threads import share_out

#: Outputs summed at once: with fewer sums than this, each would wait for the one before.
WIDTH = 4 * LANES
# The inputs that one mask covers. A block of weights this deep stays in the first-level cache.
_SLAB = 64
# The output rows that a block of weights serves once it is there.
_CHUNK = 120
# In values.
_CACHE_LINE = 16


@kernel
def _list_pairs(rows: Floats, column: Ints, first: int, last: int, pairs: Ints) -> int:
    """List the rows that one tap reads, from channel `first` to `last`, and say how many there are.

    Each gets a mask of what is not zero, its own offset, and that of the sums it adds to.
    """
    count = 0
    for target in range(len(column)):
        if column[target] >= 0:
            source, mask = column[target] * rows.shape[1] + first, 0
            for channel in range(0, last - first, LANES):
                mask |= nonzero_bits(load(rows, source + channel)) << channel
            pairs[count, 0], pairs[count, 1], pairs[count, 2] = mask, source, target * WIDTH
            count += mask != 0
    return count


@kernel
def _ask_for(array: Floats, start: int, count: int) -> None:
    for offset in range(0, count, _CACHE_LINE):
        prefetch(array, start + offset)


@kernel
def _add_block(
    rows: Floats,
    pairs: Ints,
    weights: Floats,
    block: int,
    sums: Floats,
    out: Floats,
    place: int,
    onward: bool,
) -> None:
    """Add to `sums` what the pairs give with one block of weights.

    The processor foresees none of what is read next, so each pair asks for a share: of the next block, of
    `out` at `place` unless that is -1, and of the next chunk's rows if `onward`.
    """
    for pair in range(len(pairs)):
        mask, source, at = pairs[pair, 0], pairs[pair, 1], pairs[pair, 2]
        _ask_for(weights, block + _SLAB * WIDTH + pair * WIDTH // 2, WIDTH // 2)
        if place >= 0:
            _ask_for(out, place + pair * out.shape[1], WIDTH)
        if onward:
            _ask_for(rows, source + _CHUNK * rows.shape[1], _SLAB)
        a, b = load(sums, at), load(sums, at + LANES)
        c, d = load(sums, at + 2 * LANES), load(sums, at + 3 * LANES)
        while mask:
            channel = trailing_zeros(mask)
            mask &= mask - 1
            value, start = load_one(rows, source + channel), block + channel * WIDTH
            a = fma(value, load(weights, start), a)
            b = fma(value, load(weights, start + LANES), b)
            c = fma(value, load(weights, start + 2 * LANES), c)
            d = fma(value, load(weights, start + 3 * LANES), d)
        store(sums, at, a)
        store(sums, at + LANES, b)
        store(sums, at + 2 * LANES, c)
        store(sums, at + 3 * LANES, d)


@kernel
def _product(
    rows: Floats, table: Ints, weights: Floats, bias: Floats, add: bool, rectify: bool, out: Floats,
    sums: Floats, first: int, last: int,
) -> None:  # fmt: skip
    panels, taps, depth, _ = weights.shape
    slabs = -(-depth // _SLAB)
    pairs, counts = np.empty((taps, slabs, _CHUNK, 3), np.int64), np.empty((taps, slabs), np.int64)
    for start in range(first, last, _CHUNK):
        stop = min(start + _CHUNK, last)
        for tap in range(taps):
            for slab in range(slabs):
                channels = slab * _SLAB, min((slab + 1) * _SLAB, depth)
                counts[tap, slab] = _list_pairs(rows, table[tap, start:stop], *channels, pairs[tap, slab])
        for panel in range(panels):
            for offset in range(0, (stop - start) * WIDTH, LANES):
                store(sums, offset, load(bias, panel * WIDTH + offset % WIDTH))
            for tap in range(taps):
                for slab in range(slabs):
                    block = ((panel * taps + tap) * depth + slab * _SLAB) * WIDTH
                    place = start * len(bias) + panel * WIDTH if (tap, slab) == (taps - 1, slabs - 1) else -1
                    own = pairs[tap, slab, : counts[tap, slab]]
                    _add_block(rows, own, weights, block, sums, out, place, panel == panels - 1)
            for row in range(start, stop):
                for column in range(0, WIDTH, LANES):
                    place = row * len(bias) + panel * WIDTH + column
                    total = load(sums, (row - start) * WIDTH + column)
                    total = total + load(out, place) if add else total
                    store(out, place, relu(total) if rectify else total)


class NonzeroProduct:
    """What `RowProduct` gives, for the (taps, in, out) weights that it `fits`."""

    @staticmethod
    def fits(depth: int, width: int) -> bool:
        return depth % LANES == 0 and width % WIDTH == 0

    def __init__(self, weights: Floats, bias: Floats, rectify: bool) -> None:
        taps, depth, _ = weights.shape
        self._weights = widened(weights.reshape(taps, depth, -1, WIDTH).transpose(2, 0, 1, 3), WIDTH)
        self._bias, self._rectify = widened(bias, len(bias)), rectify

    def __call__(self, rows: Floats, table: Ints, out: Floats, *, add: bool = False) -> None:
        """Set `out`, or add to it before the ReLU. The arrays must be contiguous float32 and int32."""
        _, taps, depth, width = self._weights.shape
        assert width == WIDTH, "prepared on another kind of processor"
        assert rows.shape[1] >= depth
        assert (taps, *out.shape) == (*table.shape, len(self._bias))

        def work(first: int, last: int) -> None:
            sums = aligned_rows(_CHUNK, WIDTH)
            _product(rows, table, self._weights, self._bias, add, self._rectify, out, sums, first, last)

        share_out(len(out), 16, work)
