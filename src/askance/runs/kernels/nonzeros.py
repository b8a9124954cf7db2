"""The gathered product over only the inputs that are not zero, which after ReLU is under half of them."""

import numpy as np

from askance.arrays import Floats, Ints
from askance.geometry.jit import kernel
from askance.runs.kernels.lanes import LANES, fma, load, load_one, store

#: The one output width that this serves: with fewer sums than this, each would wait for the one before.
WIDTH = 4 * LANES
#: Deeper weights of one tap would not stay in the first-level cache.
MAX_DEPTH = 128
#: With more inputs than this share, the dense product is faster.
MAX_SHARE = 0.6


@kernel
def compress(rows: Floats, depth: int) -> tuple[Floats, Ints, Ints]:
    """The values that are not zero, the offset of the weights that each meets, and where each row starts."""
    values, offsets = np.empty(len(rows) * depth + 1, np.float32), np.empty(len(rows) * depth + 1, np.uint16)
    starts, count = np.zeros(len(rows) + 1, np.uint64), np.uint64(0)
    for row in range(len(rows)):
        for channel in range(depth):
            values[count], offsets[count] = rows[row, channel], channel * WIDTH
            count += np.uint64(rows[row, channel] != 0)
        starts[row + 1] = count
    return values[:count], offsets, starts


@kernel
def add_products(
    values: Floats, offsets: Ints, starts: Ints, sources: Ints, matrix: Floats, out: Floats, targets: Ints
) -> None:
    """Add each source row times the (in, WIDTH) `matrix` to `out`, at its target offset."""
    for pair in range(len(sources)):
        at = targets[pair]
        a, b = load(out, at), load(out, at + LANES)
        c, d = load(out, at + 2 * LANES), load(out, at + 3 * LANES)
        for entry in range(starts[sources[pair]], starts[sources[pair] + 1]):
            value, start = load_one(values, entry), offsets[entry]
            a, b = fma(value, load(matrix, start), a), fma(value, load(matrix, start + LANES), b)
            c, d = (
                fma(value, load(matrix, start + 2 * LANES), c),
                fma(value, load(matrix, start + 3 * LANES), d),
            )
        store(out, at, a)
        store(out, at + LANES, b)
        store(out, at + 2 * LANES, c)
        store(out, at + 3 * LANES, d)
