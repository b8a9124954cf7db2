"""The single-frame figures: each attack's success, and each monitor against it (the paper's Table I)."""

from typing import Any

import numpy as np

from askance.arrays import Floats
from askance.camera.attacks.base import Attack
from askance.camera.attacks.summary import AttackSummary, rate_fields, summarise
from askance.camera.auditing.outcomes import ATTACKED, HARMLESS, Outcomes
from askance.camera.auditing.results import Curve, Row
from askance.camera.auditing.roc import LabelledScores


def attack_summary(outcomes: Outcomes, attack: Attack) -> AttackSummary:
    attacked, name = outcomes.attacked(attack.text), attack.goal.target
    return summarise(
        attack,
        [result.outcome if result else None for result in attacked],
        [result.matches.get(name) for result in outcomes.clean],
        [result.matches.get(name) if result else None for result in attacked],
        outcomes.units,
        outcomes.resampling,
    )


def row_and_curve(
    outcomes: Outcomes, attack: str, monitor: str, thresholds: Floats | None
) -> tuple[Row, Curve | None]:
    """One monitor's figures against one attack, and its ROC curve if the attack ever succeeded."""
    units, resampling = outcomes.units, outcomes.resampling
    clean = outcomes.scores(monitor)
    attacked, harmless = (outcomes.scores(monitor, attack, version) for version in (ATTACKED, HARMLESS))
    attempted, succeeded = outcomes.attempted(attack), outcomes.succeeded(attack)
    has_harmless = ~np.isnan(harmless)
    # Each rate is given as its hits, and the frames that count.
    rates = {
        "attack_success": (succeeded, attempted),
        "unattacked_success": (outcomes.succeeded_unchanged(attack), attempted),
    }
    figures: dict[str, Any] = {"positives": succeeded.sum(), "negatives": len(clean) + has_harmless.sum()}
    if thresholds is not None:
        figures["threshold"] = np.median(thresholds)
        rates["tpr"] = attacked > thresholds, succeeded
        rates["fpr"] = clean > thresholds, np.ones(len(clean), bool)
        rates["fpr_harmless"] = harmless > thresholds, has_harmless
    for name, (hits, counted) in rates.items():
        figures |= rate_fields(name, hits[counted], units[counted], resampling)
    if not succeeded.any():
        return Row(attack=attack, monitor=monitor, **figures), None
    negatives = np.append(clean, harmless[has_harmless]), np.append(units, units[has_harmless])
    scores = LabelledScores.of(*negatives, attacked[succeeded], units[succeeded])
    figures["auc"], figures["auc_ci"] = scores.auc(resampling)
    fpr, tpr = scores.plotted_curve()
    row = Row(attack=attack, monitor=monitor, **figures, **scores.accuracy_fields(resampling))
    return row, Curve(attack=attack, monitor=monitor, fpr=fpr, tpr=tpr)
