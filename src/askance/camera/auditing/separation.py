"""How well a distance tells attacked frames from others."""

import math
from dataclasses import dataclass

import numpy as np

from askance.arrays import Floats, Ints, Mask
from askance.metrics.intervals import Estimate, Resampling, binomial_interval
from askance.monitoring.thresholds import per_frame_threshold

FOLDS = 10
_MOST_CALIBRATION_FOLDS = 250
_CURVE_POINTS = 120


@dataclass(frozen=True)
class Scored:
    """Distances, each with whether it is an attack's and with the unit that it is resampled in."""

    distances: Floats
    positive: Mask
    units: Ints

    @classmethod
    def of(cls, negatives: Floats, negative_units: Ints, positives: Floats, positive_units: Ints) -> "Scored":
        positive = np.arange(len(negatives) + len(positives)) >= len(negatives)
        return cls(
            np.append(negatives, positives), positive, np.append(negative_units, positive_units).astype(int)
        )

    def __getitem__(self, which: Mask) -> "Scored":
        return Scored(self.distances[which], self.positive[which], self.units[which])

    @property
    def has_both(self) -> bool:
        return bool(self.positive.any() and not self.positive.all())

    def curve(self) -> tuple[Floats, Floats, Floats]:
        """Rising thresholds, halfway between distances, and the shares of each side above them."""
        values = np.unique(self.distances)
        thresholds = np.concatenate([[-np.inf], (values[:-1] + values[1:]) / 2, values[-1:]])
        false, true = (
            1 - np.searchsorted(np.sort(self.distances[side]), thresholds, side="right") / side.sum()
            for side in (~self.positive, self.positive)
        )
        return thresholds, false, true

    def thin_curve(self) -> tuple[list[float], list[float]]:
        """False and true positive rates in percent, at points evenly spread along the curve."""
        _, false, true = self.curve()
        along = np.linspace(0, 2, _CURVE_POINTS)
        kept = np.unique(np.searchsorted(2 - false - true, along).clip(max=len(false) - 1))
        return (100 * false[kept]).round(2).tolist(), (100 * true[kept]).round(2).tolist()

    def best(self) -> tuple[float, float]:
        """The best threshold for these very data, and its balanced accuracy: the paper's measure."""
        thresholds, false, true = self.curve()
        accuracy = 50 * (true + 1 - false)
        tied = np.flatnonzero(accuracy >= accuracy.max() - 1e-9)
        return float(thresholds[tied[len(tied) // 2]]), float(accuracy.max())

    def auc(self, resampling: Resampling) -> Estimate:
        """In percent, with ties counting half."""
        values, rank = np.unique(self.distances, return_inverse=True)

        def area(weights: Floats) -> float:
            low, high = (
                np.bincount(rank, weights * side, len(values)) for side in (~self.positive, self.positive)
            )
            pairs = low.sum() * high.sum()
            return float(100 * high @ (low.cumsum() - low / 2) / pairs) if pairs else np.nan

        replicated = np.array([area(draws[self.units]) for draws in resampling.draws[:300]])
        value = area(np.ones(len(rank)))
        low, high = resampling.interval(replicated, value)
        # Resampling cannot see an overlap that never occurred. An area varies no more than the share of
        # as many independent trials as the smaller side has, so the interval covers that one too.
        sides = self.units[self.positive], self.units[~self.positive]
        trials = min(math.sqrt(len(side) * len(np.unique(side))) for side in sides)
        least, most = binomial_interval(min(value / 100, 1) * trials, trials)
        return Estimate(value, (max(min(low, least), 0.0), min(max(high, most), 100.0)))

    def cross_validated(self, resampling: Resampling) -> Estimate | None:
        """Balanced accuracy in percent. Each tenth is judged by a threshold chosen on the rest."""
        folds, judged = self.units * FOLDS // resampling.unit_count, np.zeros(len(self.units), bool)
        right = np.zeros_like(judged)
        for fold in np.unique(folds):
            if (rest := self[folds != fold]).has_both:
                own = folds == fold
                judged[own], right[own] = True, (self.distances[own] > rest.best()[0]) == self.positive[own]
        if not self[judged].has_both:
            return None
        # The two rates' own intervals, which stay honest near 100, are joined as for independent errors.
        rates = [
            resampling.rate(self.units[side], right[side])
            for side in (judged & self.positive, judged & ~self.positive)
        ]
        value = (rates[0].value + rates[1].value) / 2
        below, above = (
            math.hypot(*(rate.value - rate.interval[end] for rate in rates)) / 2 for end in (0, 1)
        )
        return Estimate(value, (value - below, value + above))


def held_out_thresholds(clean: Floats, units: Ints, percent: float) -> Floats | None:
    """For each frame, the threshold calibrated on the other units' clean frames, if there are any."""
    count = units.max() + 1
    if count < 2:
        return None
    folds, thresholds = units * min(count, _MOST_CALIBRATION_FOLDS) // count, np.empty(len(clean))
    for fold in np.unique(folds):
        thresholds[folds == fold] = per_frame_threshold(clean[folds != fold], units[folds != fold], percent)
    return thresholds
