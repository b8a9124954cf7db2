"""The monitors' thresholds in an audit. Each frame gets its own, calibrated without that frame."""

from collections.abc import Sequence

import numpy as np

from askance.arrays import Floats, Ints
from askance.camera.auditing.outcomes import Outcomes
from askance.monitoring.budgets import Budget
from askance.monitoring.temporal import Rule
from askance.monitoring.thresholds import per_frame_threshold, units_needed

_MOST_FOLDS = 250


def set_thresholds(
    outcomes: Outcomes, calibration: Outcomes | None, monitors: Sequence[str], budget: Budget, rule: Rule
) -> tuple[dict[str, Floats], float, list[str]]:
    """Each monitor's threshold for each frame, the false-alarm budget that they meet, and notes for the user.

    They come from `calibration`, as `calibrate` would set them, or else from the audit's other clean frames.
    If those are too few for `budget`, the budget that is returned is looser. One frame gives no thresholds.
    """
    thresholds, asked = {}, budget.amount
    if calibration:
        for name in monitors:
            [value], _ = budget.thresholds(calibration.scores(name)[:, None], calibration.counter, rule)
            thresholds[name] = np.full(len(outcomes.frames), value)
        return thresholds, asked, [f"In calibration, {note}" for note in calibration.counter.notes]
    if others := outcomes.resampling.unit_count - 1:
        thresholds = {
            name: held_out_thresholds(outcomes.scores(name), outcomes.units, asked) for name in monitors
        }
    if others >= units_needed(asked):
        return thresholds, asked, []
    met = 100 / (others + 1)
    note = (
        f"A threshold for {asked:g}% false alarms needs {units_needed(asked):,} independent observations, "
        f"and only {others:,} are available. The share caught is therefore for a budget of {met:.1f}%. "
        "Use more data, or --calibrate-on."
    )
    return thresholds, met, [note]


def held_out_thresholds(clean: Floats, units: Ints, percent: float) -> Floats:
    """For each frame, the threshold calibrated on the clean scores of the other units. It needs two units."""
    count = units.max() + 1
    folds, thresholds = units * min(count, _MOST_FOLDS) // count, np.empty(len(clean))
    for fold in np.unique(folds):
        thresholds[folds == fold] = per_frame_threshold(clean[folds != fold], units[folds != fold], percent)
    return thresholds
