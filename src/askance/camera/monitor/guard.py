"""From each frame's distance and boxes to a verdict."""

from collections import deque

from askance.camera.detections import Detections
from askance.camera.monitor.tracking import Tracker, TrackerSettings
from askance.camera.monitor.verdict import Verdict as Verdict
from askance.monitoring.temporal import Rule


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
        return Verdict(alarm=alarm, coasting=coasting, tracks=tracks, detections=found)
