"""The sentences that summarise camera results, for the terminal and the report."""

from typing import TYPE_CHECKING

from askance.text import counted

if TYPE_CHECKING:
    from askance.camera.attacks.summary import AttackSummary
    from askance.camera.auditing.results import AuditResults, Row
    from askance.monitoring.settings import MonitorSettings


def percent(rate: float) -> str:
    """A whole percentage. Only exactly 0 and 100 are shown as 0% and 100%."""
    whole = round(rate)
    return f"{min(max(whole, 1), 99) if 0 < rate < 100 else whole}%"


def main_rows(results: "AuditResults") -> "list[Row]":
    """The first monitor's rows."""
    return [row for row in results.rows if row.monitor == results.rows[0].monitor]


def _span(values: list[float]) -> str:
    low, high = percent(min(values)), percent(max(values))
    return low if low == high else f"{low} to {high}"


def headline(results: "AuditResults") -> str:
    """How often the attacks succeed, and the first monitor's best and worst share caught."""
    rows = main_rows(results)
    success = [row.attack_success for row in rows if row.attack_success is not None]
    if not success:
        return "The detector found nothing to attack."
    if not any(success):
        return "No attack succeeded."
    subject = "Attacks succeed" if len(success) > 1 else "The attack succeeds"
    opening = f"{subject} on {_span(success)} of the frames tried"
    caught = [(row.tpr, row) for row in rows if row.tpr is not None]
    if not caught:
        return f"{opening}."
    caught.sort(key=lambda pair: -pair[0])
    (most, best), (least, worst) = caught[0], caught[-1]
    others = f" and {percent(least)} of {worst.attack}" if worst is not best else ""
    return (
        f"{opening}. The {best.monitor} monitor catches {percent(most)} of {best.attack}{others}, "
        f"and suspects {best.fpr:.1f}% of clean frames."
    )


def attack_sentence(summary: "AttackSummary") -> str:
    if not summary.attempted:
        return f"{summary.attack}: no frame had anything to attack for the goal {summary.goal}."
    words = f"{summary.attack} succeeded on {summary.successes:,} of {counted(summary.attempted, 'frame')}"
    if summary.median_linf is not None:
        words += f", with a median largest change of {summary.median_linf:g}/255"
    if summary.ap_clean is not None:
        words += f"; AP went from {summary.ap_clean:.1f} to {summary.ap_attacked:.1f}"
    return f"{words}."


def sentences(results: "AuditResults") -> list[str]:
    lines = [headline(results), *map(attack_sentence, results.attacks)]
    return lines + [
        f"{row.attack}: an alarm by the third frame in {percent(row.caught_by_third_frame)} of "
        f"{counted(row.bursts, 'burst')}, and {counted(row.false_alarms or 0, 'alarm')} on the clean video."
        for row in results.bursts
        if (row.monitor, row.rule) == (results.rows[0].monitor, results.thresholds.rule)
        and row.caught_by_third_frame is not None
    ]


def calibration_sentences(settings: "MonitorSettings") -> list[str]:
    record = settings.calibration
    unit = (
        "% of clean frames suspicious"
        if record.budget_unit == "percent of frames"
        else " false alarms an hour"
    )
    if len(settings.checks) == 1:
        opening, subject = f"Threshold {settings.checks[0].threshold:.4f}", "such a threshold gives"
    else:
        listed = ", ".join(f"{check.threshold:.4f} ({check.name})" for check in settings.checks)
        opening, subject = f"Thresholds {listed}", "such thresholds together give"
    return [
        f"{opening}, from {counted(record.frames, 'frame')} that count as "
        f"{counted(record.observations, 'independent observation')}.",
        f"On driving like this, {subject} at most {record.budget:g}{unit} on average.",
        f"With 95% confidence, this data supports a bound of {float(f'{record.bound:.3g}'):,g}{unit}.",
    ]
