"""3×3 convolution at chosen cells by Winograd's F(4×4, 3×3): 36 products for a tile, in place of 144.

See Lavin and Gray, "Fast Algorithms for Convolutional Neural Networks". The interpolation points are
0, ±A, ±B and infinity; these round several times less than the usual ±1 and ±2.
"""

import numpy as np

from askance.arrays import Floats, Ints
from askance.kernels.jit import kernel
from askance.kernels.matmul import ROW_BLOCK, multiply, packed_weights
from askance.kernels.simd import (
    VECTOR_SIZE,
    Vector,
    aligned_rows,
    fma,
    load,
    padded,
    relu,
    splat,
    store,
    zero_padded,
)
from askance.kernels.threads import parallel_for

_A, _B = 0.625, 1.5
# Tiles transformed together: enough to pay for streaming the weights, and few enough to stay in cache.
_CHUNK = 8 * ROW_BLOCK


def _transformed_weights(weights: Floats) -> Floats:
    """(9, in, out) as (36, in, out)."""
    points = np.array([0, _A, -_A, _B, -_B])
    gaps = points[:, None] - points + np.eye(5)
    line = np.vstack([np.vander(points, 3, increasing=True) / gaps.prod(axis=1)[:, None], [0, 0, 1]])
    return np.tensordot(np.kron(line, line), weights, 1)


@kernel
def _input_transform(
    d0: Vector, d1: Vector, d2: Vector, d3: Vector, d4: Vector, d5: Vector
) -> tuple[Vector, ...]:
    """Winograd's input transform along one axis: six inputs to six factors."""
    even_a, odd_a = fma(splat(-_B * _B), d2, d4), fma(splat(-_B * _B), d1, d3)
    even_b, odd_b = fma(splat(-_A * _A), d2, d4), fma(splat(-_A * _A), d1, d3)
    return (
        fma(splat(-_A * _A), fma(splat(-_B * _B), d0, d2), even_a),
        fma(splat(_A), odd_a, even_a),
        fma(splat(-_A), odd_a, even_a),
        fma(splat(_B), odd_b, even_b),
        fma(splat(-_B), odd_b, even_b),
        fma(splat(-_A * _A), odd_a, fma(splat(-_B * _B), d3, d5)),
    )


@kernel
def _output_transform(
    m0: Vector, m1: Vector, m2: Vector, m3: Vector, m4: Vector, m5: Vector
) -> tuple[Vector, ...]:
    """Winograd's output transform along one axis: six products to four outputs."""
    even_a, odd_a, even_b, odd_b = m1 + m2, m1 - m2, m3 + m4, m3 - m4
    return (
        m0 + even_a + even_b,
        fma(splat(_A), odd_a, splat(_B) * odd_b),
        fma(splat(_A**2), even_a, splat(_B**2) * even_b),
        fma(splat(_A**3), odd_a, fma(splat(_B**3), odd_b, m5)),
    )


@kernel
def _load_six(values: Floats, start: int, step: int) -> tuple[Vector, ...]:
    return (
        load(values, start),
        load(values, start + step),
        load(values, start + 2 * step),
        load(values, start + 3 * step),
        load(values, start + 4 * step),
        load(values, start + 5 * step),
    )


@kernel
def _tile_corners(row_of: Ints, skipped: int) -> Ints:
    """The (y, x) corners of 4×4 tiles that cover the cells whose rows are not among the first `skipped`."""
    height, width = row_of.shape
    corners = np.empty((-(-height // 4) * -(-width // 4), 2), np.int64)
    count = 0
    for top in range(0, height, 4):
        left = 0
        while left < width:
            wanted = False
            for y in range(top, min(top + 4, height)):
                wanted |= row_of[y, left] >= skipped
            if wanted:
                corners[count, 0], corners[count, 1] = top, left
                count += 1
            left += 4 if wanted else 1
    return corners[:count]


@kernel
def _row_at(row_of: Ints, y: int, x: int) -> int:
    return row_of[y, x] if 0 <= y < row_of.shape[0] and 0 <= x < row_of.shape[1] else -1


@kernel
def _read_tile(
    rows: Floats, row_of: Ints, top: int, left: int, half: Floats, factors: Floats, slot: int
) -> None:
    """Transform the 6×6 cells around a tile: along y into `half`, then along x into `factors`."""
    depth = rows.shape[1]
    for x in range(6):
        p0, p1 = _row_at(row_of, top - 1, left + x - 1), _row_at(row_of, top, left + x - 1)
        p2, p3 = _row_at(row_of, top + 1, left + x - 1), _row_at(row_of, top + 2, left + x - 1)
        p4, p5 = _row_at(row_of, top + 3, left + x - 1), _row_at(row_of, top + 4, left + x - 1)
        for channel in range(0, depth, VECTOR_SIZE):
            line = _input_transform(
                load(rows, p0 * depth + channel) if p0 >= 0 else splat(0),
                load(rows, p1 * depth + channel) if p1 >= 0 else splat(0),
                load(rows, p2 * depth + channel) if p2 >= 0 else splat(0),
                load(rows, p3 * depth + channel) if p3 >= 0 else splat(0),
                load(rows, p4 * depth + channel) if p4 >= 0 else splat(0),
                load(rows, p5 * depth + channel) if p5 >= 0 else splat(0),
            )
            for y in range(6):
                store(half, channel * 36 + (y * 6 + x) * VECTOR_SIZE, line[y])
    for y in range(6):
        for channel in range(0, depth, VECTOR_SIZE):
            line = _input_transform(*_load_six(half, channel * 36 + y * 6 * VECTOR_SIZE, VECTOR_SIZE))
            for x in range(6):
                store(factors, (y * 6 + x) * factors.shape[1] + slot * depth + channel, line[x])


@kernel
def _write_tile(
    products: Floats,
    slot: int,
    half: Floats,
    bias: Floats,
    out: Floats,
    row_of: Ints,
    skipped: int,
    top: int,
    left: int,
) -> None:
    width, plane = out.shape[1], products.shape[1]
    for x in range(6):
        for channel in range(0, width, VECTOR_SIZE):
            line = _output_transform(*_load_six(products, x * plane + slot * width + channel, 6 * plane))
            for y in range(4):
                store(half, channel * 36 + (y * 6 + x) * VECTOR_SIZE, line[y])
    for y in range(4):
        targets = (
            _row_at(row_of, top + y, left),
            _row_at(row_of, top + y, left + 1),
            _row_at(row_of, top + y, left + 2),
            _row_at(row_of, top + y, left + 3),
        )
        for channel in range(0, width, VECTOR_SIZE):
            line = _output_transform(*_load_six(half, channel * 36 + y * 6 * VECTOR_SIZE, VECTOR_SIZE))
            for x in range(4):
                if targets[x] >= skipped:
                    store(out, targets[x] * width + channel, relu(line[x] + load(bias, channel)))


@kernel
def _convolve(
    rows: Floats,
    row_of: Ints,
    matrices: Floats,
    bias: Floats,
    out: Floats,
    out_row_of: Ints,
    skipped: int,
    corners: Ints,
    factors: Floats,
    products: Floats,
    half: Floats,
) -> None:
    sources, targets = np.empty(_CHUNK, np.int64), np.empty(_CHUNK, np.int64)
    for start in range(0, len(corners), _CHUNK):
        count = min(_CHUNK, len(corners) - start)
        for slot in range(count):
            _read_tile(rows, row_of, corners[start + slot, 0], corners[start + slot, 1], half, factors, slot)
        for term in range(36):
            for slot in range(count):
                sources[slot] = term * factors.shape[1] + slot * rows.shape[1]
                targets[slot] = term * products.shape[1] + slot * out.shape[1]
            multiply(factors, sources, matrices[term], products, targets, count, False)
        for slot in range(count):
            top, left = corners[start + slot, 0], corners[start + slot, 1]
            _write_tile(products, slot, half, bias, out, out_row_of, skipped, top, left)


class Winograd:
    """A 3×3 convolution of stride 1 with (9, in, out) weights and a bias, then ReLU."""

    def __init__(self, weights: Floats, bias: Floats) -> None:
        self._depth, self._width = padded(weights.shape[1]), padded(weights.shape[2])
        self._matrices = packed_weights(_transformed_weights(zero_padded(weights, self._depth, self._width)))
        self._bias = zero_padded(bias, self._width)

    def __call__(self, rows: Floats, row_of: Ints, out: Floats, out_row_of: Ints, skipped: int) -> None:
        """Fill `out[skipped:]`. `row_of` and `out_row_of` give each cell's row, or -1 for zeros."""
        assert (rows.shape[1], out.shape[1], row_of.shape) == (self._depth, self._width, out_row_of.shape)
        corners = _tile_corners(out_row_of, skipped)

        def work(first: int, last: int) -> None:
            # The odd length keeps the 36 planes off each other's cache sets.
            planes = (
                aligned_rows(36, _CHUNK * self._depth + VECTOR_SIZE),
                aligned_rows(36, _CHUNK * self._width + VECTOR_SIZE),
            )
            half = aligned_rows(36, max(self._depth, self._width))
            tiles = corners[first:last]
            _convolve(
                rows, row_of, self._matrices, self._bias, out, out_row_of, skipped, tiles, *planes, half
            )

        parallel_for(len(corners), 2 * ROW_BLOCK, work)
