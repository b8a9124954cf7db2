"""Matrix products that read their rows where they lie, so that nothing is gathered or scattered."""

from functools import partial

import numpy as np

from askance.arrays import Floats, Ints
from askance.kernels.jit import kernel
from askance.kernels.nonzeros import NonzeroProduct
from askance.kernels.simd import (
    LANES,
    Lanes,
    aligned_rows,
    fma,
    load,
    load_one,
    padded,
    relu,
    splat,
    store,
    widened,
)
from askance.kernels.threads import share_out

#: Rows summed at once. Their sums fill twelve of AVX2's sixteen registers.
GROUP = 6
# Outputs that stay in the second-level cache while every tap adds to them.
_CHUNK = 384
# Where more of the inputs than this share are not zero, skipping the others does not pay.
_MAX_SHARE = 0.6


def panels(weights: Floats) -> Floats:
    """(taps, in, out) as (taps, out / LANES, in, LANES), the order in which `multiply` reads them."""
    taps, depth, width = weights.shape
    wide = widened(weights, padded(width)).reshape(taps, depth, -1, LANES)
    return widened(wide.transpose(0, 2, 1, 3), LANES)


@kernel
def group_sums(
    rows: Floats,
    sources: Ints,
    first: int,
    shift: int,
    matrix: Floats,
    start: int,
    depth: int,
    sums: tuple[Lanes, ...],
) -> tuple[Lanes, ...]:
    """`sums` plus the products with one panel of the rows at `shift` past the sources from `first` on."""
    a, b, c = sources[first] + shift, sources[first + 1] + shift, sources[first + 2] + shift
    d, e, f = sources[first + 3] + shift, sources[first + 4] + shift, sources[first + 5] + shift
    sum_a, sum_b, sum_c, sum_d, sum_e, sum_f = sums
    for step in range(depth):
        weights = load(matrix, start + step * LANES)
        sum_a = fma(load_one(rows, a + step), weights, sum_a)
        sum_b = fma(load_one(rows, b + step), weights, sum_b)
        sum_c = fma(load_one(rows, c + step), weights, sum_c)
        sum_d = fma(load_one(rows, d + step), weights, sum_d)
        sum_e = fma(load_one(rows, e + step), weights, sum_e)
        sum_f = fma(load_one(rows, f + step), weights, sum_f)
    return sum_a, sum_b, sum_c, sum_d, sum_e, sum_f


@kernel
def multiply(
    rows: Floats, sources: Ints, matrix: Floats, out: Floats, targets: Ints, count: int, add: bool
) -> None:
    """Set, or add to, the row of `out` at each target: the row at its source times the panels of `matrix`.

    Sources and targets are offsets in values. They need room to be filled up to a whole group.
    """
    for spare in range(count, -(-count // GROUP) * GROUP):
        sources[spare], targets[spare] = sources[count - 1], targets[count - 1]
    depth = matrix.shape[1]
    for panel in range(len(matrix)):
        column, start = panel * LANES, panel * depth * LANES
        for at in range(0, count, GROUP):
            zero = splat(0)
            sum_a, sum_b, sum_c, sum_d, sum_e, sum_f = group_sums(
                rows, sources, at, 0, matrix, start, depth, (zero, zero, zero, zero, zero, zero)
            )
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
def _start_rows(out: Floats, bias: Floats) -> None:
    for row in range(len(out)):
        for column in range(0, len(bias), LANES):
            store(out, row * len(bias) + column, load(bias, column))


@kernel
def _link(column: Ints, source_step: int, target_step: int, sources: Ints, targets: Ints) -> int:
    """List what one tap connects, and say how many pairs that is."""
    count = 0
    for row in range(len(column)):
        sources[count], targets[count] = column[row] * source_step, row * target_step
        count += column[row] >= 0
    return count


@kernel
def _rectify(out: Floats) -> None:
    for offset in range(0, out.size, LANES):
        store(out, offset, relu(load(out, offset)))


@kernel
def _gathered(
    rows: Floats, table: Ints, taps: Floats, bias: Floats, rectify: bool, out: Floats, first: int, last: int
) -> None:
    sources, targets = np.empty(_CHUNK + GROUP, np.int64), np.empty(_CHUNK + GROUP, np.int64)
    for start in range(first, last, _CHUNK):
        chunk = out[start : min(start + _CHUNK, last)]
        _start_rows(chunk, bias)
        for tap in range(len(table)):
            column = table[tap, start : start + len(chunk)]
            count = _link(column, rows.shape[1], len(bias), sources, targets)
            multiply(rows, sources, taps[tap], chunk, targets, count, True)
        if rectify:
            _rectify(chunk)


class RowProduct:
    """`out[i] = bias + sum over k of rows[table[k, i]] @ weights[k]`, less the taps at -1; then maybe ReLU.

    Output rows are padded with zeros to `width`. Input rows may be padded too.
    """

    def __init__(self, weights: Floats, bias: Floats | None = None, rectify: bool = False) -> None:
        taps, self._depth, self.width = *weights.shape[:2], padded(weights.shape[2])
        self._panels, self._rectify = panels(weights), rectify
        self._bias = widened(np.zeros(0) if bias is None else bias, self.width)
        # Finding the zeros pays only if several taps read each row.
        suits = taps > 1 and NonzeroProduct.fits(self._depth, self.width)
        self._skipping = NonzeroProduct(widened(weights, self.width), self._bias, rectify) if suits else None

    def fill(self, rows: Floats, table: Ints, out: Floats) -> None:
        """On this thread alone. The arrays must be contiguous float32 and int32."""
        _gathered(rows, table, self._panels, self._bias, self._rectify, out, 0, len(out))

    def __call__(self, rows: Floats, table: Ints, out: Floats | None = None) -> Floats:
        rows, table = np.ascontiguousarray(rows, np.float32), np.ascontiguousarray(table, np.int32)
        out = aligned_rows(table.shape[1], self.width) if out is None else out
        assert rows.shape[1] >= self._depth
        assert self._panels.shape[3] == LANES, "prepared on another kind of processor"
        assert (len(self._panels), *out.shape) == (*table.shape, self.width)
        sample = rows[::17, : self._depth]
        if self._skipping is not None and np.count_nonzero(sample != 0) <= _MAX_SHARE * sample.size:
            self._skipping(rows, table, out)
        else:
            work = partial(_gathered, rows, table, self._panels, self._bias, self._rectify, out)
            share_out(len(out), 48, work)
        return out
