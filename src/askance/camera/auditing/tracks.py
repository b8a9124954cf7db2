"""What it takes to lose a track: the paper's section III as a measurement."""

import copy
from collections.abc import Iterator, Sequence

import numpy as np

from askance.arrays import Floats
from askance.camera.attacks.kinds import BURST_FRAMES, Attack
from askance.camera.attacks.summary import rate
from askance.camera.auditing.bursts import burst_starts, successful_starts
from askance.camera.auditing.evidence import Evidence
from askance.camera.auditing.observing import Observation
from askance.camera.auditing.results import TrackRow
from askance.camera.detections import plain_class
from askance.camera.monitor.guard import Guard
from askance.camera.monitor.tracking import Tracks
from askance.geometry import iou_2d
from askance.monitoring.temporal import Rule

#: An attack on a track is kept up for this many frames.
TRACK_HORIZON = 25
# A track whose box overlaps its clean twin's by less than this has left the object.
_ON_OBJECT_IOU = 0.3


def track_rows(
    evidence: Evidence, attacks: Sequence[Attack], monitor: str, rule: Rule, thresholds: Floats | None
) -> list[TrackRow]:
    """For each attack that hides objects: the tracker alone, and guarded by `monitor`. Stills give none."""
    if len(burst_starts(evidence.runs)) == 0:
        return []
    return [
        _track_row(evidence, attack, monitor, rule, limits)
        for attack in attacks
        if attack.goal.kind == "hide"
        for limits in ([None] if thresholds is None else [None, thresholds])
    ]


def _track_row(
    evidence: Evidence, attack: Attack, monitor: str, rule: Rule, thresholds: Floats | None
) -> TrackRow:
    """The attacked frames that it takes to lose the largest target's track. `thresholds` guard it."""
    series = evidence.series[attack.text]
    starts, attacked = set(successful_starts(evidence, series).tolist()), series.attacked
    horizon = BURST_FRAMES if attack.kind == "hijack" else TRACK_HORIZON
    limits = np.full(len(attacked), np.inf) if thresholds is None else thresholds
    lost_after, units = [], []
    for frames in np.split(np.arange(len(attacked)), np.flatnonzero(np.diff(evidence.runs)) + 1):
        guard, twins, saved = Guard(np.inf, rule), {}, {}
        for frame in frames.tolist():
            guard.threshold = limits[frame]
            if frame in starts:
                saved[frame] = copy.deepcopy(guard)
            twins[frame] = guard.update(
                evidence.clean[frame].distances[monitor], evidence.clean[frame].found
            ).tracks
        for start, own_guard in saved.items():
            victim = _largest(twins[start - 1], attack.goal.target)
            window = [frame for frame in range(start, start + horizon) if frame in twins]
            # A track that ends within the burst anyway says nothing about the attack.
            if victim is not None and victim in twins[start + BURST_FRAMES - 1].ids:
                seen = [(attacked[frame] or evidence.clean[frame], twins[frame]) for frame in window]
                holding = list(_holding(own_guard, victim, seen, monitor))
                lost_after.append(holding.index(False) + 1 if False in holding else np.inf)
                units.append(evidence.units[start])
    after = np.array(lost_after)
    in_burst, in_burst_ci = rate(evidence.resampling, np.array(units), after <= BURST_FRAMES)
    median = float(np.quantile(after, 0.5, method="lower")) if len(after) else np.inf
    return TrackRow(
        attack=attack.text,
        monitor=None if thresholds is None else monitor,
        tracks=len(after),
        lost_in_burst=in_burst,
        lost_in_burst_ci=in_burst_ci,
        median_frames_to_lose=median if np.isfinite(median) else None,
        horizon=horizon,
    )


def _largest(tracks: Tracks, name: str) -> int | None:
    sides = tracks.boxes[:, 2:] - tracks.boxes[:, :2]
    wanted = (
        np.array([plain_class(label) == plain_class(name) for label in tracks.labels], bool)
        & ~tracks.coasting
    )
    return int(tracks.ids[wanted][sides[wanted].prod(axis=1).argmax()]) if wanted.any() else None


def _holding(
    guard: Guard, victim: int, frames: Sequence[tuple[Observation, Tracks]], monitor: str
) -> Iterator[bool]:
    """Whether the track is still on its object in each frame, for as long as its clean twin lives."""
    for seen, twins in frames:
        if victim not in twins.ids:
            return
        tracks = guard.update(seen.distances[monitor], seen.found).tracks
        overlap = iou_2d(tracks.boxes[tracks.ids == victim], twins.boxes[twins.ids == victim])
        yield bool(overlap.size and overlap[0, 0] >= _ON_OBJECT_IOU)
