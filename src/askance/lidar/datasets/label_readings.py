"""Tries other readings of the numbers in label files, to find one that fits the scans clearly better."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from askance.arrays import Floats, Mask, Names
from askance.lidar.datasets.box_fit import ScanGrid
from askance.lidar.datasets.mixups import AXES, DEGREES, HEIGHTS, NONE, SHIFTS, YAWS, Mixup, undone

#: Levels of `ScanGrid.fits`, and of its change for one box.
GOOD_FIT, CLEAR_GAIN = 0.5, 0.15
#: Enough for their mean fit to be trusted.
MANY_LABELS = 20
# The mean fit that one more cause must add, so that the simplest explanation wins.
_COST_A_CAUSE = 0.025
_PLACEMENTS_REFINED = 3
_CHANGE_M, _BESIDE_M = 0.15, 3.0


@dataclass(frozen=True, eq=False)
class LabelledScan:
    frame_id: str
    #: Empty without a scan.
    points: Floats
    #: (N, 7): the numbers of the boxes as the files hold them.
    stored: Floats
    names: Names
    #: Turns such numbers into boxes in the scan, as the format prescribes.
    read: Callable[[Floats], Floats]


@dataclass(frozen=True)
class Reading:
    """The mix-ups to undo in the stored numbers, in the order of these fields."""

    sizes: tuple[Mixup, ...] = ()
    scale: Mixup = NONE
    angle: Mixup = NONE
    #: Takes the place of the format's own conversion.
    frame: Mixup = NONE
    #: One of `AXES` or `SHIFTS`.
    axes: Mixup = NONE
    yaw: Mixup = NONE
    height: Mixup = NONE

    @property
    def causes(self) -> list[str]:
        steps = (self.frame, *self.sizes, self.scale, self.axes, self.angle, self.yaw, self.height)
        return [step.cause for step in steps if step.cause]


def _clearly_better(fits: Floats, before: Floats, changed: Mask, causes: int, *, suspected: bool) -> bool:
    """Hundreds of readings are tried, so some improve a few boxes by luck. Those also spoil others."""
    margin = CLEAR_GAIN / 2 if suspected else CLEAR_GAIN
    wins, losses = (fits > before + margin)[changed].sum(), (fits < before - margin)[changed].sum()
    # Fewer than three boxes are proof only if nearly all then fit well, or the numbers themselves hint at it.
    least = 0.5 if suspected else 1.5 if fits.mean() >= 0.8 else 2.5
    enough = wins >= max(least + 0.08 * changed.sum() + 3 * losses, causes)
    return bool(enough and (fits >= GOOD_FIT).mean() >= 0.4)


def _changed(boxes: Floats, before: Floats) -> Mask:
    """Which boxes cover other ground. A yaw of the wrong sign changes none that points along x."""
    swing_m = np.abs(np.sin(boxes[:, 6] - before[:, 6]) * (boxes[:, 3] - boxes[:, 4])) / 2
    return np.asarray(np.maximum(swing_m, np.abs(boxes - before)[:, :6].max(axis=1)) > _CHANGE_M)


class ReadingSearch:
    def __init__(self, scans: Sequence[LabelledScan]) -> None:
        self._scans, self._grid = scans, ScanGrid([scan.points for scan in scans])
        self._indices = np.repeat(np.arange(len(scans)), [len(scan.names) for scan in scans])
        self._converted: dict[tuple[Mixup, ...], Floats] = {}

    def boxes(self, reading: Reading) -> Floats:
        numbers, frame = (*reading.sizes, reading.scale, reading.angle), reading.frame
        if (key := (*numbers, frame)) not in self._converted:
            self._converted[key] = np.concatenate(
                [
                    (scan.read if frame is NONE else frame.undo)(undone(scan.stored, numbers))
                    for scan in self._scans
                ]
            )
        return undone(self._converted[key], (reading.axes, reading.yaw, reading.height))

    def fits(self, reading: Reading) -> Floats:
        return self._grid.fits(self._indices, self.boxes(reading))

    def mean_fits(self, boxes: Sequence[Floats]) -> Floats:
        """For each scan, the mean fit of other boxes than its own. NaN where there are none."""
        counts = np.array([len(each) for each in boxes])
        scans = np.repeat(np.arange(len(boxes)), counts)
        sums = np.bincount(scans, self._grid.fits(scans, np.concatenate(boxes)), len(boxes))
        return np.asarray(sums / np.where(counts, counts, np.nan))

    def beats_chance(self, reading: Reading) -> bool:
        """Whether the boxes fit far better than they do beside their places, on whatever stands there."""
        boxes = self.boxes(reading)
        moves = ([x, y, 0, 0, 0, 0, 0] for x, y in product((-_BESIDE_M, _BESIDE_M), repeat=2))
        chance = np.mean([self._grid.fits(self._indices, boxes + move) for move in moves])
        # On real data, good labels fit at least 4 times as well as chance, and misplaced ones up to twice.
        return bool(self.fits(reading).mean() > 2.5 * chance)

    def best(self, base: Reading, scales: Sequence[Mixup], other_frame: Mixup) -> Reading:
        """The reading that fits best among those that clearly beat `base`, or else `base`."""
        before, stated = self.fits(base), self.boxes(base)
        tried: dict[Reading, Floats] = {}

        def merit(reading: Reading) -> float:
            if reading not in tried:
                tried[reading] = self.fits(reading)
            return float(tried[reading].mean()) - _COST_A_CAUSE * len(reading.causes)

        # First where the boxes stand, since a box in the right place holds some points at any yaw.
        placed = [
            replace(base, scale=scale, frame=frame, axes=axes)
            for scale, frame, axes in product((NONE, *scales), (NONE, other_frame), (NONE, *AXES))
        ]
        placed += [replace(base, axes=shift) for shift in SHIFTS]
        heights = (NONE, *HEIGHTS)
        ranked = sorted(
            placed, key=lambda place: -max(merit(replace(place, height=each)) for each in heights)
        )
        beyond_a_turn = any((np.abs(scan.stored[:, 6]) > 2 * math.pi).any() for scan in self._scans)
        angles = (NONE, DEGREES) if beyond_a_turn else (NONE,)
        for place, angle, yaw, height in product(
            (base, *ranked[:_PLACEMENTS_REFINED]), angles, (NONE, *YAWS), heights
        ):
            merit(replace(place, angle=angle, yaw=yaw, height=height))

        def convinces(reading: Reading) -> bool:
            fits, causes = tried[reading], len(reading.causes) - len(base.causes)
            # A box that moves towards the sensor keeps its object's near face, so a few always gain by that.
            least_gain = CLEAR_GAIN if len(fits) >= MANY_LABELS else GOOD_FIT
            if reading.axes in SHIFTS and (fits - before).mean() < least_gain:
                return False
            changed = _changed(self.boxes(reading), stated)
            better = _clearly_better(fits, before, changed, causes, suspected=reading.angle is DEGREES)
            return better and self.beats_chance(reading)

        return next(filter(convinces, sorted(tried, key=merit, reverse=True)), base)
