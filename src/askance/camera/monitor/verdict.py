"""The camera's verdict, and the step that makes it from the checks' results and the detector's boxes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from askance.camera.detections import Detections
from askance.camera.monitor.tracking import Tracker, TrackerSettings, Tracks
from askance.monitoring.checks import CheckResult
from askance.monitoring.temporal import AlarmWindow, Rule
from askance.monitoring.verdict import STALLED, FrameVerdict


@dataclass(frozen=True, kw_only=True)
class Verdict(FrameVerdict):
    #: The first check's score, or 0 on a sensor fault.
    distance: float = 0.0
    #: The frame's boxes were not trusted, and the tracks are predictions.
    coasting: bool
    tracks: Tracks
    detections: Detections

    def to_json(self) -> dict[str, Any]:
        tracking = {"coasting": self.coasting, "tracks": self.tracks.to_json()}
        return {"distance": self.distance} | super().to_json() | tracking


class AlarmAndTracker:
    """Applies the temporal rule, and lets only the boxes of trusted frames reach the tracker."""

    def __init__(self, rule: Rule, settings: TrackerSettings | None = None) -> None:
        self._window, self.tracker = AlarmWindow(rule), Tracker(settings)

    def update(self, checks: Sequence[CheckResult], found: Detections, elapsed_s: float) -> Verdict:
        """The verdict on a frame that came `elapsed_s` after the one before."""
        suspicious = any(result.fired for result in checks)
        alarm = self._window.update(suspicious)
        # One moved box is enough to bend a track's velocity, so tracks do not wait for the alarm.
        coasting = alarm or suspicious
        tracks = self.tracker.coast(elapsed_s) if coasting else self.tracker.update(found, elapsed_s)
        return Verdict(
            checks=tuple(checks),
            distance=checks[0].score,
            suspicious=suspicious,
            alarm=alarm,
            coasting=coasting,
            tracks=tracks,
            detections=found,
        )

    def repeat(self, verdict: Verdict, elapsed_s: float) -> Verdict:
        """The verdict on a copy of the last frame, which had `verdict`. Only time moves on."""
        return replace(verdict, tracks=self.tracker.wait(elapsed_s, coasting=verdict.coasting))

    def report_fault(self, fault: str, elapsed_s: float) -> Verdict:
        """The verdict on a sensor fault, which leaves the alarm's window as it is. A stall is not a frame."""
        tracker = self.tracker
        tracks = tracker.wait(elapsed_s, coasting=True) if fault == STALLED else tracker.coast(elapsed_s)
        return Verdict(fault=fault, coasting=True, tracks=tracks, detections=Detections.empty())
