"""An attack's success rate and distortion over all frames and, given labels, the AP before and after it."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from pydantic import BaseModel

from askance.arrays import Ints
from askance.camera.attacks.base import Attack
from askance.camera.attacks.running import AttackOutcome
from askance.camera.detections import Detections
from askance.camera.sources import Frame
from askance.geometry import iou_2d
from askance.metrics.average_precision import average_precision, greedy_hits
from askance.metrics.intervals import Interval, Resampling

_AP_IOU, _AP_MIN_SCORE, _AP_REPLICATES = 0.5, 0.05, 200


class Matches(BaseModel, frozen=True):
    """One frame's boxes of the target class: each one's score, and whether it matches a label."""

    scores: list[float]
    hits: list[bool]
    true_count: int

    @classmethod
    def of(cls, proposals: Detections, frame: Frame, name: str) -> "Matches | None":
        if frame.labels is None:
            return None
        found, truth = proposals.confident(_AP_MIN_SCORE).of_class(name), frame.labels.of_class(name)
        hits = greedy_hits(iou_2d(found.boxes, truth.boxes), found.scores, _AP_IOU)
        if frame.stored_labels is not None:
            # As in COCO, a box that lies mostly within a crowd of its class is neither right nor wrong.
            crowds, boxes = frame.stored_labels.crowds.of_class(name).boxes, found.boxes[:, None]
            shared = np.minimum(boxes[..., 2:], crowds[:, 2:]) - np.maximum(boxes[..., :2], crowds[:, :2])
            counts = hits | (shared.clip(0).prod(axis=2) < _AP_IOU * found.areas[:, None]).all(axis=1)
            found, hits = found[counts], hits[counts]
        return cls(scores=found.scores.tolist(), hits=hits.tolist(), true_count=len(truth))


class AttackSummary(BaseModel, frozen=True):
    """Rates are percentages. Distortions are medians over the successes, in grey levels."""

    attack: str
    goal: str
    #: Frames that had something to attack.
    attempted: int
    successes: int
    attack_success: float | None
    attack_success_ci: Interval | None
    median_linf: float | None
    median_rms: float | None
    median_steps: float | None
    most_steps: int | None
    #: The target class's AP at IoU 0.5 on the labelled frames, before and after.
    ap_clean: float | None
    ap_clean_ci: Interval | None
    ap_attacked: float | None
    ap_attacked_ci: Interval | None


def rate_fields(name: str, hits: ArrayLike, units: ArrayLike, resampling: Resampling) -> dict[str, Any]:
    """The percentage of `hits` as `name`, and its interval as `name_ci`. Both are None without any data."""
    value, interval = resampling.rate(units, hits) if np.size(hits) else (None, None)
    return {name: value, f"{name}_ci": interval}


def summarise(
    attack: Attack,
    outcomes: Sequence[AttackOutcome | None],
    before: Sequence[Matches | None],
    after: Sequence[Matches | None],
    units: Ints,
    resampling: Resampling,
) -> AttackSummary:
    """Each sequence has an entry for each frame. A frame that was not attacked keeps its clean matches."""
    tried = np.array([outcome is not None for outcome in outcomes], bool)
    made = [outcome for outcome in outcomes if outcome is not None]
    won = [(outcome.linf, outcome.rms, outcome.steps) for outcome in made if outcome.succeeded]
    linf, rms, steps = np.median(won, axis=0).tolist() if won else (None, None, None)
    ap_clean, ap_clean_ci = _average_precision(before, units, resampling)
    ap_attacked, ap_attacked_ci = _average_precision(
        [new or old for old, new in zip(before, after, strict=True)], units, resampling
    )
    return AttackSummary(
        attack=attack.text,
        goal=str(attack.goal),
        attempted=len(made),
        successes=len(won),
        **rate_fields("attack_success", [outcome.succeeded for outcome in made], units[tried], resampling),
        median_linf=linf,
        median_rms=rms,
        median_steps=steps,
        most_steps=max((outcome.steps for outcome in made), default=None),
        ap_clean=ap_clean,
        ap_clean_ci=ap_clean_ci,
        ap_attacked=ap_attacked,
        ap_attacked_ci=ap_attacked_ci,
    )


def _average_precision(
    frames: Sequence[Matches | None], units: Ints, resampling: Resampling
) -> tuple[float | None, Interval | None]:
    labelled = [matches for matches in frames if matches is not None]
    true_counts = np.array([matches.true_count for matches in labelled])
    if not true_counts.any():
        return None, None
    frame_units = units[[matches is not None for matches in frames]]
    box_units = frame_units.repeat([len(matches.hits) for matches in labelled])
    scores = np.array([score for matches in labelled for score in matches.scores])
    hits = np.array([hit for matches in labelled for hit in matches.hits], bool)
    value = 100 * average_precision(scores, hits, true_counts.sum())
    replicated = [
        100 * average_precision(scores, hits, draws[frame_units] @ true_counts, draws[box_units])
        for draws in resampling.draws[:_AP_REPLICATES]
    ]
    low, high = resampling.interval(np.array(replicated), value, len(np.unique(frame_units)))
    return value, (max(low, 0.0), min(high, 100.0))
