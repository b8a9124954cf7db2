"""Which of the sensor's beams measured each point: from the ring field, or recovered from the points."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from askance.arrays import Floats, Ints
from askance.errors import InputError
from askance.lidar.perturbations.scaling.rescan.laser_rows import BIN
from askance.lidar.perturbations.scaling.rescan.rays import find_lasers
from askance.lidar.scene import Scene

# ROS drivers, Autoware and Argoverse each have their own name for it.
_RING_FIELDS = ("ring", "channel", "laser_number")
_MAX_RING = 1023
_USUAL_COUNTS = (16, 32, 40, 64, 80, 128)
# Golden-ratio steps avoid aliasing with the order of the lasers.
_SAMPLE = np.arange(2000) * 0.6180339887 % 1
# Slopes beyond this, 63°, fall into the outermost bins.
_MAX_SLOPE = 2.0
# A beam is the fullest bin within this many either way, with at least so many points.
_REACH, _MIN_POINTS = 3, 8
_MIN_SHARE_ON_BEAMS = 0.75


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


def _recovered(scene: Scene) -> tuple[Ints, int]:
    """Each beam of a spinning sensor sweeps a cone, so it is a sharp peak among the points' elevations."""
    points = scene.sensor_coordinates(scene.points)
    upper, lower, divide = find_lasers(points[np.unique((_SAMPLE * len(points)).astype(int))], np.zeros(3))
    x, y, z = points.T
    ranges_m = np.sqrt(x * x + y * y + np.float32(1e-6))
    slopes = np.where(z - upper > divide * ranges_m, z - upper, z - lower) / ranges_m
    # Near the sensor the two blocks' slopes overlap, so each has its own half of the histogram.
    bins = _bins(slopes) + (z - upper <= divide * ranges_m) * (_bins(np.array(-_MAX_SLOPE)) + 1)
    counts = np.convolve(np.bincount(bins), np.ones(3), "same")
    fullest = sliding_window_view(np.pad(counts, _REACH), 2 * _REACH + 1).argmax(axis=1) == _REACH
    peaks = np.flatnonzero(fullest & (counts >= max(_MIN_POINTS, counts.max() / 50)))
    if not 2 <= len(peaks) <= _USUAL_COUNTS[-1] or counts[peaks].sum() < _MIN_SHARE_ON_BEAMS * len(points):
        raise InputError(
            "the scan has no ring field, and its points do not lie on the cones of one spinning sensor, as "
            "after motion compensation, or if the sensor is not at the origin (see --origin)"
        )
    nearest = np.searchsorted((peaks[1:] + peaks[:-1]) / 2, np.arange(bins.max() + 1))
    return nearest.take(bins), min(count for count in _USUAL_COUNTS if count >= len(peaks))


def _bins(slopes: Floats) -> Ints:
    """From the top down."""
    return ((_MAX_SLOPE - np.clip(slopes, -_MAX_SLOPE, _MAX_SLOPE)) * (1 / BIN)).astype(np.intp)
