# mypy: disable-error-code="no-untyped-def, no-untyped-call, untyped-decorator"
"""The gathered matrix product and its weight gradient. Neither uses atomics, so both repeat exactly."""

import torch
import triton
import triton.language as tl
from torch import Tensor

# The weight gradient sums over runs of this many outputs side by side.
_RUN = 4096


@triton.jit(do_not_specialize=["outputs", "taps", "with_relu"])
def _gathered(
    rows, table, weights, bias, out, outputs, taps, with_relu,
    IN: tl.constexpr, OUT: tl.constexpr, ROWS: tl.constexpr, DEPTH: tl.constexpr, COLUMNS: tl.constexpr,
):  # fmt: skip
    targets = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    columns = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)
    slices: tl.constexpr = (IN + DEPTH - 1) // DEPTH
    total = tl.zeros((ROWS, COLUMNS), tl.float32)
    for step in range(taps * slices):
        tap, channels = step // slices, step % slices * DEPTH + tl.arange(0, DEPTH)
        sources = tl.load(table + tap * outputs.to(tl.int64) + targets, targets < outputs, -1).to(tl.int64)
        left = tl.load(
            rows + sources[:, None] * IN + channels, (sources[:, None] >= 0) & (channels < IN), 0.0
        )
        within = (channels[:, None] < IN) & (columns < OUT)
        right = tl.load(weights + (tap * IN + channels[:, None]) * OUT + columns, within, 0.0)
        total = tl.dot(left, right, total, input_precision="ieee")
    if bias is not None:
        total += tl.load(bias + columns, columns < OUT, 0.0)
    total = tl.where((total < 0) & (with_relu != 0), 0.0, total)
    tl.store(out + targets[:, None] * OUT + columns, total, (targets[:, None] < outputs) & (columns < OUT))


@triton.jit(do_not_specialize=["outputs"])
def _weight_gradient(
    rows, table, gradient, partial, outputs,
    IN: tl.constexpr, OUT: tl.constexpr, RUN: tl.constexpr, ROWS: tl.constexpr,
    DEPTH: tl.constexpr, COLUMNS: tl.constexpr,
):  # fmt: skip
    tap, run, tile = tl.program_id(0).to(tl.int64), tl.program_id(1).to(tl.int64), tl.program_id(2)
    slices: tl.constexpr = (IN + DEPTH - 1) // DEPTH
    channels = tile % slices * DEPTH + tl.arange(0, DEPTH)
    columns = tile // slices * COLUMNS + tl.arange(0, COLUMNS)
    total = tl.zeros((DEPTH, COLUMNS), tl.float32)
    for start in range(0, tl.minimum(RUN, outputs - tl.program_id(1) * RUN), ROWS):
        targets = run * RUN + start + tl.arange(0, ROWS)
        sources = tl.load(table + tap * outputs + targets, targets < outputs, -1).to(tl.int64)
        linked = sources[:, None] >= 0
        left = tl.load(rows + sources[:, None] * IN + channels, linked & (channels < IN), 0.0)
        right = tl.load(gradient + targets[:, None] * OUT + columns, linked & (columns < OUT), 0.0)
        total = tl.dot(tl.trans(left), right, total, input_precision="ieee")
    places = ((run * tl.num_programs(0) + tap) * IN + channels[:, None]) * OUT + columns
    tl.store(partial + places, total, (channels[:, None] < IN) & (columns < OUT))


def _side(width: int, most: int) -> int:
    return min(max(1 << (width - 1).bit_length(), 16), most)


def gathered_product(rows: Tensor, table: Tensor, weights: Tensor, bias: Tensor | None, relu: bool) -> Tensor:
    """All tensors are contiguous, and the rows have the type of the (taps, in, out) weights."""
    (taps, depth, width), outputs = weights.shape, table.shape[1]
    out, columns = rows.new_empty(outputs, width), _side(width, 64)
    if outputs:
        step = _side(depth, 128 // rows.element_size())
        with torch.cuda.device_of(rows):
            _gathered[-(-outputs // 128), -(-width // columns)](
                rows, table, weights, bias, out, outputs, taps, int(relu), depth, width, 128, step, columns
            )
    return out


def weight_gradient(rows: Tensor, table: Tensor, gradient: Tensor) -> Tensor:
    (taps, outputs), depth, width = table.shape, rows.shape[1], gradient.shape[1]
    runs, step, columns = -(-outputs // _RUN), _side(depth, 64), _side(width, 64)
    partial = rows.new_empty(runs, taps, depth, width, dtype=torch.float32)
    if outputs:
        with torch.cuda.device_of(rows):
            _weight_gradient[taps, runs, -(-depth // step) * -(-width // columns)](
                rows, table, gradient, partial, outputs, depth, width, _RUN, 64, step, columns
            )
    return partial.sum(dim=0)
