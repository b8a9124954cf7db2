"""The fault checks, which tell a camera that has failed from one that is attacked.

Both look only at the middle half of the picture's height. Clocks, captions and logos are burnt in above or
below it, and the road ahead lies within it.
"""

import functools

import cv2
import numpy as np

from askance.arrays import Array, Floats
from askance.monitoring.checks import FaultCheck, Finding

# The middle is sampled at 320 × 90 pixels, and averaged over cells of 10 × 10 of them.
_COLUMNS, _ROWS, _CELL = 32, 9, 10
_LUMA = np.array([0.299, 0.587, 0.114])


def fault_checks() -> dict[str, FaultCheck[Array]]:
    """New checks for one stream, by the name of the fault that each finds."""
    return {"blank": BlankCheck(), "frozen": FrozenCheck()}


class BlankCheck(FaultCheck[Array]):
    """A picture of nothing: one colour, or the dim glow and noise of a covered lens.

    The score is the contrast that noise and compression can explain, over the contrast that the picture has.
    """

    threshold = 1.0
    # Compression leaves blotches of up to 3 grey levels. Near black they are weaker, and a darkened road has
    # little more contrast than that, so the allowance there is a quarter of the picture's level.
    _MIN_BLOTCH, _MAX_BLOTCH, _BLOTCH_SHARE = 0.5, 3.0, 0.25
    # The noisiest of the cells stays within 4.5 deviations. A deviation above 2 levels is texture, not noise.
    _DEVIATIONS, _MAX_DEVIATION = 4.5, 2.0

    def __call__(self, image: Array) -> Finding:
        grey = _cells(_middle(image)).reshape(-1, 3) @ _LUMA
        smooth = _smooth_surfaces()
        detail = (grey - smooth @ (grey @ smooth)).reshape(_ROWS, _COLUMNS)
        # For normal noise, the median difference between neighbours is 0.954 deviations.
        deviation = min(float(np.median(np.abs(np.diff(detail)))) / 0.954, self._MAX_DEVIATION)
        blotches = min(max(self._BLOTCH_SHARE * float(grey.mean()), self._MIN_BLOTCH), self._MAX_BLOTCH)
        return Finding(max(blotches, self._DEVIATIONS * deviation) / max(float(np.abs(detail).max()), 0.01))


class FrozenCheck(FaultCheck[Array]):
    """A picture that has stopped. The score counts the frames that have repeated the one before.

    Compression makes a frozen picture shimmer, and the view from a standing car only a little more. But a car
    stops gradually. So shimmer is a repeat just after motion or once frozen, and otherwise undoes one.
    """

    # Changing a video's frame rate repeats a frame up to three times.
    threshold = 3.0
    # A pixel has changed if it moves by more than 2 grey levels. A dark or foggy road moves by less, so all
    # levels shrink with a contrast below 100.
    _CHANGE_LEVELS, _FULL_CONTRAST = 2, 100
    # The share of pixels that change: at most in a repeat, at most in shimmer, and at least in motion.
    _REPEAT_SHARE, _SHIMMER_SHARE, _MOTION_SHARE = 0.0002, 0.05, 0.1
    # Compression moves no pixel by more than 16 levels between key frames, and no cell by more than 8 at one.
    _PIXEL_LEVELS, _CELL_LEVELS = 16, 8
    # How long a codec takes to settle once motion has ended.
    _SETTLING_FRAMES = 10

    def __init__(self) -> None:
        self._before: tuple[Array, Floats] | None = None
        self._repeats = self._excused = self._settling = 0

    def __call__(self, image: Array) -> Finding:
        sample = _middle(image)
        cells = _cells(sample)
        before, self._before = self._before, (sample, cells)
        if before is None:
            return Finding(0)
        scale, change = min(int(np.ptp(sample)) / self._FULL_CONTRAST, 1), cv2.absdiff(before[0], sample)
        share = np.count_nonzero(change > int(scale * self._CHANGE_LEVELS)) / change.size
        shimmers = share <= self._SHIMMER_SHARE and change.max() <= scale * self._PIXEL_LEVELS
        moved = np.abs(cells - before[1]).max() > scale * self._CELL_LEVELS
        frozen = self._repeats > self.threshold
        if shimmers and (share <= self._REPEAT_SHARE or frozen or self._settling > 0):
            self._repeats, self._excused = self._repeats + 1, 0
        elif shimmers:
            self._repeats = max(self._repeats - 1, 0)
        elif frozen and not moved and self._excused < self.threshold:
            # A key frame encodes a frozen picture anew, which changes its fine detail for a few frames.
            self._excused += 1
        else:
            self._repeats = self._excused = 0
        in_motion = moved and share >= self._MOTION_SHARE
        self._settling = self._SETTLING_FRAMES if in_motion else self._settling - 1
        return Finding(self._repeats)


def _middle(image: Array) -> Array:
    """Single pixels are picked, since averaging would remove the noise by which a live camera shows."""
    margin = len(image) // 4
    return cv2.resize(
        image[margin : len(image) - margin],
        (_COLUMNS * _CELL, _ROWS * _CELL),
        interpolation=cv2.INTER_NEAREST,
    )


def _cells(sample: Array) -> Floats:
    """Each cell's mean colour, unrounded."""
    corners = cv2.integral(sample)[::_CELL, ::_CELL]
    return (corners[1:, 1:] - corners[1:, :-1] - corners[:-1, 1:] + corners[:-1, :-1]) / _CELL**2


@functools.cache
def _smooth_surfaces() -> Floats:
    """An orthonormal basis of the cubic surfaces over the cells, which describe light that leaks in."""
    y, x = np.mgrid[:_ROWS, :_COLUMNS].reshape(2, -1) / _COLUMNS
    return np.linalg.qr(np.column_stack([x**i * y**j for i in range(4) for j in range(4 - i)])).Q
