"""Matrix products that read their input rows through an index, so that no gathered copy is made."""

from functools import partial

import numpy as np

from askance.arrays import Floats, Ints
from askance.kernels.jit import kernel
from askance.kernels.nonzeros import NonzeroProduct
from askance.kernels.simd import (
    VECTOR_SIZE,
    aligned_rows,
    fma,
    load,
    load_one,
    padded,
    relu,
    splat,
    store,
    zero_padded,
)
from askance.kernels.threads import parallel_for

#: Rows multiplied at once. Their sums fill twelve of AVX2's sixteen registers.
ROW_BLOCK = 6
# Outputs that stay in the second-level cache while every tap adds to them.
_CHUNK = 384
# If more than this share of the inputs is not zero, skipping the zeros does not pay.
_MAX_NONZERO_SHARE = 0.6


def packed_weights(weights: Floats) -> Floats:
    """(taps, in, out) weights as (taps, vectors, in, VECTOR_SIZE), the order that `multiply` reads."""
    taps, depth, width = weights.shape
    wide = zero_padded(weights, padded(width)).reshape(taps, depth, -1, VECTOR_SIZE)
    return zero_padded(wide.transpose(0, 2, 1, 3), VECTOR_SIZE)


@kernel
def multiply(
    rows: Floats, sources: Ints, matrix: Floats, out: Floats, targets: Ints, count: int, add: bool
) -> None:
    """Multiply `count` rows by the packed `matrix`, and write or add each result to its row of `out`.

    `sources` and `targets` are the rows' offsets, in values. Both need room up to a multiple of `ROW_BLOCK`.
    """
    for spare in range(count, -(-count // ROW_BLOCK) * ROW_BLOCK):
        sources[spare], targets[spare] = sources[count - 1], targets[count - 1]
    depth = matrix.shape[1]
    for block in range(len(matrix)):
        column, start = block * VECTOR_SIZE, block * depth * VECTOR_SIZE
        for at in range(0, count, ROW_BLOCK):
            a, b, c = sources[at], sources[at + 1], sources[at + 2]
            d, e, f = sources[at + 3], sources[at + 4], sources[at + 5]
            sum_a = sum_b = sum_c = sum_d = sum_e = sum_f = splat(0)
            for step in range(depth):
                weights = load(matrix, start + step * VECTOR_SIZE)
                sum_a = fma(load_one(rows, a + step), weights, sum_a)
                sum_b = fma(load_one(rows, b + step), weights, sum_b)
                sum_c = fma(load_one(rows, c + step), weights, sum_c)
                sum_d = fma(load_one(rows, d + step), weights, sum_d)
                sum_e = fma(load_one(rows, e + step), weights, sum_e)
                sum_f = fma(load_one(rows, f + step), weights, sum_f)
            a, b, c = targets[at] + column, targets[at + 1] + column, targets[at + 2] + column
            d, e, f = targets[at + 3] + column, targets[at + 4] + column, targets[at + 5] + column
            if add:
                sum_a, sum_b, sum_c = sum_a + load(out, a), sum_b + load(out, b), sum_c + load(out, c)
                sum_d, sum_e, sum_f = sum_d + load(out, d), sum_e + load(out, e), sum_f + load(out, f)
            store(out, a, sum_a)
            store(out, b, sum_b)
            store(out, c, sum_c)
            store(out, d, sum_d)
            store(out, e, sum_e)
            store(out, f, sum_f)


@kernel
def _fill_with_bias(out: Floats, bias: Floats) -> None:
    for row in range(len(out)):
        for column in range(0, len(bias), VECTOR_SIZE):
            store(out, row * len(bias) + column, load(bias, column))


@kernel
def _list_pairs(column: Ints, source_step: int, target_step: int, sources: Ints, targets: Ints) -> int:
    """Fill `sources` and `targets` with the offsets of the rows that one tap connects; return how many."""
    count = 0
    for row in range(len(column)):
        sources[count], targets[count] = column[row] * source_step, row * target_step
        count += column[row] >= 0
    return count


@kernel
def _apply_relu(out: Floats) -> None:
    for offset in range(0, out.size, VECTOR_SIZE):
        store(out, offset, relu(load(out, offset)))


@kernel
def _gather_matmul(
    rows: Floats, table: Ints, taps: Floats, bias: Floats, with_relu: bool, out: Floats, first: int, last: int
) -> None:
    sources, targets = np.empty(_CHUNK + ROW_BLOCK, np.int64), np.empty(_CHUNK + ROW_BLOCK, np.int64)
    for start in range(first, last, _CHUNK):
        chunk = out[start : min(start + _CHUNK, last)]
        _fill_with_bias(chunk, bias)
        for tap in range(len(table)):
            column = table[tap, start : start + len(chunk)]
            count = _list_pairs(column, rows.shape[1], len(bias), sources, targets)
            multiply(rows, sources, taps[tap], chunk, targets, count, True)
        if with_relu:
            _apply_relu(chunk)


class GatherMatmul:
    """`out[i] = bias + sum over taps k of rows[table[k, i]] @ weights[k]`, optionally followed by ReLU.

    An entry of -1 in the table adds nothing. Output rows are padded with zeros to `width`. Input rows may be
    padded too.
    """

    def __init__(self, weights: Floats, bias: Floats | None = None, with_relu: bool = False) -> None:
        taps, self._depth, self.width = *weights.shape[:2], padded(weights.shape[2])
        self._weights, self._with_relu = packed_weights(weights), with_relu
        self._bias = zero_padded(np.zeros(0) if bias is None else bias, self.width)
        # Finding the zeros pays only if several taps read each row.
        self._nonzero: NonzeroProduct | None = None
        if taps > 1 and NonzeroProduct.fits(self._depth, self.width):
            self._nonzero = NonzeroProduct(zero_padded(weights, self.width), self._bias, with_relu)

    def fill(self, rows: Floats, table: Ints, out: Floats) -> None:
        """Compute `out` on the calling thread only. The arrays must be contiguous float32 and int32."""
        _gather_matmul(rows, table, self._weights, self._bias, self._with_relu, out, 0, len(out))

    def __call__(self, rows: Floats, table: Ints, out: Floats | None = None) -> Floats:
        rows, table = np.ascontiguousarray(rows, np.float32), np.ascontiguousarray(table, np.int32)
        out = aligned_rows(table.shape[1], self.width) if out is None else out
        assert rows.shape[1] >= self._depth
        assert self._weights.shape[3] == VECTOR_SIZE, "prepared on another kind of processor"
        assert (len(self._weights), *out.shape) == (*table.shape, self.width)
        sample = rows[::17, : self._depth]
        if self._nonzero is not None and np.count_nonzero(sample != 0) <= _MAX_NONZERO_SHARE * sample.size:
            self._nonzero(rows, table, out)
        else:
            work = partial(_gather_matmul, rows, table, self._weights, self._bias, self._with_relu, out)
            parallel_for(len(out), 48, work)
        return out
