"""The figures for attacks on consecutive frames (the paper's Table II).

Every frame has been attacked once. A burst is five of those in a row, put on its own into the clean video.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from askance.arrays import Floats, Ints
from askance.camera.attacks.base import Attack
from askance.camera.attacks.goals import BURST_FRAMES
from askance.camera.attacks.summary import rate_fields
from askance.camera.auditing.outcomes import ATTACKED, HARMLESS, Outcomes
from askance.camera.auditing.results import BurstRow
from askance.camera.auditing.roc import LabelledScores
from askance.monitoring.temporal import COMPARED_RULES, Rule
from askance.monitoring.thresholds import alarm_levels, alarms_bound

# The paper's rule can first raise an alarm at a burst's third frame.
_IN_TIME_FRAMES = 3


def burst_starts(runs: Ints) -> Ints:
    """The first frames of all bursts that fit. Each run opens with a burst's length of clean frames."""
    first = np.searchsorted(runs, runs)
    frames = np.arange(len(runs))
    fits = frames + BURST_FRAMES <= np.searchsorted(runs, runs, side="right")
    starts: Ints = frames[fits & (frames > first) & ((frames - first) % BURST_FRAMES == 0)]
    return starts


def successful_starts(outcomes: Outcomes, attack: str) -> Ints:
    """The first frames of the bursts in which the attack succeeded on every frame."""
    starts = burst_starts(outcomes.runs)
    whole: Ints = starts[outcomes.succeeded(attack)[starts[:, None] + np.arange(BURST_FRAMES)].all(axis=1)]
    return whole


def burst_rows(
    outcomes: Outcomes,
    attacks: Sequence[Attack],
    monitors: Sequence[str],
    rule: Rule,
    thresholds: Mapping[str, Floats],
) -> list[BurstRow]:
    """A row for each attack and monitor, under `rule` and under the standard rules. Stills give none."""
    if len(burst_starts(outcomes.runs)) == 0:
        return []
    return [
        _burst_row(outcomes, attack.text, monitor, scored_rule, thresholds.get(monitor))
        for attack in attacks
        for monitor in monitors
        for scored_rule in dict.fromkeys([rule, *COMPARED_RULES])
    ]


def _burst_row(
    outcomes: Outcomes, attack: str, monitor: str, rule: Rule, thresholds: Floats | None
) -> BurstRow:
    """How often and how soon a monitor catches an attack's bursts, and its alarms on the clean video."""
    runs, units, resampling = outcomes.runs, outcomes.units, outcomes.resampling
    clean = outcomes.scores(monitor)
    attacked, harmless = (outcomes.scores(monitor, attack, version) for version in (ATTACKED, HARMLESS))
    starts = successful_starts(outcomes, attack)
    levels = np.array([_burst_levels(clean, attacked, runs, start, rule) for start in starts])
    levels = levels.reshape(-1, BURST_FRAMES)
    negatives = [alarm_levels(clean, runs, rule)]
    if not np.isnan(harmless).all():
        negatives.append(alarm_levels(np.where(np.isnan(harmless), clean, harmless), runs, rule))
    scores = LabelledScores.of(
        np.concatenate(negatives),
        np.tile(units, len(negatives)),
        levels[:, _IN_TIME_FRAMES - 1],
        units[starts],
    )
    figures: dict[str, Any] = scores[np.isfinite(scores.scores)].accuracy_fields(resampling)
    if thresholds is not None:
        alarms, clean_alarms = levels > thresholds[starts, None], negatives[0] > thresholds
        caught, in_time = alarms.any(axis=1), alarms[:, :_IN_TIME_FRAMES].any(axis=1)
        figures |= rate_fields("caught", caught, units[starts], resampling)
        figures |= rate_fields("caught_by_third_frame", in_time, units[starts], resampling)
        if caught.any():
            figures["mean_delay_frames"] = alarms[caught].argmax(axis=1).mean() + 1
        # An alarm that lasts for several frames counts once.
        figures["false_alarms"] = count = int((clean_alarms & ~np.append(False, clean_alarms[:-1])).sum())
        if hours := outcomes.gaps_s.sum() / 3600:
            figures["false_alarms_per_hour"] = count / hours
            figures["false_alarms_per_hour_bound"] = alarms_bound(count) / hours
    return BurstRow(attack=attack, monitor=monitor, rule=str(rule), bursts=len(starts), **figures)


def _burst_levels(clean: Floats, attacked: Floats, runs: Ints, start: int, rule: Rule) -> Floats:
    """The levels of a burst's frames, given the clean frames that precede it in its run."""
    lead = max(start - rule.window, int(np.searchsorted(runs, runs[start])))
    return rule.levels(np.append(clean[lead:start], attacked[start : start + BURST_FRAMES]))[-BURST_FRAMES:]
