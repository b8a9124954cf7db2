"""How many attacked frames it takes to lose a track (the paper's section III, measured)."""

import copy
from collections.abc import Sequence

import numpy as np

from askance.arrays import Floats
from askance.camera.attacks.base import Attack
from askance.camera.attacks.goals import BURST_FRAMES
from askance.camera.attacks.summary import rate_fields
from askance.camera.auditing.bursts import burst_starts, successful_starts
from askance.camera.auditing.outcomes import ImageResult, Outcomes
from askance.camera.auditing.results import TrackRow
from askance.camera.detections import plain_class
from askance.camera.monitor.tracking import Tracks
from askance.camera.monitor.verdict import AlarmAndTracker
from askance.geometry import iou_2d
from askance.monitoring.checks import CheckResult
from askance.monitoring.temporal import Rule

# A track has left its object once it overlaps the same track in the clean video by less than this.
_ON_OBJECT_IOU = 0.3


def track_rows(
    outcomes: Outcomes, attacks: Sequence[Attack], monitor: str, rule: Rule, thresholds: Floats | None
) -> list[TrackRow]:
    """For each attack that hides objects: the tracker alone, and under `monitor`. Stills give none."""
    if len(burst_starts(outcomes.runs)) == 0:
        return []
    return [
        _track_row(outcomes, attack, monitor, rule, monitor_thresholds)
        for attack in attacks
        if attack.goal.kind == "hide"
        for monitor_thresholds in ([None] if thresholds is None else [None, thresholds])
    ]


def _track_row(
    outcomes: Outcomes, attack: Attack, monitor: str, rule: Rule, thresholds: Floats | None
) -> TrackRow:
    """Attacks the largest target's track from the start of each burst. Without `thresholds`, no monitor."""
    clean, attacked, horizon = outcomes.clean, outcomes.attacked(attack.text), attack.criterion.horizon
    starts = set(successful_starts(outcomes, attack.text).tolist())
    limits = np.full(len(clean), np.inf) if thresholds is None else thresholds

    def step(tracker: AlarmAndTracker, result: ImageResult, frame: int, threshold: float) -> Tracks:
        check = CheckResult(monitor, result.check_scores[monitor], threshold)
        return tracker.update([check], result.found, outcomes.gaps_s[frame]).tracks

    def frames_to_lose(
        tracker: AlarmAndTracker, start: int, victim: int, reference: dict[int, Tracks]
    ) -> float:
        for frame in range(start, start + horizon):
            if frame not in reference or victim not in reference[frame].ids:
                break
            tracks = step(tracker, attacked[frame] or clean[frame], frame, limits[start])
            truth = reference[frame]
            overlap = iou_2d(tracks.boxes[tracks.ids == victim], truth.boxes[truth.ids == victim])
            if not (overlap >= _ON_OBJECT_IOU).any():
                return frame - start + 1
        return np.inf

    lost_after, units = [], []
    for run in np.split(np.arange(len(clean)), np.flatnonzero(np.diff(outcomes.runs)) + 1):
        # Track the clean video, and keep a copy of the tracker as it is before each burst.
        tracker, clean_tracks, copies = AlarmAndTracker(rule), {}, {}
        for frame in run.tolist():
            if frame in starts:
                copies[frame] = copy.deepcopy(tracker)
            clean_tracks[frame] = step(tracker, clean[frame], frame, limits[frame])
        for start, before_burst in copies.items():
            victim = _largest_track(clean_tracks[start - 1], attack.goal.target)
            # A track that ends within the burst anyway says nothing about the attack.
            if victim is not None and victim in clean_tracks[start + BURST_FRAMES - 1].ids:
                lost_after.append(frames_to_lose(before_burst, start, victim, clean_tracks))
                units.append(outcomes.units[start])
    median = float(np.quantile(lost_after, 0.5, method="lower")) if lost_after else np.inf
    return TrackRow(
        attack=attack.text,
        monitor=None if thresholds is None else monitor,
        tracks=len(lost_after),
        **rate_fields("lost_in_burst", np.array(lost_after) <= BURST_FRAMES, units, outcomes.resampling),
        median_frames_to_lose=median if np.isfinite(median) else None,
        horizon=horizon,
    )


def _largest_track(tracks: Tracks, name: str) -> int | None:
    """The id of the largest track of this class that has a detection in this frame."""
    areas = (tracks.boxes[:, 2:] - tracks.boxes[:, :2]).prod(axis=1)
    of_class = np.array([plain_class(label) == plain_class(name) for label in tracks.labels], bool)
    wanted = of_class & ~tracks.coasting
    return int(tracks.ids[wanted][areas[wanted].argmax()]) if wanted.any() else None
