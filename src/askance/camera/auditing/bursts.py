"""Attacks on consecutive frames: the paper's Table II.

Every frame has been attacked once. A burst is five of those in a row, put on its own into the clean video.
"""

from collections.abc import Sequence

import numpy as np

from askance.arrays import Floats, Ints
from askance.camera.attacks.kinds import BURST_FRAMES, Attack
from askance.camera.attacks.summary import rate
from askance.camera.auditing.evidence import Evidence, Series, distances
from askance.camera.auditing.results import BurstRow
from askance.camera.auditing.separation import Scored
from askance.monitoring.temporal import COMPARED_RULES, Rule
from askance.monitoring.thresholds import alarm_levels, alarms_bound

_IN_TIME_FRAMES = 3


def burst_starts(runs: Ints) -> Ints:
    """The first frames of all bursts that fit. Each run opens with a burst's length of clean frames."""
    first = np.searchsorted(runs, runs)
    frames = np.arange(len(runs))
    fits = frames + BURST_FRAMES <= np.searchsorted(runs, runs, side="right")
    starts: Ints = frames[fits & (frames > first) & ((frames - first) % BURST_FRAMES == 0)]
    return starts


def successful_starts(evidence: Evidence, series: Series) -> Ints:
    starts = burst_starts(evidence.runs)
    successful: Ints = starts[series.succeeded[starts[:, None] + np.arange(BURST_FRAMES)].all(axis=1)]
    return successful


def burst_rows(
    evidence: Evidence,
    attacks: Sequence[Attack],
    monitors: list[str],
    rule: Rule,
    thresholds: dict[str, Floats],
) -> list[BurstRow]:
    """Under `rule`, and under the rules that it is compared with. Stills give none."""
    if len(burst_starts(evidence.runs)) == 0:
        return []
    return [
        _burst_row(evidence, attack.text, monitor, own_rule, thresholds.get(monitor))
        for attack in attacks
        for monitor in monitors
        for own_rule in dict.fromkeys([rule, *COMPARED_RULES])
    ]


def _burst_row(
    evidence: Evidence, attack: str, monitor: str, rule: Rule, thresholds: Floats | None
) -> BurstRow:
    series, units, resampling = evidence.series[attack], evidence.units, evidence.resampling
    clean, attacked = distances(evidence.clean, monitor), distances(series.attacked, monitor)
    starts = successful_starts(evidence, series)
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
