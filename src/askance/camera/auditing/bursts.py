"""Attacks on consecutive frames: the paper's Table II, and its section III as a measurement.

Every frame has been attacked once. A burst is five of those in a row, put on its own into the clean video.
"""

import copy
from collections.abc import Iterator, Sequence

import numpy as np

from askance.arrays import Floats, Ints
from askance.camera.attacks.kinds import BURST_FRAMES, Attack
from askance.camera.auditing.evidence import Evidence, Series, distances
from askance.camera.auditing.observing import Observation
from askance.camera.auditing.results import BurstRow, TrackRow
from askance.camera.auditing.separation import Scored
from askance.camera.costs import rate
from askance.camera.detections import plain_class
from askance.camera.guard import Guard
from askance.camera.temporal import Rule
from askance.camera.thresholds import alarm_levels, alarms_bound
from askance.camera.tracking import Tracks
from askance.geometry import iou_2d

#: An attack on a track is kept up for this many frames.
TRACK_HORIZON = 25
# A track whose box overlaps its clean twin's by less than this has left the object.
_ON_OBJECT_IOU = 0.3
_IN_TIME_FRAMES = 3


def burst_starts(runs: Ints) -> Ints:
    """The first frames of all bursts that fit. Each run opens with a burst's length of clean frames."""
    first = np.searchsorted(runs, runs)
    frames = np.arange(len(runs))
    fits = frames + BURST_FRAMES <= np.searchsorted(runs, runs, side="right")
    starts: Ints = frames[fits & (frames > first) & ((frames - first) % BURST_FRAMES == 0)]
    return starts


def _successful_starts(evidence: Evidence, series: Series) -> Ints:
    starts = burst_starts(evidence.runs)
    successful: Ints = starts[series.succeeded[starts[:, None] + np.arange(BURST_FRAMES)].all(axis=1)]
    return successful


def burst_row(
    evidence: Evidence, attack: str, monitor: str, rule: Rule, thresholds: Floats | None
) -> BurstRow:
    series, units, resampling = evidence.series[attack], evidence.units, evidence.resampling
    clean, attacked = distances(evidence.clean, monitor), distances(series.attacked, monitor)
    starts = _successful_starts(evidence, series)
    levels = np.array([_burst_levels(clean, attacked, evidence.runs, start, rule) for start in starts])
    levels = levels.reshape(-1, BURST_FRAMES)
    clean_levels = alarm_levels(clean, evidence.runs, rule)
    mild = distances(series.harmless, monitor)
    quiet = [clean_levels]
    if not np.isnan(mild).all():
        quiet.append(alarm_levels(np.where(np.isnan(mild), clean, mild), evidence.runs, rule))
    # A burst is judged at its third frame, when the paper's rule can first fire.
    scored = Scored.of(
        np.concatenate(quiet), np.tile(units, len(quiet)), levels[:, _IN_TIME_FRAMES - 1], units[starts]
    )
    scored = scored[np.isfinite(scored.distances)]
    accuracy, accuracy_ci = (scored.has_both and scored.cross_validated(resampling)) or (None, None)
    row = BurstRow(
        attack=attack,
        monitor=monitor,
        rule=str(rule),
        bursts=len(starts),
        accuracy=accuracy,
        accuracy_ci=accuracy_ci,
        best_threshold_accuracy=scored.best()[1] if scored.has_both else None,
    )
    if thresholds is None:
        return row
    alarms, on = levels > thresholds[starts, None], clean_levels > thresholds
    caught = alarms.any(axis=1)
    false_alarms, hours = int((on & ~np.append(False, on[:-1])).sum()), evidence.gaps_s.sum() / 3600
    figures: dict[str, object] = {"false_alarms": false_alarms}
    for name, hits in (
        ("caught", caught),
        ("caught_by_third_frame", alarms[:, :_IN_TIME_FRAMES].any(axis=1)),
    ):
        figures[name], figures[f"{name}_ci"] = rate(resampling, units[starts], np.asarray(hits))
    if caught.any():
        figures["mean_delay_frames"] = float(alarms[caught].argmax(axis=1).mean() + 1)
    if hours:
        figures["false_alarms_per_hour"] = false_alarms / hours
        figures["false_alarms_per_hour_bound"] = alarms_bound(false_alarms) / hours
    return row.model_copy(update=figures)


def _burst_levels(clean: Floats, attacked: Floats, runs: Ints, start: int, rule: Rule) -> Floats:
    lead = max(start - rule.window, int(np.searchsorted(runs, runs[start])))
    return rule.levels(np.append(clean[lead:start], attacked[start : start + BURST_FRAMES]))[-BURST_FRAMES:]


def track_row(
    evidence: Evidence, attack: Attack, monitor: str, rule: Rule, thresholds: Floats | None
) -> TrackRow:
    """The attacked frames that it takes to lose the largest target's track. `thresholds` guard it."""
    series = evidence.series[attack.text]
    starts, attacked = set(_successful_starts(evidence, series).tolist()), series.attacked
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
