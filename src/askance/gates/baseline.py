"""Whether any figure is significantly worse than in an earlier audit of the same objects and frames.

If two models are equally good, it is a coin's toss which of them did better in each drive. The test flips
those coins many times, and asks how often the strongest of all the changes is as strong as the one seen
(Westfall and Young's max-T). That holds for few drives of very unequal size, and for figures that move
together, where a t test with Holm's correction does not.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from askance.arrays import Array, Floats, Ints

#: The chance that the test fails a model which is no worse, over all figures together. The rest of the
#: gate's 5% is left for the changes that its caller finds too large to let pass.
FALSE_FAILURE_RATE = 0.04
#: With fewer units, even a change for the worse in all of them is not significant.
LEAST_UNITS = math.ceil(-math.log2(FALSE_FAILURE_RATE))
_FLIPS, _FLIPS_AT_ONCE = 20_000, 1000
# A unit counts for at most this many standard deviations, so that one long drive cannot drown the others.
_MOST_PER_UNIT = 2.0
# Added to the statistic of a primary figure, so that adding attacks costs the clean figures little power.
_HEAD_START = 0.75
#: The fewest new harms that can make a collapse.
COLLAPSED_COUNT = 4
_COLLAPSED_SHARE = 2 / 3
_JUMP = 0.15


class Paired(NamedTuple):
    """One figure's value for each object or frame, in the baseline and now. Higher is worse."""

    before: Array
    now: Array
    #: Each one's drive or track, by a number that means the same in every figure.
    units: Ints
    primary: bool = False

    @property
    def changes(self) -> Floats:
        return np.asarray(self.now.astype(float) - self.before)


def _unit_scores(figure: Paired, units: Ints) -> Floats:
    """For each of `units`, McNemar's z of its changes. They are scaled so that their sum is a z too."""
    places, changes = np.searchsorted(units, figure.units), figure.changes
    net, total = (np.bincount(places, values, len(units)) for values in (changes, np.abs(changes)))
    scores = (net / np.sqrt(total.clip(min=1))).clip(-_MOST_PER_UNIT, _MOST_PER_UNIT)
    return np.asarray(scores / (np.linalg.norm(scores) or 1))


def p_values(figures: Sequence[Paired]) -> Floats:
    """For each figure, the one-sided p of its change for the worse, adjusted for all the others."""
    units = np.unique(np.concatenate([figure.units for figure in figures]))
    scores = np.array([_unit_scores(figure, units) for figure in figures], np.float32)
    head_starts = np.array([_HEAD_START * figure.primary for figure in figures], np.float32)
    moved, rng, strongest = scores[:, scores.any(axis=0)].T, np.random.default_rng(0), []
    for _ in range(_FLIPS // _FLIPS_AT_ONCE):
        signs = rng.choice(np.array([-1, 1], np.float32), (_FLIPS_AT_ONCE, len(moved)))
        strongest.append((signs @ moved + head_starts).max(axis=1))
    # The margin counts a tie as a tie, whatever the rounding.
    weaker = np.searchsorted(np.sort(np.concatenate(strongest)), scores.sum(axis=1) + head_starts - 1e-4)
    is_worse = [figure.changes.sum() > 0 for figure in figures]
    return np.where(is_worse, (_FLIPS - weaker + 1) / (_FLIPS + 1), 1.0)


def is_collapse(figure: Paired) -> bool:
    """Whether a count of rare harms, such as hazards, rose too far to let pass, on however few drives."""
    most = np.maximum(figure.before, figure.now).clip(min=1).sum()
    return bool(figure.changes.sum() >= max(_COLLAPSED_SHARE * most, COLLAPSED_COUNT))


def is_jump(figure: Paired) -> bool:
    """Whether a count of rare harms doubled, and rose by 15 for every 100 objects or frames."""
    return bool(figure.changes.mean() >= max(figure.before.mean(), _JUMP))


def cut_up(units: Ints, least: int) -> Ints:
    """`units`, numbered anew and each cut into equal runs, so that there are `least` if there can be."""
    _, numbers, sizes = np.unique(units, return_inverse=True, return_counts=True)
    places = np.empty(len(units), int)
    places[np.argsort(numbers, kind="stable")] = np.arange(len(units)) - np.repeat(
        sizes.cumsum() - sizes, sizes
    )
    parts = next((n for n in range(1, least) if sizes.clip(max=n).sum() >= least), least)
    return np.asarray(numbers * parts + places * parts // sizes[numbers])
