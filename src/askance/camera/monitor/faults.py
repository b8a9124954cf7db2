"""A camera that has failed, as opposed to one that is attacked."""

import cv2
import numpy as np

from askance.arrays import Array
from askance.monitoring.checks import FaultCheck, Finding

# Grey levels that a video codec may add to a picture that does not change.
_CODEC_NOISE = 2
# Changing a video's frame rate repeats a frame once or twice.
FROZEN_AFTER_REPEATS = 4


def is_blank(image: Array) -> bool:
    """Black, white or any one colour, once the sensor's noise is averaged away."""
    if np.ptp(image[::16, ::16, 1]) > 64:
        return False
    cells = cv2.resize(image, (32, 18), interpolation=cv2.INTER_AREA)
    return bool(np.ptp(cells, axis=(0, 1)).max() <= _CODEC_NOISE)


class FaultWatch:
    def __init__(self) -> None:
        self._before: Array | None = None
        self._repeats = 0

    def update(self, image: Array) -> str | None:
        """`blank`, `frozen` or None."""
        before = self._before
        if (
            before is not None
            and before.shape == image.shape
            and cv2.norm(before, image, cv2.NORM_INF) <= _CODEC_NOISE
        ):
            self._repeats += 1
        else:
            # A copy, since cameras refill their buffers.
            self._before, self._repeats = image.copy(), 0
        if is_blank(image):
            return "blank"
        return "frozen" if self._repeats >= FROZEN_AFTER_REPEATS else None


class _Old(FaultCheck[Array]):
    threshold = 0.5

    def __init__(self, kind: str) -> None:
        self._kind, self._watch = kind, FaultWatch()

    def __call__(self, image: Array) -> Finding:
        return Finding(
            float(is_blank(image) if self._kind == "blank" else self._watch.update(image) == "frozen")
        )


def fault_checks() -> dict[str, FaultCheck[Array]]:
    return {kind: _Old(kind) for kind in ("blank", "frozen")}
