"""One monitor against one attack, a frame at a time: the paper's Table I."""

import numpy as np

from askance.arrays import Floats
from askance.camera.attacks.kinds import Attack
from askance.camera.attacks.summary import AttackSummary, rate, summarise
from askance.camera.auditing.evidence import Evidence, distances
from askance.camera.auditing.observing import METERS
from askance.camera.auditing.results import Curve, Row
from askance.camera.auditing.separation import Scored


def _frame_row(
    evidence: Evidence, summary: AttackSummary, monitor: str, thresholds: Floats | None
) -> tuple[Row, Curve | None]:
    """`thresholds` has one for each frame, calibrated without it."""
    attack, units, resampling = summary.attack, evidence.units, evidence.resampling
    series = evidence.series[attack]
    clean, mild, attacked = (
        distances(own, monitor) for own in (evidence.clean, series.harmless, series.attacked)
    )
    won, has_mild = series.succeeded, ~np.isnan(mild)
    scored = Scored.of(
        np.append(clean, mild[has_mild]), np.append(units, units[has_mild]), attacked[won], units[won]
    )
    figures: dict[str, object] = {}
    unchanged = [trial.succeeded_unchanged for trial in series.trials if trial]
    figures["unattacked_success"], figures["unattacked_success_ci"] = rate(
        resampling, units[series.tried], unchanged
    )
    curve = None
    if scored.has_both:
        figures["accuracy"], figures["accuracy_ci"] = scored.cross_validated(resampling) or (None, None)
        figures["auc"], figures["auc_ci"] = scored.auc(resampling)
        figures["best_threshold_accuracy"] = scored.best()[1]
        false, true = scored.thin_curve()
        curve = Curve(attack=attack, monitor=monitor, fpr=false, tpr=true)
    if thresholds is not None:
        figures["threshold"] = float(np.median(thresholds))
        everywhere = np.ones(len(clean), bool)
        for name, values, which in (
            ("tpr", attacked, won),
            ("fpr", clean, everywhere),
            ("fpr_harmless", mild, has_mild),
        ):
            figures[name], figures[f"{name}_ci"] = rate(
                resampling, units[which], values[which] > thresholds[which]
            )
    row = Row(
        attack=attack,
        monitor=monitor,
        attack_success=summary.attack_success,
        attack_success_ci=summary.attack_success_ci,
        positives=int(won.sum()),
        negatives=len(clean) + int(has_mild.sum()),
    )
    return row.model_copy(update=figures), curve


def frame_rows(
    evidence: Evidence,
    attack: Attack,
    summary: AttackSummary,
    monitors: list[str],
    thresholds: dict[str, Floats],
) -> list[tuple[Row, Curve | None]]:
    """For each monitor, and for the meter on the pixels that suits the attack."""
    meters = [METERS[attack.kind]] if attack.variant == "halve" else []
    return [_frame_row(evidence, summary, name, thresholds.get(name)) for name in monitors + meters]


def attack_summary(evidence: Evidence, attack: Attack) -> AttackSummary:
    series = evidence.series[attack.text]
    return summarise(
        attack.text,
        str(attack.goal),
        [trial.outcome if trial else None for trial in series.trials],
        [seen.matches for seen in evidence.clean],
        [seen.matches if seen else None for seen in series.attacked],
        evidence.units,
        evidence.resampling,
    )
