"""A LiDAR audit's findings, in sentences."""

from askance.lidar.auditing.findings import ENOUGH_FOUND
from askance.lidar.auditing.results import AuditResults, Edge, Finding, Row


def signed_percent(sigma: float) -> str:
    rounded = round(100 * sigma)
    return f"{rounded:+d}%".replace("-", "−") if rounded else "0%"


def sweep(results: AuditResults, model: str, class_name: str) -> dict[float, Row]:
    """The clean row and the blind attacks on all axes alike, by ascending σ."""
    rows = reversed(results.select(model, class_name))
    return dict(sorted({row.sigma: row for row in rows if row.sigma is not None}.items()))


def _reach(edge: Edge, direction: str) -> str:
    percent = round(100 * abs(edge.sigma))
    return f"{percent}% {direction}" if percent else "their real size"


def _holding(finding: Finding, holding_percent: float) -> str | None:
    down, up = finding.holds_down_to, finding.holds_up_to
    edges = [edge for edge in (down, up) if edge is not None]
    subject = f"{finding.model} keeps {holding_percent:g}% of its {finding.class_name} recall"
    if not edges:
        return None
    if all(edge.sigma == 0 for edge in edges):
        tested = " and ".join(signed_percent(edge.fails_at or 0) for edge in edges)
        return f"{subject} at none of the changed sizes tested; it fails already at {tested}."
    low, high = (
        _reach(down, "smaller") if down else "their real size",
        _reach(up, "larger") if up else "their real size",
    )
    if all(edge.fails_at is None for edge in edges):
        return f"{subject} at every size tested, for objects from {low} to {high}."
    untested = "" if down and up else f"; {'larger' if down else 'smaller'} sizes were not tested"
    return f"{subject} for objects from {low} to {high}{untested}."


def sentence(results: AuditResults, finding: Finding) -> str:
    """The range of sizes over which one model holds for one class or, without a sweep, its worst attack."""
    clean, *attacked = results.select(finding.model, finding.class_name)
    if clean.recall == 0:
        return f"{finding.model} finds none of the {finding.class_name} objects, even unchanged."
    if (found := round(clean.recall * clean.objects / 100)) < ENOUGH_FOUND:
        return (
            f"{finding.model} finds {found} of {clean.objects:,} {finding.class_name} objects, "
            "too few to say at which sizes it holds."
        )
    if holding := _holding(finding, results.thresholds.holding_percent):
        return holding
    opening = f"{finding.model} finds {clean.recall:.0f}% of the {finding.class_name} objects"
    if not attacked:
        return f"{opening}; no attack was run."
    worst = min(attacked, key=lambda row: row.recall)
    return f"{opening}, and {worst.recall:.0f}% under {worst.attack}."


def sentences(results: AuditResults) -> list[str]:
    """One for each model and class, the first class first."""
    order = list(results.sizes)
    return [
        sentence(results, finding)
        for finding in sorted(results.findings, key=lambda f: order.index(f.class_name))
    ]
