"""Estimates the zoom that brings each object to the detector's usual size, and averages boxes near it.

A detector draws nearly the same box whatever an object's size, so its box is right only at that zoom.
There its score tends to peak, and its box fits the points.
"""

from typing import NamedTuple

import numpy as np

from askance.arrays import Floats, Ints
from askance.lidar.repair.zooms import LOG_ZOOMS, UNZOOMED, ZoomResults

#: After the unzoomed scan, the detector runs at these two steps for every object, and then at two more
#: that are chosen for each object.
FIRST_STEPS = (1, 5)
# The outermost step is queried only if the estimated log zoom is further than this from 0.
_CLEARLY_OFF = 0.035
# Zooms within about this much log zoom of the estimate are averaged.
_BLEND = 0.07
# The score used for a zoom at which the object was not detected.
_LOST_SCORE = 0.05

_SHARED_STEPS = [FIRST_STEPS[0], UNZOOMED, FIRST_STEPS[1]]
# (3, steps): takes values at the shared steps to the parabola through them.
_PARABOLA = np.linalg.solve(np.vander(LOG_ZOOMS[_SHARED_STEPS], 3).T, np.vander(LOG_ZOOMS, 3).T)


class Settings(NamedTuple):
    """The weight of each cue that a zoom is the right one. Fitted by `benchmarks/repair.py`."""

    score: float = 1.07
    roof_gap: float = -0.37
    points_outside: float = -0.22
    #: The same cues in the other objects of its class in the frame.
    others: float = 1.72
    #: A prior on the zoom: a slope, and a bonus for leaving the object as it is.
    enlarging: float = 0.32
    unzoomed: float = 1.02
    #: The weighted mean is biased towards no zoom, because the tested zooms span less than the real sizes.
    gain: float = 1.46


def _softmax_over_seen(logits: Floats, results: ZoomResults) -> Floats:
    logits = np.where(results.seen, logits, -np.inf)
    weights = np.exp(logits - logits.max(axis=1, keepdims=True))
    return np.asarray(weights / weights.sum(axis=1, keepdims=True))


def _likely_log_zooms(results: ZoomResults, settings: Settings) -> Floats:
    scores = np.where(results.seen, results.scores.clip(0.01, 0.99), _LOST_SCORE)
    own = settings.score * np.log(scores / (1 - scores))
    own += 10 * results.misfits @ [settings.roof_gap, settings.points_outside]
    # Sizes shift together, as they do between countries, and one object's evidence is noisy.
    weights = scores[:, UNZOOMED, None] ** 2
    weighted = np.hstack([weights, weights * own[:, _SHARED_STEPS]])
    totals = np.column_stack([np.bincount(results.groups, column) for column in weighted.T])
    others = totals[results.groups] - weighted
    shared = (others[:, 1:] / (others[:, :1] + 0.5)) @ _PARABOLA
    prior = settings.enlarging * 5 * LOG_ZOOMS + settings.unzoomed * (LOG_ZOOMS == 0)
    return np.asarray(_softmax_over_seen(own + settings.others * shared + prior, results) @ LOG_ZOOMS)


def next_steps(results: ZoomResults, settings: Settings) -> tuple[Ints, Ints]:
    """Two more steps for each object, so that its five zooms surround the zoom estimated so far."""
    estimate = _likely_log_zooms(results, settings)
    return np.where(estimate > _CLEARLY_OFF, 6, 2), np.where(estimate < -_CLEARLY_OFF, 0, 4)


def fused(results: ZoomResults, settings: Settings) -> tuple[Floats, Floats]:
    """Each object's box and score."""
    estimate = (settings.gain * _likely_log_zooms(results, settings)).clip(LOG_ZOOMS[0], LOG_ZOOMS[-1])
    weights = _softmax_over_seen(-(((LOG_ZOOMS - estimate[:, None]) / _BLEND) ** 2) / 2, results)
    return np.einsum("os,osb->ob", weights, results.boxes), np.einsum("os,os->o", weights, results.scores)
