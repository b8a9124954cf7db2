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
_SAMPLE_SIZE, _COLUMNS, _ROWS = (320, 90), 32, 9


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
    _BLOTCH_LEVELS, _BLOTCH_SHARE = (0.5, 3.0), 0.25
    # The noisiest of the cells stays within 4.5 deviations. A deviation above 2 levels is texture, not noise.
    _DEVIATIONS, _MAX_DEVIATION = 4.5, 2.0

    def __call__(self, image: Array) -> Finding:
        grey = cv2.cvtColor(_cells(_middle(image).astype(np.float32)), cv2.COLOR_RGB2GRAY).ravel()
        smooth = _smooth_surfaces()
        detail = (grey - smooth @ (grey @ smooth)).reshape(_ROWS, _COLUMNS)
        # For normal noise, the median difference between neighbours is 0.954 deviations.
        deviation = min(float(np.median(np.abs(np.diff(detail)))) / 0.954, self._MAX_DEVIATION)
        blotches = float(np.clip(self._BLOTCH_SHARE * grey.mean(), *self._BLOTCH_LEVELS))
        return Finding(max(blotches, self._DEVIATIONS * deviation) / max(float(np.abs(detail).max()), 0.01))


class FrozenCheck(FaultCheck[Array]):
    """A picture that has stopped. The score counts the frames that have repeated the one before.

    Compression makes a frozen picture shimmer, and the view from a standing car only a little more. But a car
    stops gradually. So shimmer counts as a repeat just after motion or once frozen, and otherwise against one.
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
        self._before: Array | None = None
        self._repeats = self._excused = self._settling = 0

    def __call__(self, image: Array) -> Finding:
        before, self._before = self._before, (sample := _middle(image))
        if before is None:
            return Finding(0)
        scale, change = min(int(np.ptp(sample)) / self._FULL_CONTRAST, 1), cv2.absdiff(before, sample)
        share = np.count_nonzero(change > int(scale * self._CHANGE_LEVELS)) / change.size
        shimmers = share <= self._SHIMMER_SHARE and change.max() <= scale * self._PIXEL_LEVELS
        moved = cv2.norm(_cells(before), _cells(sample), cv2.NORM_INF) > scale * self._CELL_LEVELS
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
    return cv2.resize(image[margin : len(image) - margin], _SAMPLE_SIZE, interpolation=cv2.INTER_NEAREST)


def _cells(sample: Array) -> Array:
    return cv2.resize(sample, (_COLUMNS, _ROWS), interpolation=cv2.INTER_AREA)


@functools.cache
def _smooth_surfaces() -> Floats:
    """An orthonormal basis of the cubic surfaces over the cells, which describe light that leaks in."""
    y, x = np.mgrid[:_ROWS, :_COLUMNS].reshape(2, -1) / _COLUMNS
    return np.linalg.qr(np.column_stack([x**i * y**j for i in range(4) for j in range(4 - i)])).Q
