"""The fault checks, which tell a camera that has failed from one that is attacked.

Both look only at the middle half of the picture's height. Clocks, captions and logos are usually burnt in
above or below it, and the road ahead lies within it.
"""

import functools
from typing import NamedTuple

import cv2
import numpy as np

from askance.arrays import Array, Floats, Mask
from askance.monitoring.checks import FaultCheck, FaultChecks, Finding

# The middle is sampled at 320 × 90 pixels, and averaged over cells of 10 × 10 of them.
_COLUMNS, _ROWS, _CELL = 32, 9, 10
# From the red, green and blue sums of a cell's columns to its mean grey level.
_CELL_WEIGHTS = np.tile([0.299, 0.587, 0.114], _CELL) / _CELL**2


class Sample(NamedTuple):
    """The middle half of a picture, at a fixed size."""

    #: Single pixels are picked, since averaging would remove the noise by which a live camera shows.
    pixels: Array
    #: Each cell's mean grey level, as (rows, columns).
    cells: Floats

    @classmethod
    def of(cls, image: Array) -> "Sample":
        margin, size = len(image) // 4, (_COLUMNS * _CELL, _ROWS * _CELL)
        pixels = cv2.resize(image[margin : len(image) - margin], size, interpolation=cv2.INTER_NEAREST)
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

    def __call__(self, sample: Sample) -> Finding:
        grey, smooth = sample.cells.ravel(), _smooth_surfaces()
        detail = (grey - smooth @ (grey @ smooth)).reshape(_ROWS, _COLUMNS)
        # For normal noise, the median difference between neighbours is 0.954 deviations.
        differences = np.sort(np.abs(detail[:, 1:] - detail[:, :-1]), axis=None)
        deviation = min(float(differences[len(differences) // 2]) / 0.954, self._MAX_DEVIATION)
        blotches = min(max(self._BLOTCH_SHARE * float(grey.mean()), self._MIN_BLOTCH), self._MAX_BLOTCH)
        return Finding(max(blotches, self._DEVIATIONS * deviation) / max(float(np.abs(detail).max()), 0.01))


class FrozenCheck(FaultCheck[Sample]):
    """A picture that has stopped. The score counts the recent frames that repeated the one before.

    A few changed pixels may be compression noise or a clock on a frozen picture, or the live view from a
    standing car. A freeze is sudden, while a car stops gradually. So after a sudden stop a frame may change a
    little and still be a repeat, and otherwise it must be almost identical.
    """

    # Changing a video's frame rate repeats a frame up to three times.
    threshold = 3.0
    # A key frame changes a frozen picture's fine detail, so a changed frame only takes 1 off this count.
    _MAX_COUNT = 6
    # A pixel has changed if it differs by more than 2 grey levels, and a cell has moved if by more than 8.
    # A dark or foggy road changes by less, so both levels shrink with a contrast below 100.
    _PIXEL_LEVELS, _CELL_LEVELS, _FULL_CONTRAST = 2, 8, 100
    # The share of pixels that may change in a repeat. After a sudden stop it is larger, and so many of the
    # cells may move too.
    _REPEAT_SHARE, _SUDDEN_STOP_SHARE = 0.0001, 0.05
    # A stop is sudden if, in each of the two frames before it, this share of pixels changed and a cell moved.
    _MOTION_SHARE = 0.25

    def __init__(self) -> None:
        self._before: Sample | None = None
        #: The repeats, and the frames in a row that showed motion just before them.
        self._count = self._moving_frames = 0

    def __call__(self, sample: Sample) -> Finding:
        before, self._before = self._before, sample
        if before is None:
            return Finding(0)
        scale = min(int(np.ptp(sample.pixels)) / self._FULL_CONTRAST, 1)
        changed = _share(cv2.absdiff(before.pixels, sample.pixels) > int(scale * self._PIXEL_LEVELS))
        moved = _share(np.abs(sample.cells - before.cells) > scale * self._CELL_LEVELS)
        allowed = self._SUDDEN_STOP_SHARE if self._moving_frames >= 2 else self._REPEAT_SHARE
        if moved > allowed:
            self._count = 0
        elif changed > allowed:
            self._count = max(self._count - 1, 0)
        else:
            self._count = min(self._count + 1, self._MAX_COUNT)
        if self._count == 0:
            in_motion = changed >= self._MOTION_SHARE and moved > 0
            self._moving_frames = self._moving_frames + 1 if in_motion else 0
        return Finding(self._count)


def _share(mask: Mask) -> float:
    return np.count_nonzero(mask) / mask.size


@functools.cache
def _smooth_surfaces() -> Floats:
    """An orthonormal basis of the cubic surfaces over the cells, which describe light that leaks in."""
    y, x = np.mgrid[:_ROWS, :_COLUMNS].reshape(2, -1) / _COLUMNS
    return np.linalg.qr(np.column_stack([x**i * y**j for i in range(4) for j in range(4 - i)])).Q
