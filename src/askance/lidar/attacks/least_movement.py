"""Finds the least change of sizes that moves their smoothed density by a Jensen-Shannon distance φ."""

import numpy as np
import scipy

from askance.arrays import Array, Floats
from askance.errors import InputError
from askance.lidar.size_analysis import js_distance
from askance.lidar.size_density import CELLS_PER_BANDWIDTH, Grid, smoothed

#: No object is scaled by more than the paper's largest σ.
MAX_SIGMA = 0.4
# The search is local, so it also starts from sizes gathered into clumps this many bandwidths apart.
_CLUMP_SPACINGS, _ROUNDS = (4, 9, 14), 12


class _Search:
    """Moves the objects of each cell together, so its time does not depend on their number.

    The divergence is convex in the new density. Moves that reach φ on its tangent therefore reach it in
    truth, and each round finds the cheapest such moves.
    """

    def __init__(self, sizes_m: Floats, phi: float) -> None:
        self._phi = phi
        self._grid = Grid.around(sizes_m, sizes_m.min() * (1 - MAX_SIGMA), sizes_m.max() * (1 + MAX_SIGMA))
        places = self._grid.places(sizes_m)
        self._cells, self._members, counts = np.unique(
            places.round().astype(int), return_inverse=True, return_counts=True
        )
        self._shares = counts / len(places)
        self._places = np.bincount(self._members, places) / counts
        self._own = self._grid.density(self._places, self._shares)
        down, up = (int(np.log1p(sigma) / self._grid.step) for sigma in (-MAX_SIGMA, MAX_SIGMA))
        self._options = np.arange(down, up + 1)

    def _abs_sigmas(self, moves: Array) -> Floats:
        return np.asarray(np.abs(np.expm1(moves * self._grid.step)))

    def _distance(self, moves: Floats) -> float:
        return js_distance(self._own, self._grid.density(self._places + moves, self._shares))

    def _shortened(self, moves: Floats) -> Floats:
        """The part of `moves` that just reaches φ, or all of them if they fall short."""
        if self._distance(moves) <= self._phi:
            return moves
        return np.asarray(
            moves * scipy.optimize.brentq(lambda t: self._distance(t * moves) - self._phi, 0, 1)
        )

    def _improved(self, moves: Floats) -> Floats:
        new = self._grid.density(self._places + moves, self._shares) + 1e-12
        slopes = smoothed(np.log(2 * new / (self._own + new)) / 2)
        reached = self._shares @ np.interp(self._places + moves, np.arange(len(slopes)), slopes)
        needed = reached + self._phi**2 - self._distance(moves) ** 2
        gains, costs = slopes[self._cells[:, None] + self._options], self._abs_sigmas(self._options)
        # Bisect the logarithm of the Lagrange multiplier.
        low, high = -6.0, 6.0
        for _ in range(12):
            middle = (low + high) / 2
            best = (np.exp(middle) * gains - costs).argmax(axis=1)
            enough = self._shares @ gains[np.arange(len(best)), best] >= needed
            low, high = (low, middle) if enough else (middle, high)
        return self._shortened(self._options[(np.exp(high) * gains - costs).argmax(axis=1)])

    def _starts(self) -> list[Floats]:
        starts = [np.full(len(self._places), float(move)) for move in self._options[[0, -1]]]
        offsets = self._places - self._shares @ self._places
        for spacing in np.multiply(_CLUMP_SPACINGS, CELLS_PER_BANDWIDTH):
            starts += [spacing / 2 - (offsets + phase) % spacing for phase in (0, spacing / 2)]
        return [start.clip(*self._options[[0, -1]]) for start in starts]

    def scales(self, class_name: str) -> Floats:
        tried = []
        for start in self._starts():
            tried.append(self._shortened(start))
            for _ in range(_ROUNDS):
                tried.append(self._improved(tried[-1]))
        distances = [self._distance(moves) for moves in tried]
        reaching = [moves for moves, phi in zip(tried, distances, strict=True) if phi > self._phi - 1e-6]
        if not reaching:
            raise InputError(
                f"φ = {self._phi:g} is out of reach for {class_name}: with |σ| up to {MAX_SIGMA}, "
                f"its sizes allow at most {np.floor(max(distances) * 1000) / 1000}"
            )
        least = min(reaching, key=lambda moves: float(self._shares @ self._abs_sigmas(moves)))
        return np.asarray(np.exp(least * self._grid.step)[self._members])


def least_scales(sizes_m: Floats, phi: float, class_name: str) -> Floats:
    """Each object's scale, for a `smoothed_phi` of `phi` at the least mean |σ| that the search finds."""
    return _Search(sizes_m, phi).scales(class_name)
