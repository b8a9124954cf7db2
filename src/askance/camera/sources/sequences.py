"""Where each frame stands among its neighbours, which are not independent of it."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from askance.camera.sources.frames import Frame
from askance.camera.sources.frames import batches as batches

#: Consecutive frames count as one observation for this long or, without timestamps, for this many frames.
UNIT_S, UNIT_FRAMES = 2.0, 50


class Place(NamedTuple):
    #: The run of consecutive frames, and the frame's number within it. A still is a run of its own.
    run: int
    position: int
    #: The observation that the frame is a part of.
    unit: int
    #: The time since the frame before, or 0 if there is none or it is unknown.
    gap_s: float


def placed(frames: Iterable[Frame]) -> Iterator[tuple[Frame, Place]]:
    run = unit = -1
    position, unit_frames, unit_s = 0, 0, 0.0
    before: float | None = None
    for frame in frames:
        follows = frame.follows and run >= 0
        timed = follows and frame.time_s is not None and before is not None
        # A stream's clock may jump. That is no driving time.
        gap_s = min(max((frame.time_s or 0) - (before or 0), 0.0), UNIT_S) if timed else 0.0
        run, position = (run, position + 1) if follows else (run + 1, 0)
        unit_frames, unit_s, before = unit_frames + 1, unit_s + gap_s, frame.time_s
        if not follows or (unit_s >= UNIT_S - 1e-6 if timed else unit_frames >= UNIT_FRAMES):
            unit, unit_frames, unit_s = unit + 1, 0, 0.0
        yield frame, Place(run, position, unit, gap_s)
