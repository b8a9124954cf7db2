"""Scans stored as bare float32 values, which do not say how many make a point."""

from pathlib import Path

import numpy as np

from askance.arrays import Floats
from askance.errors import InputError
from askance.limits import MAX_POINTS_PER_SCAN, MAX_SCAN_BYTES, check_limit


def read_raw_scan(path: Path, width: int, intensity_column: int | None = 3) -> Floats:
    """(P, width) points."""
    size = path.stat().st_size
    check_limit(size // (4 * width), MAX_POINTS_PER_SCAN, "points", path)
    check_limit(size, MAX_SCAN_BYTES, "bytes", path)
    fitting = [str(other) for other in range(3, 7) if other != width and size % (4 * other) == 0]
    hint = f"; its size fits {' or '.join(fitting)} values a point" if fitting else ""
    if size % (4 * width):
        raise InputError(
            f"{path} is truncated, or does not hold {width} float32 values a point: "
            f"{size:,} bytes is no whole number of points{hint}"
        )
    points = np.fromfile(path, "<f4").reshape(-1, width)
    if intensity_column is None:
        return points
    # At the wrong width the intensity column runs through the coordinates, many of which are negative.
    intensity = points[:, intensity_column]
    if np.count_nonzero(intensity < 0) > 0.02 * len(points) and intensity.min() != intensity.max():
        raise InputError(f"{path} does not hold {width} values a point: intensities come out negative{hint}")
    return points


def write_raw_scan(path: Path, points: Floats) -> None:
    path.write_bytes(np.ascontiguousarray(points, "<f4").data)
