"""A summary of a watched run, whose size is bounded however long the run is."""

import math
from collections import Counter
from dataclasses import dataclass, field

from askance.camera.monitor.verdict import Verdict
from askance.camera.sources import Frame
from askance.monitoring.verdict import STALLED
from askance.text import counted

ALARM = "alarm"
_MAX_POINTS, _MAX_EVENTS = 4000, 500


@dataclass
class Event:
    """Consecutive verdicts that are all alarms, or all the same sensor fault."""

    #: `alarm`, or the fault's name.
    kind: str
    first_frame: str
    time_s: float | None
    #: Positions on the timeline.
    start: float
    end: float
    #: Pictures, of which a stall has none.
    frames: int = 0
    peak_distance: float = -math.inf


@dataclass
class Timeline:
    """Counts, events and scores. Positions are seconds for a live source, and frame numbers otherwise."""

    live: bool = False
    #: Pictures, without stall markers. `faulty` counts those that showed a sensor fault.
    frames: int = 0
    faulty: int = 0
    suspicious: int = 0
    dropped: int = 0
    silent_s: float = 0.0
    #: How many events of each kind there were, the latest events, and the one that has not ended.
    counts: Counter[str] = field(default_factory=Counter)
    events: list[Event] = field(default_factory=list)
    ongoing: Event | None = None
    #: Each point holds a position, and each check's highest score among `stride` verdicts from there on.
    #: It has no scores if all of those were sensor faults. The stride doubles as the run grows.
    points: list[tuple[float, list[float]]] = field(default_factory=list)
    stride: int = 1
    _verdicts: int = 0
    _position: float = 0.0

    def add(self, frame: Frame, verdict: Verdict) -> None:
        previous, self._position = self._position, (frame.time_s or 0.0) if self.live else self.frames
        self._add_point([result.score for result in verdict.checks])
        self._add_event(frame, verdict, previous)
        self.dropped = frame.dropped
        if frame.stalled:
            self.silent_s += self._position - previous
        else:
            self.frames += 1
            self.faulty += verdict.sensor_fault
            self.suspicious += verdict.suspicious

    @property
    def summary(self) -> str:
        """The counts in words. Silence comes first, so that a dead camera does not read as a quiet road."""
        alarms, stalls = self.counts[ALARM], self.counts[STALLED]
        sentences = [
            f"{counted(alarms, 'alarm')} and {counted(self.counts.total() - alarms, 'sensor fault')} in "
            f"{counted(self.frames, 'frame')} ({self.suspicious:,} suspicious, {self.dropped:,} dropped)."
        ]
        if stalls:
            sentences.insert(
                0, f"The camera was silent for {self.silent_s:,.1f} s, in {counted(stalls, 'stall')}."
            )
        if self.faulty:
            sentences.append(f"Sensor faults left {counted(self.faulty, 'frame')} unchecked.")
        if self.ongoing and self.ongoing.kind != ALARM:
            sentences.append(f"The camera was still {self.ongoing.kind} at the end.")
        return " ".join(sentences)

    def _add_point(self, scores: list[float]) -> None:
        if self._verdicts % self.stride:
            position, earlier = self.points[-1]
            self.points[-1] = position, _highest(earlier, scores)
        else:
            if len(self.points) == _MAX_POINTS:
                pairs = zip(self.points[::2], self.points[1::2], strict=True)
                self.points = [(first[0], _highest(first[1], second[1])) for first, second in pairs]
                self.stride *= 2
            self.points.append((self._position, scores))
        self._verdicts += 1

    def _add_event(self, frame: Frame, verdict: Verdict, previous: float) -> None:
        kind = verdict.fault or (ALARM if verdict.alarm else None)
        if kind is None:
            self.ongoing = None
            return
        if self.ongoing is None or self.ongoing.kind != kind:
            # A stall is noticed a second after it begins, which is at the last picture.
            start, time_s = (previous, previous) if kind == STALLED else (self._position, frame.time_s)
            self.ongoing = Event(kind, frame.name, time_s, start, start)
            self.counts[kind] += 1
            self.events.append(self.ongoing)
            del self.events[:-_MAX_EVENTS]
        self.ongoing.end = self._position
        self.ongoing.frames += not frame.stalled
        self.ongoing.peak_distance = max(self.ongoing.peak_distance, verdict.distance)


def _highest(first: list[float], second: list[float]) -> list[float]:
    return list(map(max, first, second)) if first and second else first or second
