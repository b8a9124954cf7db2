"""From each frame's distance and boxes to a verdict."""

from collections import deque
from dataclasses import dataclass
from typing import Any

from askance.camera.detections import Detections
from askance.camera.monitor.tracking import Tracker, TrackerSettings, Tracks
from askance.monitoring.temporal import Rule


@dataclass(frozen=True)
class Verdict:
    distance: float
    #: This frame's distance is above the threshold.
    suspicious: bool
    #: Enough recent frames were suspicious.
    alarm: bool
    #: `blank`, `frozen` or None. A fault is never an alarm.
    fault: str | None
    #: The frame's boxes were not trusted, and the tracks are predictions.
    coasting: bool
    tracks: Tracks
    detections: Detections

    @property
    def sensor_fault(self) -> bool:
        return self.fault is not None

    def to_json(self) -> dict[str, Any]:
        flags = ("suspicious", "alarm", "sensor_fault", "fault", "coasting")
        return {
            "distance": self.distance,
            **{flag: getattr(self, flag) for flag in flags},
            "tracks": self.tracks.to_json(),
        }


class Guard:
    """The temporal rule and the tracker that it protects."""

    def __init__(self, threshold: float, rule: Rule, tracker: TrackerSettings | None = None) -> None:
        self.threshold, self._rule, self._tracker = threshold, rule, Tracker(tracker)
        self._recent: deque[bool] = deque(maxlen=rule.window)

    def update(self, distance: float, found: Detections) -> Verdict:
        suspicious = bool(distance > self.threshold)
        self._recent.append(suspicious)
        alarm = sum(self._recent) >= self._rule.needed
        # One moved box is enough to bend a track's velocity, so tracks do not wait for the alarm.
        coasting = alarm or suspicious
        tracks = self._tracker.coast() if coasting else self._tracker.update(found)
        return Verdict(distance, suspicious, alarm, None, coasting, tracks, found)

    def report_fault(self, fault: str) -> Verdict:
        self._recent.clear()
        return Verdict(0.0, False, False, fault, True, self._tracker.coast(), Detections.empty())
