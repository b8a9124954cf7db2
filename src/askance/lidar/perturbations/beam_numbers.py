"""Which of the sensor's beams measured each point: from the ring field, or recovered from the points."""

import math

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from askance.arrays import Floats, Ints
from askance.errors import InputError
from askance.geometry.containment import owned_points
from askance.kernels.jit import kernel
from askance.lidar.perturbations.scaling.rescan.laser_rows import BIN
from askance.lidar.perturbations.scaling.rescan.rays import Lasers, find_lasers
from askance.lidar.perturbations.scaling.rescan.scan_order import with_margins
from askance.lidar.scene import Scene

# ROS drivers, Autoware and Argoverse each have their own name for it.
_RING_FIELDS = ("ring", "channel", "laser_number")
_MAX_RING = 1023
_USUAL_COUNTS = (16, 32, 40, 64, 80, 128)
_HISTOGRAM_POINTS, _LASER_POINTS = 20_000, 2000
# Slopes beyond this, 63°, fall into the outermost bins.
_MAX_SLOPE = 2.0
_MIN_POINTS = 8
# A beam is so many bins wide: the first for exact angles, and the others for noisy or rounded positions.
_WIDTHS = (3, 7, 15)
# KITTI's scans have over 95% of their points on cones. Motion compensation takes them off.
_MIN_SHARE_ON_BEAMS = 0.87


def beam_numbers(scene: Scene) -> tuple[Ints, int]:
    """Each point's beam, counted from the top, and how many beams the sensor has.

    Beams that point at the sky or out of a cropped scan leave no trace, so that count is rounded up.
    """
    if len(scene.points) == 0:
        raise InputError("an empty scan shows no beams")
    for name in set(_RING_FIELDS).intersection(scene.fields):
        values = scene.points[:, scene.fields.index(name)]
        if 0 <= values.min() < values.max() <= _MAX_RING and (values == np.rint(values)).all():
            return _from_rings(scene, values.astype(np.intp))
    return _recovered(scene)


def _from_rings(scene: Scene, rings: Ints) -> tuple[Ints, int]:
    """Drivers number rings from the bottom, from the top, or in the order in which they fire."""
    rows = next(rows for rows, _, _ in scene.each_sweep() if rows.stop > rows.start)
    x, y, z = scene.sensor_coordinates(scene.points[rows]).T
    counts = np.bincount(rings[rows])
    present = np.flatnonzero(counts)
    elevations = np.bincount(rings[rows], np.arctan2(z, np.hypot(x, y)))[present] / counts[present]
    count = (int(rings.max()) // 8 + 1) * 8
    from_bottom = np.arange(count)
    from_bottom[present[np.argsort(elevations)]] = present
    return (count - 1 - from_bottom).take(rings), count


def _peaks(counts: Ints, reach: int) -> Ints:
    """The well-filled bins that are the fullest within `reach` either way."""
    fullest = sliding_window_view(np.pad(counts, reach), 2 * reach + 1).argmax(axis=1) == reach
    return np.flatnonzero(fullest & (counts >= max(_MIN_POINTS, counts.max() / 50)))


@kernel
def _elevation_bins(points: Floats, lasers: Lasers) -> Ints:
    """For (P, 3) points, each one's bin of slope as seen from its own laser, from the top down."""
    (upper, lower, divide), bins = lasers, np.empty(len(points), np.int32)
    # Numba uses SIMD only where it can see the stride.
    values = points.ravel()
    for row in range(len(points)):
        x, y, z = values[3 * row], values[3 * row + 1], values[3 * row + 2]
        range_m = math.sqrt(x * x + y * y + 1e-6)
        in_lower = z - upper <= divide * range_m
        slope = min(max((z - (lower if in_lower else upper)) / range_m, -_MAX_SLOPE), _MAX_SLOPE)
        # Near the sensor the slopes of two blocks of lasers overlap, so each has its own range of bins.
        bins[row] = int((_MAX_SLOPE - slope + 2 * _MAX_SLOPE * in_lower) / BIN)
    return bins


def _sample(count: int, size: int) -> Ints:
    """Golden-ratio steps avoid aliasing with the order of the lasers."""
    return np.arange(count) if count <= size else (np.arange(size) * 0.6180339887 % 1 * count).astype(int)


def _histogram(points: Floats, lasers: Lasers, width: int = _WIDTHS[0]) -> Ints:
    """For each bin, the points in the `width` bins around it."""
    counts = np.bincount(_elevation_bins(points, lasers), minlength=width)
    return np.convolve(counts, np.ones(width, int), "same")


def _recovered(scene: Scene) -> tuple[Ints, int]:
    """Each beam of a spinning sensor sweeps a cone, so it is a sharp peak among the points' elevations."""
    sampled = scene.points.take(_sample(len(scene.points), _HISTOGRAM_POINTS), axis=0)
    # An earlier link of a chain may have scaled the objects, and so taken their points off the cones.
    # But the ground alone says little about the lasers' heights, so both are tried.
    on_objects = owned_points(sampled, with_margins(scene.objects.boxes))[0]
    sampled = scene.sensor_coordinates(sampled)
    trusted = np.delete(sampled, on_objects, axis=0) if len(on_objects) < len(sampled) else sampled
    lasers = max(
        (find_lasers(each[_sample(len(each), _LASER_POINTS)], np.zeros(3)) for each in (sampled, trusted)),
        key=lambda lasers: int(np.square(_histogram(sampled, lasers)).sum()),
    )
    for width in _WIDTHS:
        counts = _histogram(trusted, lasers, width)
        peaks = _peaks(counts, width)
        if len(peaks) > 1 and counts[peaks].sum() >= _MIN_SHARE_ON_BEAMS * len(trusted):
            break
    else:
        raise InputError(
            "the scan has no ring field, and its points do not lie on the cones of one spinning sensor, as "
            "after motion compensation, or if the sensor is not at the origin (see --origin)"
        )
    # A beam whose height is a little off falls into several peaks, much closer than the beams are.
    peaks = _peaks(counts, max(int(0.45 * np.median(np.diff(peaks))), width))
    count = min((each for each in _USUAL_COUNTS if each >= 0.95 * len(peaks)), default=len(peaks))
    peaks = np.sort(peaks[np.argsort(-counts[peaks])[:count]])
    bins = _elevation_bins(scene.sensor_coordinates(scene.points), lasers)
    return np.searchsorted((peaks[1:] + peaks[:-1]) / 2, np.arange(bins.max() + 1)).take(bins), count
