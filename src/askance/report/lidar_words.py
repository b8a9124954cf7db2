"""A LiDAR audit's findings, in sentences."""

from askance.lidar.auditing.recall_by_size import ENOUGH_FOUND
from askance.lidar.auditing.results import CLEAN, AuditResults, Edge, Finding, Row


def signed_percent(sigma: float) -> str:
    rounded = round(100 * sigma)
    return f"{rounded:+d}%".replace("-", "−") if rounded else "0%"


def rows_by_sigma(results: AuditResults, model: str, class_name: str) -> dict[float, Row]:
    """The clean row and the blind attacks on all axes alike, by ascending σ."""
    rows = reversed(results.select(model, class_name))
    return dict(sorted({row.sigma: row for row in rows if row.sigma is not None}.items()))


def _reach(edge: Edge | None, direction: str) -> str:
    percent = round(100 * abs(edge.sigma)) if edge else 0
    return f"{percent}% {direction}" if percent else "their real size"


def _holding(finding: Finding, results: AuditResults) -> str | None:
    """The sentence on the range of sizes over which recall holds. None without blind attacks."""
    down, up = finding.holds_down_to, finding.holds_up_to
    edges = [edge for edge in (down, up) if edge is not None]
    kept = f"{finding.class_name} recall" if results.labelled else f"own {finding.class_name} boxes"
    subject = f"{finding.model} keeps {results.thresholds.holding_percent:g}% of its {kept}"
    if not edges:
        return None
    if all(edge.sigma == 0 for edge in edges):
        tested = " and ".join(signed_percent(edge.fails_at or 0) for edge in edges)
        return f"{subject} at none of the changed sizes tested; it fails already at {tested}."
    low, high = _reach(down, "smaller"), _reach(up, "larger")
    if all(edge.fails_at is None for edge in edges):
        return f"{subject} at every size tested, for objects from {low} to {high}."
    untested = "" if down and up else f"; {'larger' if down else 'smaller'} sizes were not tested"
    return f"{subject} for objects from {low} to {high}{untested}."


def sentence(results: AuditResults, finding: Finding) -> str:
    """For one model and class: the sizes over which it holds, and its worst attack of any other kind."""
    model, class_name = finding.model, finding.class_name
    clean, *attacked = results.select(model, class_name)
    found = int(clean.found.sum())
    if found == 0:
        return f"{model} finds none of the {class_name} objects, even unchanged."
    if found < ENOUGH_FOUND:
        counted = f"finds {found} of {clean.objects:,} {class_name} objects"
        counted = counted if results.labelled else f"draws {clean.objects} confident {class_name} boxes"
        question = "at which sizes it holds" if only_sizes(results) else "how well it holds"
        return f"{model} {counted}, too few to say {question}."
    holding = _holding(finding, results)
    rest = [row for row in attacked if not holding or row.mean_abs_sigma is None]
    if holding and not rest:
        return holding
    subject = f"{holding} It" if holding else model
    worst = min(rest, key=lambda row: row.recall or 0, default=None)
    if not results.labelled:
        own = f"its own {clean.objects:,} {class_name} boxes"
        if worst is None:
            return f"{model} was scored against {own}; no attack was run."
        return f"{subject} keeps {worst.recall:.0f}% of {own} under {worst.attack}."
    opening = f"{subject} finds {clean.recall:.0f}% of the {class_name} objects"
    if worst is None:
        return f"{opening}; no attack was run."
    return f"{opening}, and {worst.recall:.0f}% under {worst.attack}."


def only_sizes(results: AuditResults) -> bool:
    """Whether every attack changed the sizes of objects."""
    return all(row.mean_abs_sigma is not None for row in results.rows)


def any_sizes(results: AuditResults) -> bool:
    """Whether any attack changed the sizes of objects."""
    return any(row.mean_abs_sigma is not None for row in results.rows if row.attack != CLEAN)


def tiles(results: AuditResults, class_name: str) -> dict[str, list[Row]]:
    """The headline figures by caption: clean, the usual size attacks, and the worst three of other kinds."""
    figure = "recall" if results.labelled else "boxes kept"
    captions = {
        CLEAN: "at the real sizes" if only_sizes(results) else "when clean",
        "blind:-0.2": "when 20% smaller",
        "blind:0.2": "when 20% larger",
        "model:0.2": "under a search within 20%",
    }
    others = [row for row in results.select(class_name=class_name) if row.mean_abs_sigma is None]
    worst = dict.fromkeys(row.attack for row in sorted(others, key=lambda row: row.recall or 0))
    captions |= {attack: f"under {attack}" for attack in list(worst)[:3]}
    return {
        f"{class_name} {figure} {caption}": rows
        for attack, caption in captions.items()
        if (rows := results.select(class_name=class_name, attack=attack)) and rows[0].recall is not None
    }


def sentences(results: AuditResults) -> list[str]:
    """One for each model and class, the first class first."""
    order = list(results.sizes)
    findings = sorted(results.findings, key=lambda finding: order.index(finding.class_name))
    return [sentence(results, finding) for finding in findings]
