"""A gathered matrix product that skips the inputs that are zero, as over half are after ReLU."""

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from askance.arrays import Floats, Ints
from askance.kernels.jit import kernel
from askance.kernels.simd import (
    VECTOR_SIZE,
    aligned_rows,
    fma,
    load,
    load_one,
    nonzero_bits,
    prefetch,
    relu,
    store,
    zero_padded,
)
from askance.kernels.threads import parallel_for

#: Output channels summed at once. With fewer, each addition would wait for the one before.
WIDTH = 4 * VECTOR_SIZE
# The inputs that one mask covers. A block of weights this deep stays in the first-level cache.
_BLOCK_DEPTH = 64
# Output rows computed with one block of weights while it is in that cache.
_CHUNK = 120
# In float32 values.
_CACHE_LINE = 16


@kernel
def _list_pairs(rows: Floats, column: Ints, first: int, last: int, pairs: Ints) -> int:
    """Fill `pairs` with the rows that one tap reads in channels `first` to `last`, and return their count.

    A pair is a bit mask of the channels that are not zero, the input's offset, and the offset of its sums.
    """
    count = 0
    for target in range(len(column)):
        if column[target] >= 0:
            source, mask = column[target] * rows.shape[1] + first, 0
            for channel in range(0, last - first, VECTOR_SIZE):
                mask |= nonzero_bits(load(rows, source + channel)) << channel
            pairs[count, 0], pairs[count, 1], pairs[count, 2] = mask, source, target * WIDTH
            count += mask != 0
    return count


@kernel
def _prefetch_range(array: Floats, start: int, count: int) -> None:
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
    out_offset: int,
    last_columns: bool,
) -> None:
    """Add to `sums` the products of the pairs with one block of weights.

    The processor cannot predict these reads, so each pair prefetches a part of what comes next: the next
    block, `out` at `out_offset` unless that is -1, and the next chunk's rows if `last_columns`.
    """
    for pair in range(len(pairs)):
        mask, source, at = pairs[pair, 0], pairs[pair, 1], pairs[pair, 2]
        _prefetch_range(weights, block + _BLOCK_DEPTH * WIDTH + pair * WIDTH // 2, WIDTH // 2)
        if out_offset >= 0:
            _prefetch_range(out, out_offset + pair * out.shape[1], WIDTH)
        if last_columns:
            _prefetch_range(rows, source + _CHUNK * rows.shape[1], _BLOCK_DEPTH)
        a, b = load(sums, at), load(sums, at + VECTOR_SIZE)
        c, d = load(sums, at + 2 * VECTOR_SIZE), load(sums, at + 3 * VECTOR_SIZE)
        while mask:
            channel = trailing_zeros(mask)
            mask &= mask - 1
            value, start = load_one(rows, source + channel), block + channel * WIDTH
            a = fma(value, load(weights, start), a)
            b = fma(value, load(weights, start + VECTOR_SIZE), b)
            c = fma(value, load(weights, start + 2 * VECTOR_SIZE), c)
            d = fma(value, load(weights, start + 3 * VECTOR_SIZE), d)
        store(sums, at, a)
        store(sums, at + VECTOR_SIZE, b)
        store(sums, at + 2 * VECTOR_SIZE, c)
        store(sums, at + 3 * VECTOR_SIZE, d)


@kernel
def _product(
    rows: Floats, table: Ints, weights: Floats, bias: Floats, add: bool, with_relu: bool, out: Floats,
    sums: Floats, first: int, last: int,
) -> None:  # fmt: skip
    column_blocks, taps, depth, _ = weights.shape
    depth_blocks = -(-depth // _BLOCK_DEPTH)
    pairs = np.empty((taps, depth_blocks, _CHUNK, 3), np.int64)
    counts = np.empty((taps, depth_blocks), np.int64)
    for start in range(first, last, _CHUNK):
        stop = min(start + _CHUNK, last)
        for tap in range(taps):
            for part in range(depth_blocks):
                channels = part * _BLOCK_DEPTH, min((part + 1) * _BLOCK_DEPTH, depth)
                counts[tap, part] = _list_pairs(rows, table[tap, start:stop], *channels, pairs[tap, part])
        for column_block in range(column_blocks):
            for offset in range(0, (stop - start) * WIDTH, VECTOR_SIZE):
                store(sums, offset, load(bias, column_block * WIDTH + offset % WIDTH))
            for tap in range(taps):
                for part in range(depth_blocks):
                    block = ((column_block * taps + tap) * depth + part * _BLOCK_DEPTH) * WIDTH
                    last_block = (tap, part) == (taps - 1, depth_blocks - 1)
                    out_offset = start * len(bias) + column_block * WIDTH if last_block else -1
                    own = pairs[tap, part, : counts[tap, part]]
                    last_columns = column_block == column_blocks - 1
                    _add_block(rows, own, weights, block, sums, out, out_offset, last_columns)
            for row in range(start, stop):
                for column in range(0, WIDTH, VECTOR_SIZE):
                    out_offset = row * len(bias) + column_block * WIDTH + column
                    total = load(sums, (row - start) * WIDTH + column)
                    total = total + load(out, out_offset) if add else total
                    store(out, out_offset, relu(total) if with_relu else total)


class NonzeroProduct:
    """Computes what `GatherMatmul` does, for (taps, in, out) weights whose shape it `fits`."""

    @staticmethod
    def fits(depth: int, width: int) -> bool:
        return depth % VECTOR_SIZE == 0 and width % WIDTH == 0

    def __init__(self, weights: Floats, bias: Floats, with_relu: bool) -> None:
        taps, depth, _ = weights.shape
        self._weights = zero_padded(weights.reshape(taps, depth, -1, WIDTH).transpose(2, 0, 1, 3), WIDTH)
        self._bias, self._with_relu = zero_padded(bias, len(bias)), with_relu

    def __call__(self, rows: Floats, table: Ints, out: Floats, *, add: bool = False) -> None:
        """Set `out`, or add to it before the ReLU. The arrays must be contiguous float32 and int32."""
        _, taps, depth, width = self._weights.shape
        assert width == WIDTH, "prepared on another kind of processor"
        assert rows.shape[1] >= depth
        assert (taps, *out.shape) == (*table.shape, len(self._bias))

        def work(first: int, last: int) -> None:
            sums = aligned_rows(_CHUNK, WIDTH)
            _product(rows, table, self._weights, self._bias, add, self._with_relu, out, sums, first, last)

        parallel_for(len(out), 16, work)
