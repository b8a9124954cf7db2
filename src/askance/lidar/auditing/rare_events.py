"""Intervals for counts and paired changes that stay honest when nothing happened.

A bootstrap never draws an event that did not occur, so it gives a count of 0 the interval (0, 0).
"""

import math
from collections.abc import Callable

import numpy as np
import scipy

from askance.arrays import Array, Ints
from askance.metrics.intervals import Estimate, Resampling


def count_mean(resampling: Resampling, units: Ints, counts: Array) -> Estimate:
    """The mean count. As in `Resampling.rate`, its interval also covers an exact one: here Poisson's."""
    mean, (low, high) = resampling.mean(units, counts)
    trials = math.sqrt(len(counts) * len(np.unique(units)))
    exact_low = scipy.special.gammaincinv(mean * trials, 0.025) / trials if mean else 0.0
    exact_high = scipy.special.gammaincinv(mean * trials + 1, 0.975) / trials
    return Estimate(mean, (max(min(low, float(exact_low)), 0.0), max(high, float(exact_high))))


def paired_change(estimate: Callable[[Array], Estimate], before: Array, after: Array) -> Estimate:
    """The change in what `estimate` measures. Its interval joins those of the rises and of the falls.

    They are joined as Zou and Donner join any two intervals of a difference, by their distances to each end.
    """
    change = after.astype(int) - before
    rise, (rise_low, rise_high) = estimate(change.clip(min=0))
    fall, (fall_low, fall_high) = estimate((-change).clip(min=0))
    below, above = (
        math.hypot(rise - rise_low, fall_high - fall),
        math.hypot(rise_high - rise, fall - fall_low),
    )
    return Estimate(rise - fall, (rise - fall - below, rise - fall + above))
