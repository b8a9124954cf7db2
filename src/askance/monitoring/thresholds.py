"""Conformal thresholds, which meet a false-alarm budget and need only the scores of clean frames.

`units` numbers the independent observation that each frame belongs to, and `runs` its stretch of video.
"""

import math

import numpy as np
import scipy

from askance.arrays import Floats, Ints
from askance.monitoring.temporal import Rule

_ROUNDING = 1e-9


def units_needed(percent: float) -> int:
    """The fewest independent observations that can support a false-positive rate."""
    return math.ceil(100 / percent - 1 - _ROUNDING)


def _weights(units: Ints) -> Floats:
    """Each observation weighs 1, shared among its frames."""
    _, own, counts = np.unique(units, return_inverse=True, return_counts=True)
    weights: Floats = 1 / counts[own]
    return weights


def per_frame_threshold(scores: Floats, units: Ints, percent: float) -> float:
    """The least threshold that a new clean frame exceeds with probability at most `percent`.

    That holds when the weight above it, plus one observation for safety, is within the budget
    (conformal risk control). With too few observations for the budget, this is the greatest score.
    """
    order, weights = np.argsort(-scores), _weights(units)
    allowed = percent / 100 * (weights.sum() + 1) - 1
    passed = np.searchsorted(weights[order].cumsum(), allowed + _ROUNDING, side="right")
    return float(scores[order[min(int(passed), len(order) - 1)]])


def per_frame_bound(scores: Floats, units: Ints, thresholds: Floats | float) -> float:
    """The false-positive rate, in percent, that these thresholds together stay under with 95% confidence.

    `scores` has a column for each threshold. Each threshold was fitted to the data, and counts as one more
    observation above it (Tukey's tolerance regions).
    """
    weights, exceeded = _weights(units), (scores > thresholds).reshape(len(units), -1)
    above = (weights @ exceeded).sum() + exceeded.shape[1]
    return 100 * float(scipy.special.betaincinv(above, weights.sum() + 1 - above, 0.95))


def alarm_levels(scores: Floats, runs: Ints, rule: Rule) -> Floats:
    """`Rule.levels`, started afresh for each run."""
    return np.concatenate([rule.levels(own) for own in np.split(scores, np.flatnonzero(np.diff(runs)) + 1)])


def alarms_bound(count: int) -> float:
    """The expected number of alarms that is not exceeded, with 95% confidence, once `count` were seen."""
    return float(scipy.special.gammaincinv(count + 1, 0.95))


def count_alarms(levels: Floats, units: Ints, threshold: float) -> int:
    """How often the alarm comes on. One that stays on counts again for each observation that it enters."""
    on = levels > threshold
    stays = np.concatenate([[False], on[:-1] & (np.diff(units) == 0)])
    return int((on & ~stays).sum())


def hourly_threshold(levels: Floats, units: Ints, allowed_alarms: float) -> float:
    """The least threshold from which on the alarms, plus one for safety, stay within `allowed_alarms`."""
    before = np.where(np.diff(units, prepend=-1) == 0, np.roll(levels, 1), -np.inf)
    # A frame starts an alarm under every threshold from the level before it up to its own.
    starts, ends = np.sort(before[before < levels]), np.sort(levels[before < levels])
    candidates = np.unique(levels[np.isfinite(levels)])
    counts = np.searchsorted(starts, candidates, side="right") - np.searchsorted(
        ends, candidates, side="right"
    )
    too_many = np.flatnonzero(counts + 1 > allowed_alarms + _ROUNDING)
    return float(candidates[min(too_many.max(initial=-1) + 1, len(candidates) - 1)])
