"""Exact overlap and suppression of upright boxes (x, y, z, length, width, height, yaw)."""

import math

import numpy as np
from numpy.typing import ArrayLike

from askance.arrays import Array, Floats, Ints
from askance.geometry.validation import as_rows, best_first
from askance.kernels.jit import kernel

# The footprint counter-clockwise from the front left, at the bottom and then at the top.
_CORNER_SIGNS = np.array([(x, y, z) for z in (-1, 1) for x, y in ((1, 1), (-1, 1), (-1, -1), (1, -1))])
# Edge integrals of disjoint boxes cancel only to rounding error; less than this share is no overlap.
_ROUNDING = 1e-12


def box_corners(boxes: ArrayLike) -> Floats:
    """(N, 8, 3) corners: the bottom face counter-clockwise from the front left, then the top face."""
    rows = as_rows(boxes, 7)
    x, y, z = np.moveaxis(_CORNER_SIGNS * rows[:, None, 3:6] / 2, -1, 0)
    cos, sin = np.cos(rows[:, 6:]), np.sin(rows[:, 6:])
    return np.asarray(np.stack([x * cos - y * sin, x * sin + y * cos, z], axis=-1) + rows[:, None, :3])


@kernel
def _clamp(value: float, low: float, high: float) -> float:
    return min(max(value, low), high)


@kernel
def _edge_integral(x0: float, y0: float, x1: float, y1: float, half_x: float, half_y: float) -> float:
    """The integral of y dx along an edge, with both coordinates clamped to a centred rectangle."""
    start, end = _clamp(x0, -half_x, half_x), _clamp(x1, -half_x, half_x)
    if start == end:
        return 0.0
    y_start = y0 + (y1 - y0) * ((start - x0) / (x1 - x0))
    y_end = y0 + (y1 - y0) * ((end - x0) / (x1 - x0))
    low, high = min(y_start, y_end), max(y_start, y_end)
    mean = (_clamp(low, -half_y, half_y) + _clamp(high, -half_y, half_y)) / 2
    if high > low:
        below = _clamp((-half_y - low) / (high - low), 0.0, 1.0)
        above = _clamp((high - half_y) / (high - low), 0.0, 1.0)
        mean = (above - below) * half_y + (1 - above - below) * mean
    return (end - start) * mean


@kernel
def shared_footprint(a: Floats, b: Floats) -> float:
    """The area that two footprints share.

    Green's theorem around b's outline, clamped to a in a's own frame. No polygon is built, so shared
    edges and corners are no special case.
    """
    dx, dy = b[0] - a[0], b[1] - a[1]
    reach = a[3] ** 2 + a[4] ** 2 + b[3] ** 2 + b[4] ** 2
    if not 2 * (dx * dx + dy * dy) < reach or min(a[3], a[4], b[3], b[4]) <= 0:
        return 0.0
    cos, sin = math.cos(a[6]), math.sin(a[6])
    x, y = dx * cos + dy * sin, dy * cos - dx * sin
    cos, sin = math.cos(b[6] - a[6]), math.sin(b[6] - a[6])
    front_x, front_y, left_x, left_y = cos * b[3] / 2, sin * b[3] / 2, -sin * b[4] / 2, cos * b[4] / 2
    x0, y0 = x + front_x - left_x, y + front_y - left_y
    area = 0.0
    for front, left in ((1, 1), (-1, 1), (-1, -1), (1, -1)):
        x1, y1 = x + front * front_x + left * left_x, y + front * front_y + left * left_y
        area -= _edge_integral(x0, y0, x1, y1, a[3] / 2, a[4] / 2)
        x0, y0 = x1, y1
    smaller = min(a[3] * a[4], b[3] * b[4])
    return float(min(area, smaller)) if area > _ROUNDING * smaller else 0.0


@kernel
def ious_from_footprint(a: Floats, b: Floats, shared: float) -> tuple[float, float]:
    """Bird's-eye and 3D IoU of two boxes whose footprints share the area `shared`."""
    if shared <= 0:
        return 0.0, 0.0
    area_a, area_b = a[3] * a[4], b[3] * b[4]
    height = min((a[5] + b[5]) / 2 - abs(a[2] - b[2]), a[5], b[5])
    volume = shared * height
    iou_by_volume = volume / (area_a * a[5] + area_b * b[5] - volume) if height > 0 else 0.0
    return shared / (area_a + area_b - shared), iou_by_volume


@kernel
def _iou_matrix(a: Floats, b: Floats, in_3d: bool) -> Floats:
    overlaps = np.empty((len(a), len(b)))
    for i in range(len(a)):
        for j in range(len(b)):
            iou_by_area, iou_by_volume = ious_from_footprint(a[i], b[j], shared_footprint(a[i], b[j]))
            overlaps[i, j] = iou_by_volume if in_3d else iou_by_area
    return overlaps


@kernel
def paired_iou_3d(a: Floats, b: Floats) -> Floats:
    """The IoU of each row of `a` with the same row of `b`."""
    overlaps = np.empty(len(a))
    for i in range(len(a)):
        overlaps[i] = ious_from_footprint(a[i], b[i], shared_footprint(a[i], b[i]))[1]
    return overlaps


@kernel
def _covered_shares(a: Floats, b: Floats) -> Floats:
    shares = np.zeros(len(a))
    for i in range(len(a)):
        for j in range(len(b)):
            shares[i] = max(shares[i], shared_footprint(a[i], b[j]) / (a[i, 3] * a[i, 4]))
    return shares


def covered_shares(a: ArrayLike, b: ArrayLike) -> Floats:
    """For each box of `a`, the largest share of its footprint that one box of `b` holds."""
    return _covered_shares(as_rows(a, 7), as_rows(b, 7))


@kernel
def _best_matches(
    a: Floats,
    b: Floats,
    groups: tuple[Ints, Ints],
    window: tuple[Ints, Ints, Ints],
    least: float,
    in_3d: bool,
) -> tuple[Ints, Floats]:
    order, starts, ends = window
    partners, overlaps = np.full(len(a), -1), np.full(len(a), -1.0)
    for i in range(len(a)):
        for j in order[starts[i] : ends[i]]:
            if groups[0][i] == groups[1][j]:
                iou_by_area, iou_by_volume = ious_from_footprint(a[i], b[j], shared_footprint(a[i], b[j]))
                iou = iou_by_volume if in_3d else iou_by_area
                if iou_by_area >= least and (iou > overlaps[i] or (iou == overlaps[i] and j < partners[i])):
                    partners[i], overlaps[i] = j, iou
    return partners, overlaps


def best_matches(
    a: Floats, a_labels: Array, b: Floats, b_labels: Array, min_bev_iou: float, *, in_3d: bool
) -> tuple[Ints, Floats]:
    """For each box of `a`, the row of `b` with its label that overlaps it most, and that IoU; or -1 for both.

    The IoU is by volume if `in_3d`, else from the bird's-eye view. Only boxes with a bird's-eye IoU of at
    least `min_bev_iou` count. Boxes far apart in x are never compared.
    """
    a, b = as_rows(a, 7), as_rows(b, 7)
    numbers = np.unique(np.concatenate([a_labels, b_labels]), return_inverse=True)[1]
    order = np.argsort(b[:, 0])
    reach = (np.hypot(a[:, 3], a[:, 4]) + np.hypot(b[:, 3], b[:, 4]).max(initial=0)) / 2
    starts, ends = np.searchsorted(b[order, 0], [a[:, 0] - reach, a[:, 0] + reach])
    return _best_matches(
        a, b, (numbers[: len(a)], numbers[len(a) :]), (order, starts, ends), min_bev_iou, in_3d
    )


def iou_bev(a: ArrayLike, b: ArrayLike) -> Floats:
    """Bird's-eye intersection over union of (N, 7) and (M, 7) boxes, as (N, M)."""
    return _iou_matrix(as_rows(a, 7), as_rows(b, 7), False)


def iou_3d(a: ArrayLike, b: ArrayLike) -> Floats:
    """Intersection over union by volume of (N, 7) and (M, 7) boxes, as (N, M)."""
    return _iou_matrix(as_rows(a, 7), as_rows(b, 7), True)


@kernel
def _suppress(boxes: Floats, order: Ints, threshold: float, most: int) -> Ints:
    kept = np.empty(len(order), np.int64)
    count = 0
    for i in order:
        if count == most:
            break
        for j in kept[:count]:
            if ious_from_footprint(boxes[j], boxes[i], shared_footprint(boxes[j], boxes[i]))[0] > threshold:
                break
        else:
            kept[count] = i
            count += 1
    return kept[:count]


def nms_bev(boxes: ArrayLike, scores: ArrayLike, threshold: float, most: int | None = None) -> Ints:
    """Indices, best first, of at most `most` boxes that no kept box overlaps above bird's-eye `threshold`."""
    rows = as_rows(boxes, 7)
    return _suppress(
        rows, best_first(scores, len(rows)), float(threshold), len(rows) if most is None else most
    )
