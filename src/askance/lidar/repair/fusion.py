"""Which zoom brings each object to the size that the detector expects, and its box from the views near that.

A detector draws nearly the same box whatever an object's size, so its box is right only at that zoom.
There its score tends to peak, and its box fits the points.
"""

from typing import NamedTuple

import numpy as np

from askance.arrays import Floats, Ints
from askance.lidar.repair.views import LOG_ZOOMS, UNZOOMED, Views

#: After the unzoomed scan, every object is shown at these two steps, and then at two chosen for it.
OPENING_STEPS = (1, 5)
# How far from 0 the log zoom must seem to lie for the outermost step to be worth a query.
_CLEARLY_OFF = 0.035
# Views within about this much log zoom of the estimate are averaged.
_BLEND = 0.07
# The score that stands for a view in which the object was lost.
_LOST_SCORE = 0.05

_SHARED_STEPS = [OPENING_STEPS[0], UNZOOMED, OPENING_STEPS[1]]
# (3, steps): takes values at the shared steps to the parabola through them.
_PARABOLA = np.linalg.solve(np.vander(LOG_ZOOMS[_SHARED_STEPS], 3).T, np.vander(LOG_ZOOMS, 3).T)


class Settings(NamedTuple):
    """What each sign that a view is the right one counts for. Fitted by `benchmarks/repair.py`."""

    score: float = 1.07
    roof_gap: float = -0.37
    points_outside: float = -0.22
    #: The same signs in the other objects of its class in the frame.
    others: float = 1.72
    #: A prior on the zoom: a slope, and a bonus for leaving the object as it is.
    enlarging: float = 0.32
    unzoomed: float = 1.02
    #: The mean belief lies too near no zoom, since the views end where the sizes do not.
    gain: float = 1.46


def _shares(logits: Floats, views: Views) -> Floats:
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
    return np.asarray(_shares(own + settings.others * shared + prior, views) @ LOG_ZOOMS)


def closing_steps(views: Views, settings: Settings) -> tuple[Ints, Ints]:
    """Two more steps for each object, so that its five lie about the zoom that seems right so far."""
    estimate = _likely_log_zooms(views, settings)
    return np.where(estimate > _CLEARLY_OFF, 6, 2), np.where(estimate < -_CLEARLY_OFF, 0, 4)


def fused(views: Views, settings: Settings) -> tuple[Floats, Floats]:
    """Each object's box and score."""
    estimate = (settings.gain * _likely_log_zooms(views, settings)).clip(LOG_ZOOMS[0], LOG_ZOOMS[-1])
    shares = _shares(-(((LOG_ZOOMS - estimate[:, None]) / _BLEND) ** 2) / 2, views)
    return np.einsum("os,osb->ob", shares, views.boxes), np.einsum("os,os->o", shares, views.scores)
