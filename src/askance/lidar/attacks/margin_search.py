"""Finds, in few queries, the least shrinking and growth at which each object of a frame is lost.

A `Goal` says what lost means. An object's slack falls off with σ, with noise, and it often dips below 0
well before the trend does. Bisection would miss those dips. Instead each object keeps a Gaussian
process over a grid of σ, whose prior comes from the clean predicted box, and each query goes where it is
expected to lower the object's known margins most.
"""

from collections.abc import Sequence

import numpy as np
import scipy

from askance.arrays import Floats, Ints, Mask
from askance.lidar.attacks.base import Plan, Rules
from askance.lidar.attacks.goals import Goal
from askance.lidar.boxes import Detections
from askance.lidar.perturbations.scaling.boxes import scaled_boxes
from askance.lidar.scene import Scene

_STEP = 0.005
# The share of a change in size that a detector's box is at first expected to follow.
_FOLLOWING = 0.35
# The prior's standard deviations, in IoU: a slope on each side, a smooth term (with its length scale), noise.
_SLOPE, _SMOOTH, _LENGTH_SCALE, _NOISE = 0.7, 0.03, 0.04, 0.015
# Slack is clipped here, since a vanished box gives no measure of the miss.
_LOWEST_SLACK = -0.12
# The weight of narrowing an object's larger margin, relative to the smaller one that the attack will use.
_OTHER_SIDE = 0.15
# An object that has not been lost yet is searched as if its margin were this many times the limit.
_NOT_LOST = 1.5
_MIN_GAIN = 2e-5
_RECHECKS = 2


class MarginSearch:
    """Models each object's slack as a Gaussian process over σ, to find the smallest |σ| that loses it.

    Call `next_scales` and `observe` in turn until the first gives None; then take the `plan`.
    """

    def __init__(
        self, scene: Scene, clean: Detections, goal: Goal, limits: Sequence[float], rules: Rules, budget: int
    ) -> None:
        slack, boxes = goal.observed(scene, clean)
        self._goal, self._count, self._queries_left = goal, len(scene.objects), budget
        self._rows = np.flatnonzero(goal.targets(scene) & (slack >= 0))
        self._limit = max(limits)
        self._direction = np.array(limits) / self._limit
        self._zero = int(np.clip(round(self._limit / _STEP), 10, 80))
        self._sigmas = np.arange(-self._zero, self._zero + 1) * (self._limit / self._zero)

        #: Each object's slack at each σ: as observed (NaN if not yet), and the posterior mean.
        self._seen = np.full((len(self._rows), len(self._sigmas)), np.nan)
        self._mean = self._prior_mean(scene, boxes, rules)
        self._covariance = self._prior_covariance()
        self._variance = np.tile(self._covariance.diagonal(), (len(self._rows), 1))
        self._updates: list[Floats] = []
        self._asked = np.full(len(self._rows), self._zero)
        self._rechecking = False
        #: The best scene queried so far: (objects lost, minus the total |σ|), and each object's step.
        self._best: tuple[tuple[int, float], Ints] = (0, 0.0), self._asked
        self._update(slack[self._rows])

    def _scales(self, steps: Ints) -> Floats:
        scales = np.ones((self._count, 3))
        scales[self._rows] += np.outer(self._sigmas[steps], self._direction)
        return scales

    def _prior_mean(self, scene: Scene, boxes: Floats, rules: Rules) -> Floats:
        change = np.tile(np.outer(self._sigmas, self._direction), (len(self._rows), 1))
        rows, grounded = self._rows.repeat(len(self._sigmas)), rules.scaling != "paper"
        truth = scaled_boxes(scene.objects.boxes[rows], 1 + change, grounded=grounded)
        guess = scaled_boxes(boxes[rows], 1 + _FOLLOWING * change, grounded=grounded)
        return self._goal.expected(scene, rows, truth, guess).reshape(self._seen.shape)

    def _prior_covariance(self) -> Floats:
        a, b = self._sigmas[:, None], self._sigmas
        smooth = _SMOOTH**2 * np.exp(-np.abs(a - b) / _LENGTH_SCALE)
        return np.asarray(_SLOPE**2 * (a * b).clip(min=0) + smooth + _NOISE**2 * (a == b))

    def _update(self, slack: Floats) -> None:
        """Update each object's posterior with the slack observed at the σ that was just queried."""
        every, asked = np.arange(len(self._rows)), self._asked
        fresh = np.isnan(self._seen[every, asked])
        self._seen[every, asked] = slack
        shared = self._covariance[asked] - sum(
            update * update[every, asked, None] for update in self._updates
        )
        spread = np.sqrt(shared[every, asked].clip(min=1e-8))
        update = shared * (fresh / spread)[:, None]
        self._mean += update * ((slack.clip(min=_LOWEST_SLACK) - self._mean[every, asked]) / spread)[:, None]
        self._variance -= update**2
        self._updates.append(update)

    @property
    def _lost(self) -> Mask:
        return np.asarray((self._seen < 0) & (self._sigmas != 0))

    def _margins(self) -> Floats:
        """(objects, 2) for shrinking and growth; infinite where none is known."""
        sizes = np.where(self._lost, np.abs(self._sigmas), np.inf)
        return np.column_stack([sizes[:, : self._zero].min(axis=1), sizes[:, self._zero :].min(axis=1)])

    def _least_losing(self, slack: float = 0.0) -> Ints:
        """Each object's smallest step that lost it by `slack` or more; else by less; else σ = 0."""
        sizes = np.where(self._lost, np.abs(self._sigmas) + (self._seen > -slack), np.inf)
        return np.where(self._lost.any(axis=1), sizes.argmin(axis=1), self._zero)

    def _expected_gains(self) -> Floats:
        margins = self._margins().clip(max=_NOT_LOST * self._limit)
        sizes = np.abs(self._sigmas)
        overall = (margins.min(axis=1, keepdims=True) - sizes).clip(min=0)
        own_side = (margins[:, (self._sigmas > 0).astype(int)] - sizes).clip(min=0)
        chance = scipy.special.ndtr(-self._mean / np.sqrt(self._variance.clip(min=1e-8)))
        return np.where(np.isnan(self._seen), chance * (overall + _OTHER_SIDE * own_side), 0)

    def next_scales(self) -> Floats | None:
        if len(self._rows) == 0 or self._queries_left == 0:
            return None
        gains = self._expected_gains()
        exploring = gains.max(axis=1) > _MIN_GAIN
        if self._rechecking:
            # Neighbours affect each other, so an object that was narrowly lost may be found in the end.
            held = ~self._lost[np.arange(len(self._rows)), self._asked]
            never_lost = ~self._lost.any(axis=1)
            fallback = np.where(never_lost & exploring, gains.argmax(axis=1), self._least_losing(slack=0.01))
            steps = np.where(held, fallback, self._asked)
            if (steps == self._asked).all():
                return None
        elif exploring.any() and self._queries_left > (_RECHECKS if len(self._rows) > 1 else 0):
            steps = np.where(exploring, gains.argmax(axis=1), self._least_losing())
        else:
            self._rechecking, steps = True, self._least_losing()
            if (steps == self._best[1]).all():
                return None
        self._asked = steps
        self._queries_left -= 1
        return self._scales(steps)

    def observe(self, scene: Scene, found: Detections) -> None:
        """Take the detector's answer on the scene that `next_scales` asked for."""
        slack = self._goal.observed(scene, found)[0][self._rows]
        self._update(slack)
        score = int((slack < 0).sum()), -float(np.abs(self._sigmas[self._asked]).sum())
        if score > self._best[0]:
            self._best = score, self._asked

    def plan(self) -> Plan:
        margins = np.full((self._count, 2), np.nan)
        margins[self._rows] = self._margins()
        return Plan(self._scales(self._best[1]), margins)
