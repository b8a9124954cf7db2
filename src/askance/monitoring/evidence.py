"""Counts the independent observations in a source. Neighbouring frames are alike, so many make one."""

import hashlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

from askance.arrays import Array
from askance.execution.hashing import fingerprint
from askance.monitoring.checks import FaultChecks

#: Consecutive frames count as one observation for this long or, without timestamps, for this many frames.
UNIT_S, UNIT_FRAMES = 2.0, 50


class TimedFrame(Protocol):
    """What counting needs to know about a frame of any sensor."""

    @property
    def name(self) -> str: ...

    @property
    def follows(self) -> bool:
        """Whether it was taken just after the frame before it."""

    @property
    def time_s(self) -> float | None: ...


AnyFrame = TypeVar("AnyFrame", bound=TimedFrame)


class FramePosition(NamedTuple):
    """Where a frame stands among its neighbours."""

    #: The run of consecutive frames, and the frame's number within it. A still is a run of its own.
    run: int
    position: int
    #: The independent observation that the frame is a part of.
    unit: int
    #: The time since the frame before, or 0 if there is none or it is unknown.
    gap_s: float


def placed(frames: Iterable[AnyFrame]) -> Iterator[tuple[AnyFrame, FramePosition]]:
    """Each frame with its place."""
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
        yield frame, FramePosition(run, position, unit, gap_s)


class ObservationCounter(Generic[AnyFrame]):
    """Picks the frames that are evidence of clean driving, and counts them.

    `data_of` gives a frame's pixels or points. Frames that the counter `exclude` has taken are left out.
    """

    def __init__(
        self,
        data_of: Callable[[AnyFrame], Array],
        fault_checks: FaultChecks[Any],
        exclude: "ObservationCounter[AnyFrame] | None" = None,
    ) -> None:
        self.names: list[str] = []
        self.places: list[FramePosition] = []
        self.observations, self.hours, self.left_out = 0, 0.0, 0
        #: A hash of the frames that were taken.
        self.digest = hashlib.sha256()
        self._data_of, self._fault_checks = data_of, fault_checks
        self._seen: set[bytes] = set(exclude._seen) if exclude else set()
        self._reasons = ", ".join(fault_checks.checks) + (
            ", repeated or audited" if exclude else " or repeated"
        )

    def usable(self, frames: Iterable[AnyFrame]) -> Iterator[tuple[AnyFrame, FramePosition]]:
        """The frames that are neither sensor faults nor copies of earlier ones, with their places."""
        # `previous` is the hash of the last frame of the current run, or None between runs.
        previous, unit, gap_s = None, None, 0.0
        for frame, place in placed(frames):
            data = self._data_of(frame)
            content = bytes.fromhex(fingerprint(data))
            previous = previous if place.position else None
            # A fault is no driving time. It does not end the run, since the alarm's window spans it.
            if self._fault_checks(data)[0]:
                self.left_out, gap_s = self.left_out + 1, 0.0
                continue
            gap_s += place.gap_s
            if content in self._seen:
                self.left_out += 1
                # A frame that is merely shown twice in a row does not end the run either.
                previous = previous if content == previous else None
                continue
            self._seen.add(content)
            self.digest.update(content)
            self.observations += place.unit != unit
            yield frame, self._add(frame.name, gap_s if previous else None)
            previous, unit, gap_s = content, place.unit, 0.0

    def _add(self, name: str, gap_s: float | None) -> FramePosition:
        """`gap_s` is None for the first frame of a run."""
        last = self.places[-1] if self.places else FramePosition(-1, 0, 0, 0.0)
        run, position = (last.run + 1, 0) if gap_s is None else (last.run, last.position + 1)
        self.places.append(place := FramePosition(run, position, self.observations - 1, gap_s or 0.0))
        self.names.append(name)
        self.hours += place.gap_s / 3600
        return place

    @property
    def notes(self) -> list[str]:
        return [f"{self.left_out:,} {self._reasons} frames were left out."] if self.left_out else []
