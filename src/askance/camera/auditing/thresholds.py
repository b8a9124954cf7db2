"""The monitors' thresholds in an audit. Each frame gets its own, calibrated without that frame."""

from collections.abc import Sequence

import numpy as np

from askance.arrays import Floats, Ints
from askance.camera.auditing.measuring import CLEAN, FrameResults
from askance.camera.auditing.outcomes import Outcomes
from askance.camera.sources import Frame
from askance.monitoring.budgets import Budget
from askance.monitoring.evidence import EvidenceCounter
from askance.monitoring.temporal import Rule
from askance.monitoring.thresholds import per_frame_threshold, units_needed

_MOST_FOLDS = 250


def calibrated_thresholds(
    frames: Sequence[FrameResults],
    counter: EvidenceCounter[Frame],
    monitors: Sequence[str],
    budget: Budget,
    rule: Rule,
) -> dict[str, float]:
    """The threshold that `calibrate` would give each monitor, on its own, from these clean frames."""
    thresholds = {}
    for name in monitors:
        scores = np.array([frame[CLEAN, CLEAN].check_scores[name] for frame in frames])
        [thresholds[name]], _ = budget.thresholds(scores[:, None], counter, rule)
    return thresholds


def held_out_thresholds(clean: Floats, units: Ints, percent: float) -> Floats:
    """For each frame, the threshold calibrated on the clean scores of the other units. It needs two units."""
    count = units.max() + 1
    folds, thresholds = units * min(count, _MOST_FOLDS) // count, np.empty(len(clean))
    for fold in np.unique(folds):
        thresholds[folds == fold] = per_frame_threshold(clean[folds != fold], units[folds != fold], percent)
    return thresholds


def own_thresholds(
    outcomes: Outcomes, monitors: Sequence[str], percent: float, notes: list[str]
) -> tuple[dict[str, Floats], float]:
    """Thresholds from the audit's own clean frames, and the false-alarm budget that so many can support."""
    others = outcomes.resampling.unit_count - 1
    supported = percent if others >= units_needed(percent) else 100 / (others + 1)
    if supported != percent:
        notes.append(
            f"A threshold for {percent:g}% false alarms needs {units_needed(percent):,} independent "
            f"observations, and each frame here has {others:,} others. The share caught is for a "
            f"budget of {supported:.1f}%. Use more data, or --calibrate-on."
        )
    if not others:
        return {}, supported
    units = outcomes.units
    return {name: held_out_thresholds(outcomes.scores(name), units, percent) for name in monitors}, supported
