"""Kernel-smoothed densities of size, and the Jensen-Shannon distance φ between them."""

from dataclasses import dataclass

import numpy as np
import scipy

from askance.arrays import Array, Floats
from askance.lidar.size_analysis import js_distance

# The kernel's width, as a share of the spread of log sizes. It does not narrow as objects are added, or a
# large dataset would let small nudges meet φ again. Sizes that hardly vary get the least width.
_BANDWIDTH, _LEAST_BANDWIDTH = 0.3, 0.01
CELLS_PER_BANDWIDTH = 4


@dataclass(frozen=True)
class Grid:
    """Even steps of log size, on which densities are measured."""

    first: float
    step: float
    cells: int

    @classmethod
    def around(cls, sizes_m: Floats, least_m: float, most_m: float) -> "Grid":
        bandwidth = max(_BANDWIDTH * float(np.log(sizes_m).std()), _LEAST_BANDWIDTH)
        first, step = np.log(least_m) - 5 * bandwidth, bandwidth / CELLS_PER_BANDWIDTH
        return cls(first, step, int((np.log(most_m) + 5 * bandwidth - first) / step))

    def places(self, sizes_m: Floats) -> Floats:
        return np.asarray((np.log(sizes_m) - self.first) / self.step)

    def density(self, places: Floats, weights: Floats | float = 1.0) -> Floats:
        """Each object is shared between the two cells beside it, and then smoothed."""
        cells, beyond = places.astype(int), places % 1
        below = np.bincount(cells, (1 - beyond) * weights, self.cells)
        return smoothed(below + np.bincount(cells + 1, beyond * weights, self.cells))


def smoothed(values: Array) -> Floats:
    return np.asarray(scipy.ndimage.gaussian_filter1d(values, CELLS_PER_BANDWIDTH))


def smoothed_phi(sizes_m: Floats, new_sizes_m: Floats) -> float:
    """The Jensen-Shannon distance between two densities of log size, both smoothed to suit the first."""
    both = np.concatenate([sizes_m, new_sizes_m])
    grid = Grid.around(sizes_m, both.min(), both.max())
    return js_distance(grid.density(grid.places(sizes_m)), grid.density(grid.places(new_sizes_m)))
