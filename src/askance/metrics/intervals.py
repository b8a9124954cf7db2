"""95% intervals for figures measured on observations that come in correlated groups."""

from typing import NamedTuple

import numpy as np
import scipy
from numpy.typing import ArrayLike

from askance.arrays import Floats, Ints

Interval = tuple[float, float]
_TAIL = 0.025
# More units than this are merged, to bound the work. Merged units are still independent.
_MAX_UNITS = 1000


class Estimate(NamedTuple):
    value: float
    interval: Interval


def binomial_interval(successes: float, trials: float) -> Interval:
    """Clopper and Pearson's exact interval for a share of independent trials, in percent."""
    quantile, failures = scipy.special.betaincinv, trials - successes
    low = quantile(successes, failures + 1, _TAIL) if successes > 0 else 0.0
    high = quantile(successes + 1, failures, 1 - _TAIL) if failures > 0 else 1.0
    return 100 * float(low), 100 * float(high)


class Resampling:
    """A cluster bootstrap: draws of whole clusters, or sampling units (drives, tracks or frames).

    Figures that share one Resampling are paired: each replicate draws the same units for all of them.
    Methods take `units`, each observation's unit as an index below `unit_count`.
    """

    def __init__(self, unit_count: int, seed: int = 0, replicates: int = 1000) -> None:
        self.unit_count = unit_count
        rng = np.random.default_rng(seed)
        #: (replicates, units): how often each replicate drew each unit.
        self.draws = np.empty((replicates, unit_count), np.uint8)
        for row in self.draws:
            row[:] = np.bincount(rng.integers(max(unit_count, 1), size=unit_count), minlength=unit_count)

    def totals(self, units: ArrayLike, values: ArrayLike) -> Floats:
        """Each replicate's sum of `values`."""
        per_unit = np.bincount(np.asarray(units, int), np.asarray(values, float), self.unit_count)
        replicated: Floats = np.einsum("ru,u->r", self.draws, per_unit)
        return replicated

    def interval(self, replicated: Floats, value: float, unit_count: int | None = None) -> Interval:
        """Percentiles of a figure's replicates, widened by Student's t when units are few."""
        count = self.unit_count if unit_count is None else unit_count
        finite = replicated[np.isfinite(replicated)]
        if count < 2 or len(finite) == 0:
            return -np.inf, np.inf
        tail = scipy.special.ndtr(scipy.special.stdtrit(count - 1, _TAIL) * np.sqrt(count / (count - 1)))
        low, high = np.interp([tail, 1 - tail], np.linspace(0, 1, len(finite)), np.sort(finite))
        return min(float(low), value), max(float(high), value)

    def mean(self, units: ArrayLike, values: ArrayLike) -> Estimate:
        """The mean of at least one value. With a single unit the interval is unbounded."""
        numbers = np.asarray(values, float)
        with np.errstate(invalid="ignore"):
            replicated = self.totals(units, numbers) / self.totals(units, np.ones(len(numbers)))
        value = float(numbers.mean())
        return Estimate(value, self.interval(replicated, value, len(np.unique(units))))

    def rate(self, units: ArrayLike, hits: ArrayLike) -> Estimate:
        """The percentage of at least one observation that are `hits`.

        Near 0 and 100 a bootstrap interval is too narrow, since it never draws an outcome that did not
        occur. It is therefore widened to cover the exact binomial interval, taking as the number of trials
        the geometric mean of the number of observations and the number of units.
        """
        outcomes = np.asarray(hits, bool)
        share, (low, high) = self.mean(units, outcomes)
        trials = float(np.sqrt(len(outcomes) * len(np.unique(units))))
        exact_low, exact_high = binomial_interval(share * trials, trials)
        return Estimate(
            100 * share, (max(min(100 * low, exact_low), 0.0), min(max(100 * high, exact_high), 100.0))
        )


def resample_units(names: ArrayLike, seed: int) -> tuple[Resampling, Ints, int]:
    """Takes the name of each observation's drive, track or frame.

    Returns the Resampling, each observation's unit in it, and the number of distinct names.
    """
    distinct, numbers = np.unique(names, return_inverse=True)
    unit_count = min(len(distinct), _MAX_UNITS)
    return Resampling(unit_count, seed), numbers * unit_count // len(distinct), len(distinct)
