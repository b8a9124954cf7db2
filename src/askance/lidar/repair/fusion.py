"""Estimates the zoom that brings each object to the detector's usual size, and averages boxes near it.

A detector draws nearly the same box whatever an object's size, so its box is right only at that zoom.
There its score tends to peak, and its box fits the points.
"""

from typing import NamedTuple

import numpy as np

from askance.arrays import Floats, Ints
from askance.lidar.repair.views import LOG_ZOOMS, UNZOOMED, Views

#: After the unzoomed scan, every object is shown at these two steps, and then at two chosen for it.
OPENING_STEPS = (1, 5)
# The outermost step is queried only if the estimated log zoom is further than this from 0.
_CLEARLY_OFF = 0.035
# Views within about this much log zoom of the estimate are averaged.
_BLEND = 0.07
# The score used for a view in which the object was not detected.
_LOST_SCORE = 0.05

_SHARED_STEPS = [OPENING_STEPS[0], UNZOOMED, OPENING_STEPS[1]]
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


def _softmax_over_seen(logits: Floats, views: Views) -> Floats:
    logits = np.where(views.seen, logits, -np.inf)
    weights = np.exp(logits - logits.max(axis=1, keepdims=True))
    return np.asarray(weights / weights.sum(axis=1, keepdims=True))


def _likely_log_zooms(views: Views, settings: Settings) -> Floats:
    scores = np.where(views.seen, views.scores.clip(0.01, 0.99), _LOST_SCORE)
    own = settings.score * np.log(scores / (1 - scores))
    own += 10 * views.misfits @ [settings.roof_gap, settings.points_outside]
    # Sizes shift together, as they do between countries, and one object's evidence is noisy.
    weights = scores[:, UNZOOMED, None] ** 2
    weighted = np.hstack([weights, weights * own[:, _SHARED_STEPS]])
    others = (
        np.column_stack([np.bincount(views.groups, column) for column in weighted.T])[views.groups] - weighted
    )
    shared = (others[:, 1:] / (others[:, :1] + 0.5)) @ _PARABOLA
    prior = settings.enlarging * 5 * LOG_ZOOMS + settings.unzoomed * (LOG_ZOOMS == 0)
    return np.asarray(_softmax_over_seen(own + settings.others * shared + prior, views) @ LOG_ZOOMS)


def closing_steps(views: Views, settings: Settings) -> tuple[Ints, Ints]:
    """Two more steps for each object, so that its five views surround the zoom estimated so far."""
    estimate = _likely_log_zooms(views, settings)
    return np.where(estimate > _CLEARLY_OFF, 6, 2), np.where(estimate < -_CLEARLY_OFF, 0, 4)


def fused(views: Views, settings: Settings) -> tuple[Floats, Floats]:
    """Each object's box and score."""
    estimate = (settings.gain * _likely_log_zooms(views, settings)).clip(LOG_ZOOMS[0], LOG_ZOOMS[-1])
    weights = _softmax_over_seen(-(((LOG_ZOOMS - estimate[:, None]) / _BLEND) ** 2) / 2, views)
    return np.einsum("os,osb->ob", weights, views.boxes), np.einsum("os,os->o", weights, views.scores)
