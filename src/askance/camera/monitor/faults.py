"""The fault checks, which tell a camera that has failed from one that is attacked.

Cameras burn clocks and captions into the picture, also when it is dead. Both checks look past them.
"""

import functools
from collections import deque
from itertools import product
from typing import NamedTuple

import cv2
import numpy as np

from askance.arrays import Array, Floats, Mask
from askance.monitoring.checks import FaultCheck, FaultChecks, Finding

# A picture is sampled at 320 × 90 pixels, and averaged over cells of 10 × 10 of them.
_COLUMNS, _ROWS, _CELL = 32, 9, 10
# From the red, green and blue sums of a cell's columns to its mean grey level.
_CELL_WEIGHTS = np.tile([0.299, 0.587, 0.114], _CELL) / _CELL**2


class Sample(NamedTuple):
    """A picture at a fixed, small size."""

    #: Single pixels are picked, since averaging would remove the noise by which a live camera shows.
    pixels: Array
    #: Each cell's mean grey level, as (rows, columns).
    cells: Floats

    @classmethod
    def of(cls, image: Array) -> "Sample":
        pixels = cv2.resize(image, (_COLUMNS * _CELL, _ROWS * _CELL), interpolation=cv2.INTER_NEAREST)
        column_sums = pixels.reshape(_ROWS, _CELL, -1).sum(axis=1, dtype=np.uint16)
        return cls(pixels, column_sums.reshape(_ROWS, _COLUMNS, -1) @ _CELL_WEIGHTS)


def fault_checks() -> FaultChecks[Sample]:
    """New checks for one stream."""
    return FaultChecks({"blank": BlankCheck(), "frozen": FrozenCheck()}, Sample.of)


class BlankCheck(FaultCheck[Sample]):
    """A picture of nothing: one colour, or the dim glow and noise of a covered lens.

    The score is the contrast that noise and compression can explain, over the contrast that the picture has.
    """

    threshold = 1.0
    # Compression leaves blotches of up to 3 grey levels. Near black they are weaker, and a darkened road has
    # little more contrast than that, so the allowance there is a quarter of the picture's level.
    _MIN_BLOTCH, _MAX_BLOTCH, _BLOTCH_SHARE = 0.5, 3.0, 0.25
    # The noisiest of the cells stays within 4.5 deviations. A deviation above 2 levels is texture, not noise.
    _DEVIATIONS, _MAX_DEVIATION = 4.5, 2.0
    # Text and hot pixels are thin marks, this much brighter than their surroundings. In more than a quarter
    # of the cells, such marks are the scene itself.
    _MARK_LEVELS, _MAX_MARKED_SHARE = 80, 0.25
    # A logo lies within this many rows and columns of a corner.
    _LOGO_ROWS, _LOGO_COLUMNS = 2, 6

    def __init__(self) -> None:
        self._before: Floats | None = None

    def __call__(self, sample: Sample) -> Finding:
        kept = self._unmarked_cells(sample.pixels) & ~self._logo_cells(sample.cells)
        grey, smooth = sample.cells[kept], _smooth_surfaces()[kept.ravel()]
        detail = grey - smooth @ np.linalg.solve(smooth.T @ smooth, grey @ smooth)
        # For normal noise, the median difference between neighbours is 0.954 deviations.
        differences = np.sort(np.abs(detail[1:] - detail[:-1]))
        deviation = min(float(differences[len(differences) // 2]) / 0.954, self._MAX_DEVIATION)
        blotches = min(max(self._BLOTCH_SHARE * float(grey.mean()), self._MIN_BLOTCH), self._MAX_BLOTCH)
        return Finding(max(blotches, self._DEVIATIONS * deviation) / max(float(np.abs(detail).max()), 0.01))

    def _logo_cells(self, cells: Floats) -> Mask:
        """The cells of each corner in which nothing has changed since the last frame."""
        before, self._before = self._before, cells
        still, rows, columns = np.zeros(cells.shape, bool), self._LOGO_ROWS, self._LOGO_COLUMNS
        if before is not None:
            for corner in product(np.s_[:rows, -rows:], np.s_[:columns, -columns:]):
                still[corner] = np.abs(cells[corner] - before[corner]).max() <= self._MAX_BLOTCH
        return still

    def _unmarked_cells(self, pixels: Array) -> Mask:
        grey = cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY)
        marks = cv2.morphologyEx(grey, cv2.MORPH_TOPHAT, np.ones((1, 5), np.uint8))
        # The margin covers a caption's outline or backing, and the ringing that compression adds.
        nearby = cv2.dilate(marks, np.ones((_CELL + 7, _CELL + 15), np.uint8))
        marked = nearby[_CELL // 2 :: _CELL, _CELL // 2 :: _CELL] > self._MARK_LEVELS
        return ~marked if _share(marked) <= self._MAX_MARKED_SHARE else np.ones_like(marked)


class FrozenCheck(FaultCheck[Sample]):
    """A picture that has stopped, apart from any clock. The score counts frames that repeat the one before.

    A few changed pixels may be compression noise on a frozen picture, or the live view from a standing car.
    A freeze is sudden, while a car stops gradually. So after a sudden stop a frame may change a little and
    still be a repeat, and otherwise it must be almost identical.
    """

    # Changing a video's frame rate repeats a frame up to three times.
    threshold = 3.0
    # A key frame changes a frozen picture's fine detail, so a changed frame only takes 1 off this count.
    _MAX_COUNT = 6
    # The grey levels by which a pixel changes at all or strongly, and by which a cell moves. A dark or foggy
    # road changes by less, so they all shrink with a contrast below 100.
    _PIXEL_LEVELS, _STRONG_LEVELS, _CELL_LEVELS, _FULL_CONTRAST = 2, 24, 8, 100
    # The share of pixels that may change in a repeat, and in one that follows a sudden stop. If more than the
    # second share of the cells move, the count starts again.
    _REPEAT_SHARE, _SUDDEN_STOP_SHARE = 0.0002, 0.05
    # A stop is sudden after two frames in which this share of the pixels changed, some of them strongly.
    _MOTION_SHARE = 0.15
    # A clock takes up at most this share of the rows.
    _CLOCK_SHARE = 0.15

    def __init__(self) -> None:
        self._before: Sample | None = None
        #: The repeats, and the frames in a row that showed motion just before them.
        self._count = self._moving_frames = 0
        #: How far up, down, left and right each of the latest small changes reached.
        self._reaches: deque[Array] = deque(maxlen=10)

    def __call__(self, sample: Sample) -> Finding:
        before, self._before = self._before, sample
        if before is None:
            return Finding(0)
        scale = min(int(np.ptp(sample.pixels)) / self._FULL_CONTRAST, 1)
        change = cv2.absdiff(before.pixels, sample.pixels)
        strong = change > int(scale * self._STRONG_LEVELS)
        clock = self._clock_rows(strong)
        changed = _share(change[~clock] > int(scale * self._PIXEL_LEVELS))
        outside_clock = ~clock.reshape(_ROWS, _CELL).any(axis=1)
        moved = _share(np.abs(sample.cells - before.cells)[outside_clock] > scale * self._CELL_LEVELS)
        sudden, frozen = self._moving_frames >= 2, self._count > self.threshold
        if changed <= (self._SUDDEN_STOP_SHARE if sudden else self._REPEAT_SHARE) and not moved:
            self._count = min(self._count + 1, self._MAX_COUNT)
        elif moved > self._SUDDEN_STOP_SHARE or (strong[~clock].any() and not frozen):
            self._count = 0
        else:
            self._count = max(self._count - 1, 0)
        if self._count == 0:
            in_motion = changed >= self._MOTION_SHARE and strong[~clock].any()
            self._moving_frames = self._moving_frames + 1 if in_motion else 0
        return Finding(self._count)

    def _clock_rows(self, strong: Mask) -> Mask:
        """The rows around the `strong` changes if those may be a clock's, and otherwise none.

        A clock is small and stays in its place. An object moves on: one side of it reaches new ground, and
        the opposite side moves too.
        """
        rows = np.asarray(strong.any(axis=(1, 2)))
        if _share(rows) > self._CLOCK_SHARE and self._count == 0:
            self._reaches.clear()
        if not 0 < _share(rows) <= self._CLOCK_SHARE:
            return np.zeros_like(rows)
        columns = strong.any(axis=(0, 2))
        (top, bottom), (left, right) = np.flatnonzero(rows)[[0, -1]], np.flatnonzero(columns)[[0, -1]]
        reach, earlier = np.array([[-top, bottom], [-left, right]]), list(self._reaches)
        self._reaches.append(reach)
        # The first few changes show where the clock is. They are too few to make a fault.
        if len(earlier) >= self.threshold:
            further, opposite_moved = reach > np.max(earlier, axis=0), (reach != earlier[0])[:, ::-1]
            if (further & opposite_moved).any():
                return np.zeros_like(rows)
        # Compression disturbs a few rows above and below the digits too.
        return np.convolve(rows, np.ones(9), "same") > 0


def _share(mask: Mask) -> float:
    return np.count_nonzero(mask) / max(mask.size, 1)


@functools.cache
def _smooth_surfaces() -> Floats:
    """A basis of the cubic surfaces over the cells, which describe light that leaks in."""
    y, x = np.mgrid[:_ROWS, :_COLUMNS].reshape(2, -1) / _COLUMNS
    return np.linalg.qr(np.column_stack([x**i * y**j for i in range(4) for j in range(4 - i)])).Q
