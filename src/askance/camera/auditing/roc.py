"""How well a check's scores separate attacked frames from others: ROC curve, AUC and accuracy."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from askance.arrays import Floats, Ints, Mask
from askance.metrics.intervals import Estimate, Resampling, binomial_interval

FOLDS = 10
_CURVE_POINTS = 120


@dataclass(frozen=True)
class LabelledScores:
    """Scores, each with its label (positive for a successful attack) and its unit of resampling."""

    scores: Floats
    positive: Mask
    units: Ints

    @classmethod
    def of(
        cls, negatives: Floats, negative_units: Ints, positives: Floats, positive_units: Ints
    ) -> "LabelledScores":
        positive = np.arange(len(negatives) + len(positives)) >= len(negatives)
        return cls(
            np.append(negatives, positives), positive, np.append(negative_units, positive_units).astype(int)
        )

    def __getitem__(self, which: Mask) -> "LabelledScores":
        return LabelledScores(self.scores[which], self.positive[which], self.units[which])

    @property
    def has_both(self) -> bool:
        return bool(self.positive.any() and not self.positive.all())

    def curve(self) -> tuple[Floats, Floats, Floats]:
        """Rising thresholds, halfway between scores, and the false and true positive rate at each."""
        values = np.unique(self.scores)
        thresholds = np.concatenate([[-np.inf], (values[:-1] + values[1:]) / 2, values[-1:]])
        fpr, tpr = (
            1 - np.searchsorted(np.sort(self.scores[side]), thresholds, side="right") / side.sum()
            for side in (~self.positive, self.positive)
        )
        return thresholds, fpr, tpr

    def plotted_curve(self) -> tuple[list[float], list[float]]:
        """False and true positive rates in percent, at points evenly spread along the curve."""
        _, fpr, tpr = self.curve()
        along = np.linspace(0, 2, _CURVE_POINTS)
        kept = np.unique(np.searchsorted(2 - fpr - tpr, along).clip(max=len(fpr) - 1))
        return (100 * fpr[kept]).round(2).tolist(), (100 * tpr[kept]).round(2).tolist()

    def best(self) -> tuple[float, float]:
        """The threshold that suits these scores best, and its balanced accuracy (the paper's measure)."""
        thresholds, fpr, tpr = self.curve()
        accuracy = 50 * (tpr + 1 - fpr)
        tied = np.flatnonzero(accuracy >= accuracy.max() - 1e-9)
        return float(thresholds[tied[len(tied) // 2]]), float(accuracy.max())

    def auc(self, resampling: Resampling) -> Estimate:
        """In percent, with ties counting half."""
        values, rank = np.unique(self.scores, return_inverse=True)

        def area(weights: Floats) -> float:
            low, high = (
                np.bincount(rank, weights * side, len(values)) for side in (~self.positive, self.positive)
            )
            pairs = low.sum() * high.sum()
            return float(100 * high @ (low.cumsum() - low / 2) / pairs) if pairs else np.nan

        replicated = np.array([area(draws[self.units]) for draws in resampling.draws[:300]])
        value = area(np.ones(len(rank)))
        low, high = resampling.interval(replicated, value)
        # If the classes do not overlap, every resample gives 100. An AUC varies no more than a binomial
        # share with as many trials as the smaller class, so the interval also covers that share's.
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
                judged[own], right[own] = True, (self.scores[own] > rest.best()[0]) == self.positive[own]
        if not self[judged].has_both:
            return None
        # The two rates' intervals, which keep some width at 100, are combined as independent errors.
        rates = [
            resampling.rate(self.units[side], right[side])
            for side in (judged & self.positive, judged & ~self.positive)
        ]
        value = (rates[0].value + rates[1].value) / 2
        below, above = (
            math.hypot(*(rate.value - rate.interval[end] for rate in rates)) / 2 for end in (0, 1)
        )
        return Estimate(value, (value - below, value + above))

    def accuracy_fields(self, resampling: Resampling) -> dict[str, Any]:
        """A row's `accuracy`, `accuracy_ci` and `best_threshold_accuracy`, where the data can give them."""
        if not self.has_both:
            return {}
        accuracy, interval = self.cross_validated(resampling) or (None, None)
        return {"accuracy": accuracy, "accuracy_ci": interval, "best_threshold_accuracy": self.best()[1]}
