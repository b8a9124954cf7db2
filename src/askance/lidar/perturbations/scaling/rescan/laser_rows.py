"""Sorting the rays around one object into rows, one for each laser, and restoring those without a return.

A sensor without such rows gets strips of about square cells instead, and only its wide gaps are filled.
"""

import math
from typing import NamedTuple, TypeAlias

import numpy as np

from askance.arrays import Array, Floats, Ints
from askance.kernels.jit import kernel
from askance.lidar.perturbations.scaling.rescan.rays import (
    NONE,
    RAY,
    Lasers,
    Ray,
    Rays,
    as_int,
    ray_from_point,
)

BIN = 0.0004
# This many empty bins separate two rows.
_ROW_GAP = 3
_STEP_BIN, _STEP_BINS = 0.0001, 400
_MIN_REGULAR_SHARE = 0.35
_MAX_RESTORED = 1_000_000
_SHARP_BINS, _BEAM_BINS = 6, 5000

# Refers to a ray within a window: its slot in the table, its azimuth from the centre, its elevation `BIN`.
RAY_REF = np.dtype([("slot", np.int32), ("azimuth", np.float32), ("bin", np.int32)])
RayRefs: TypeAlias = Array


class Window(NamedTuple):
    """A range of directions. The azimuths of its rays are counted from `centre`."""

    centre: float
    left: float
    right: float
    low: float
    high: float


class Rows(NamedTuple):
    #: Row r, from the bottom up, is rays[starts[r]:starts[r + 1]], by ascending azimuth.
    rays: Rays
    starts: Ints
    #: The nearest row to each `BIN` of elevation, from `low` up.
    row_at: Ints
    low: float


@kernel
def _run_from(counts: Ints, first: int, gap: int) -> tuple[int, int]:
    """Walks from bin `first` until `gap` bins in a row are empty. Returns the last full bin and the sum."""
    last, total, place = first, 0, first
    while place < len(counts) and place - last <= gap:
        last, total, place = place if counts[place] else last, total + counts[place], place + 1
    return last, total


@kernel
def _find_rows(counts: Ints, span: float, row_gap: int, row_at: Ints) -> int:
    """Fill `row_at` from the number of rays in each bin of elevation. Returns the number of rows."""
    rows = first = done = 0
    while first < len(counts):
        if counts[first] == 0:
            first += 1
            continue
        last, total = _run_from(counts, first, row_gap)
        strips = max(int(math.sqrt((last - first + 1) * BIN * total / span) + 0.3), 1)
        for place in range(done, first):
            row_at[place] = rows - 1 if rows and place - done < first - place else rows
        strip = passed = 0
        for place in range(first, last + 1):
            if counts[place] and passed * strips >= (strip + 1) * total:
                strip += 1
            row_at[place], passed = rows + strip, passed + counts[place]
        rows, first, done = rows + strip + 1, last + 1, last + 1
    for place in range(done, len(counts)):
        row_at[place] = rows - 1
    return rows


@kernel
def _sort_into_rows(found: RayRefs, row_at: Ints, starts: Ints, ordered: RayRefs) -> None:
    """Sort `found`, nearly in azimuth order already, into rows. `starts` must be rows + 2 zeros."""
    for index in range(len(found)):
        starts[row_at[found[index].bin] + 2] += 1
    for row in range(1, len(starts)):
        starts[row] += starts[row - 1]
    for index in range(len(found)):
        ref = found[index]
        row = row_at[ref.bin]
        place, starts[row + 1] = starts[row + 1], starts[row + 1] + 1
        while place and ordered[place - 1].azimuth > ref.azimuth and row_at[ordered[place - 1].bin] == row:
            ordered[place], place = ordered[place - 1], place - 1
        ordered[place] = ref


@kernel
def _azimuth_step(ordered: RayRefs) -> tuple[float, bool]:
    """The typical azimuth step between neighbours in a row, and whether the steps are regular."""
    counts, total, stride = np.zeros(_STEP_BINS, np.int64), 0, len(ordered) // 400 * 2 + 1
    for place in range(1, len(ordered), stride):
        gap = (ordered[place].azimuth - ordered[place - 1].azimuth) * (1 / _STEP_BIN)
        # Skip dual returns, which share an azimuth.
        if gap >= 1:
            counts[int(min(gap, _STEP_BINS - 1))] += 1
            total += 1
    middle = passed = 0
    while 2 * passed < total:
        middle += 1
        passed += counts[middle]
    median, regular, length = (middle + 0.5) * _STEP_BIN, 0, 0.0
    for place in range(1, len(ordered), stride):
        gap = ordered[place].azimuth - ordered[place - 1].azimuth
        if abs(gap - median) < 0.25 * median:
            regular, length = regular + 1, length + gap
    if regular > _MIN_REGULAR_SHARE * total + 2:
        return length / regular, True
    return 1.5 * median if total else _STEP_BINS * _STEP_BIN, False


@kernel
def _restore(ray: Ray, centre: float, azimuth: float) -> None:
    """Turn a copy of a ray into one of the same laser that brought no return."""
    bearing = np.float32(centre + azimuth)
    ray.azimuth, ray.x, ray.y = azimuth, math.cos(bearing), math.sin(bearing)
    ray.range_m = ray.known_m = math.inf
    ray.owner = ray.surface = ray.slot = NONE


@kernel
def _with_gaps_filled(
    table: Rays, ordered: RayRefs, starts: Ints, window: Window, step: float, least: float
) -> Rays:
    """The rays in order, with one every `step` in each gap of `least` steps or more. Updates `starts`.

    A restored ray's `known_m` is the larger range of the returns on the two sides of its gap.
    """
    rays = np.empty(len(ordered) + len(starts) * int((window.right - window.left) / step + 3), RAY)
    count = first = 0
    for row in range(len(starts) - 1):
        last = starts[row + 1]
        for place in range(first, last + 1):
            before, after = ordered[max(place - 1, first)], ordered[min(place, last - 1)]
            start, stop = before.azimuth + 0.0, after.azimuth + 0.0
            if place == first:
                start = stop - step * (int((stop - window.left) / step) + 1)
            elif place == last:
                stop = start + step * (int((window.right - start) / step) + 1)
            if stop - start >= least * step:
                steps = int((stop - start) / step + 0.5)
                around = max(table[before.slot].range_m, table[after.slot].range_m)
                for missing in range(1, steps):
                    rays[count] = table[before.slot if 2 * missing < steps else after.slot]
                    _restore(rays[count], window.centre, start + (stop - start) * missing / steps)
                    rays[count].known_m = around if first < place < last else math.inf
                    count += 1
            if place < last:
                ray, rays[count] = rays[count], table[after.slot]
                ray.azimuth, count = after.azimuth, count + 1
                if ray.slot == NONE:
                    _restore(ray, window.centre, stop)
        first, starts[row + 1] = last, count
    return rays[:count]


@kernel
def _add_empty_lasers(found: RayRefs, count: int, beams: Rays, window: Window, counts: Ints) -> int:
    """Append a ray for each laser of `beams` with no return in the window. Returns the new `count`."""
    for index in range(len(beams)):
        if not window.low <= beams[index].elevation < window.high:
            continue
        place, clearance = int((beams[index].elevation - window.low) * (1 / BIN)), 0.04
        for other in (index - 1, index + 1):
            if 0 <= other < len(beams):
                clearance = min(clearance, 0.6 * abs(beams[other].elevation - beams[index].elevation))
        near, bins = 0, int(clearance / BIN) + 1
        for other in range(max(place - bins, 0), min(place + bins + 1, len(counts))):
            near += counts[other]
        if near == 0:
            ref = found[count]
            ref.slot, ref.azimuth, ref.bin = index, (window.left + window.right) / 2, place
            counts[place], count = 1, count + 1
    return count


@kernel
def into_rows(table: Rays, beams: int, found: RayRefs, count: int, window: Window) -> Rows:
    """Sort the first `count` of `found` into rows. `found` needs room for `beams` more rays."""
    counts = np.zeros(int((window.high - window.low) / BIN) + 2, np.int64)
    for index in range(count):
        counts[found[index].bin] += 1
    found = found[: _add_empty_lasers(found, count, table[:beams], window, counts)]
    row_at, ordered = np.zeros(len(counts), np.int64), np.empty(len(found), RAY_REF)
    for row_gap in (_ROW_GAP, len(counts)):
        starts = np.zeros(_find_rows(counts, window.right - window.left, row_gap, row_at) + 2, np.int64)
        for index in range(len(ordered)):
            ordered[index].azimuth = -math.inf
        _sort_into_rows(found, row_at, starts, ordered)
        step, regular = _azimuth_step(ordered)
        if regular:
            break
    step = max(step, len(starts) * (window.right - window.left) / _MAX_RESTORED)
    rays = _with_gaps_filled(table, ordered, starts[:-1], window, step, 1.6 if regular else 5.0)
    return Rows(rays, starts[:-1], row_at, window.low)


@kernel
def nearest_in_row(rays: Rays, first: int, stop: int, azimuth: float) -> int:
    # Unsigned indices spare Numba's handling of negative ones, here where it is most of the work.
    low, high, one = np.uint64(first), np.uint64(stop - 1), np.uint64(1)
    share = (azimuth - rays[low].azimuth) / (rays[high].azimuth - rays[low].azimuth + 1e-9)
    index = np.uint64(first + int(min(max(share, 0.0), 1.0) * (stop - 1 - first) + 0.5))
    while index > low and rays[index - one].azimuth + rays[index].azimuth > 2 * azimuth:
        index -= one
    while index < high and rays[index].azimuth + rays[index + one].azimuth < 2 * azimuth:
        index += one
    return as_int(index)


@kernel
def list_beams(points: Floats, sampled: Ints, origin: Floats, lasers: Lasers, table: Rays) -> int:
    """Start `table` with one ray for each laser among the `sampled` points. Returns the number of lasers."""
    counts, examples = np.zeros(_BEAM_BINS, np.int64), np.zeros(_BEAM_BINS, np.int64)
    for row in sampled:
        ray_from_point(table[0], points, row, origin, lasers)
        place = table[0].elevation / BIN + _BEAM_BINS / 2
        if 0 <= place < _BEAM_BINS:
            counts[int(place)] += 1
            examples[int(place)] = row
    beams = sharp = first = 0
    while first < _BEAM_BINS:
        last = first
        if counts[first]:
            last, total = _run_from(counts, first, as_int(_ROW_GAP))
            if last - first < _SHARP_BINS:
                fullest = first
                for place in range(first, last + 1):
                    fullest = place if counts[place] > counts[fullest] else fullest
                ray_from_point(table[beams], points, examples[fullest], origin, lasers)
                beams, sharp = beams + 1, sharp + total - 1
        first = last + 1
    # If most rays lie on no distinct beam, the sensor has none, and those found are coincidences.
    return beams if sharp > max(len(sampled) / 2, 4 * beams) else 0
