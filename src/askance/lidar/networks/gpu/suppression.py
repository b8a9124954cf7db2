# mypy: disable-error-code="no-untyped-def, no-untyped-call, untyped-decorator"
"""Rotated NMS for a whole batch in one launch, with the overlap formula of `geometry.boxes3d` in float32."""

import torch
import triton
import triton.language as tl
from torch import Tensor


@triton.jit
def _clamp(value, low, high):
    return tl.minimum(tl.maximum(value, low), high)


@triton.jit
def _edge_integral(x0, y0, x1, y1, half_x, half_y):
    start, end = _clamp(x0, -half_x, half_x), _clamp(x1, -half_x, half_x)
    run = tl.where(start == end, 1.0, x1 - x0)
    y_start, y_end = y0 + (y1 - y0) * ((start - x0) / run), y0 + (y1 - y0) * ((end - x0) / run)
    low, high = tl.minimum(y_start, y_end), tl.maximum(y_start, y_end)
    rise = tl.maximum(high - low, 1e-20)
    below, above = _clamp((-half_y - low) / rise, 0.0, 1.0), _clamp((high - half_y) / rise, 0.0, 1.0)
    mean = (_clamp(low, -half_y, half_y) + _clamp(high, -half_y, half_y)) / 2
    return (end - start) * ((above - below) * half_y + (1 - above - below) * mean)


@triton.jit
def _footprint(box):
    """The centre, the half sides, and the cosine and sine of the yaw."""
    yaw = tl.load(box + 6)
    return (
        tl.load(box),
        tl.load(box + 1),
        tl.load(box + 3) / 2,
        tl.load(box + 4) / 2,
        tl.cos(yaw),
        tl.sin(yaw),
    )


@triton.jit
def _not_suppressed_by(box, xs, ys, half_lengths, half_widths, cosines, sines, threshold):
    """Whether one kept box overlaps each of a block of boxes by no more than `threshold`."""
    own_x, own_y, half_x, half_y, cos, sin = _footprint(box)
    x, y = (xs - own_x) * cos + (ys - own_y) * sin, (ys - own_y) * cos - (xs - own_x) * sin
    along, across = cosines * cos + sines * sin, sines * cos - cosines * sin
    front_x, front_y = along * half_lengths, across * half_lengths
    left_x, left_y = -across * half_widths, along * half_widths
    x0, y0, x1, y1 = x + front_x + left_x, y + front_y + left_y, x - front_x + left_x, y - front_y + left_y
    x2, y2, x3, y3 = x - front_x - left_x, y - front_y - left_y, x + front_x - left_x, y + front_y - left_y
    shared = -_edge_integral(x0, y0, x1, y1, half_x, half_y) - _edge_integral(x1, y1, x2, y2, half_x, half_y)
    shared -= _edge_integral(x2, y2, x3, y3, half_x, half_y) + _edge_integral(x3, y3, x0, y0, half_x, half_y)
    union = 4 * (half_x * half_y + half_lengths * half_widths) - shared
    # The integrals of disjoint boxes cancel only to rounding error.
    return ~(shared > tl.maximum(threshold, 1e-5) * union)


@triton.jit(do_not_specialize=["size", "most"])
def _suppress(boxes, counts, kept, size, most, threshold, BLOCK: tl.constexpr):
    """Greedy NMS, one program for each frame. It reads a block of boxes at a time until it has `most`."""
    frame = tl.program_id(0)
    boxes, kept = boxes + frame * size * 7, kept + frame * most
    count, found, start = tl.load(counts + frame).to(tl.int32), 0, 0
    while (start < count) & (found < most):
        columns = start + tl.arange(0, BLOCK)
        alive = columns < count
        x, y, half_x, half_y, cos, sin = _footprint(boxes + tl.minimum(columns, count - 1) * 7)
        for earlier in range(found):
            alive &= _not_suppressed_by(
                boxes + tl.load(kept + earlier) * 7, x, y, half_x, half_y, cos, sin, threshold
            )
        best = tl.min(tl.where(alive, columns, count))
        while (best < count) & (found < most):
            tl.store(kept + found, best)
            found += 1
            alive &= (columns > best) & _not_suppressed_by(
                boxes + best * 7, x, y, half_x, half_y, cos, sin, threshold
            )
            best = tl.min(tl.where(alive, columns, count))
        # Every thread is about to read what one of them stored.
        tl.debug_barrier()
        start += BLOCK


def rotated_nms(boxes: Tensor, counts: Tensor, iou: float, most: int, block: int = 512) -> Tensor:
    kept = counts.new_full((len(boxes), most), -1)
    if most:
        with torch.cuda.device_of(boxes):
            arguments = boxes.contiguous(), counts, kept, boxes.shape[1], most, float(iou), block
            _suppress[(len(boxes),)](*arguments, num_warps=block // 32)
    return kept
