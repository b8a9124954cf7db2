"""Words for a LiDAR audit's attacks, and sentences on the sizes over which a detector holds."""

from askance.gates.verdict import MIN_SAMPLES
from askance.lidar.attacks import condition_of
from askance.lidar.attacks.parsing import links_of, runs_python
from askance.lidar.auditing.holding import ENOUGH_FOUND, fails, strains
from askance.lidar.auditing.results import CLEAN, AuditResults, Comparison, Edge, Finding, Row
from askance.lidar.harm.hazards import Outcome
from askance.lidar.perturbations import Condition
from askance.text import counted

OUTCOMES = {
    Outcome.FOUND: "found",
    Outcome.MIS_SIZED: "harmlessly mis-sized",
    Outcome.REVERSED: "reversed",
    Outcome.WRONG_CLASS: "wrong class",
    Outcome.TOO_FAR: "reported too far",
    Outcome.VANISHED: "vanished",
}
ALL_AXES = ("length", "width", "height")
_ADJECTIVES = {"length": ("shorter", "longer"), "width": ("narrower", "wider"), "height": ("lower", "taller")}


def signed_percent(sigma: float) -> str:
    rounded = round(100 * sigma)
    return f"{rounded:+d}%".replace("-", "−") if rounded else "0%"


def percent(rate: float) -> str:
    """A rate that is never rounded to 0% or 100%, which would read as "none" or "all"."""
    return f"{min(max(rate, 0.1), 99.9):.1f}%" if 0 < rate < 1 or 99 < rate < 100 else f"{rate:.0f}%"


def blind_change(attack: str) -> tuple[tuple[str, ...], float] | None:
    """The sides that a blind attack scales, and by what σ. None unless it scales each of them alike."""
    kind, _, amounts = attack.partition(":")
    if kind != "blind" or len(links_of(attack)) > 1:
        return None
    sigmas = [float(amount) for amount in amounts.split(",")]
    changed = {axis: sigma for axis, sigma in zip(ALL_AXES, sigmas * 3, strict=False) if sigma}
    return (tuple(changed), max(changed.values())) if len(set(changed.values())) == 1 else None


def size_sweeps(
    results: AuditResults, model: str, class_name: str
) -> dict[tuple[str, ...], dict[float, Row]]:
    """By the sides that they scale, the blind attacks and the clean row in ascending σ."""
    clean, *attacked = results.select(model, class_name)
    sweeps: dict[tuple[str, ...], dict[float, Row]] = {}
    for row in attacked:
        if change := blind_change(row.attack):
            sweeps.setdefault(change[0], {0.0: clean})[change[1]] = row
    return {axes: dict(sorted(sweeps[axes].items())) for axes in sorted(sweeps, key=len, reverse=True)}


def _resized(sigma: float, axes: tuple[str, ...] = ALL_AXES) -> str:
    adjectives = [("smaller", "larger")] if axes == ALL_AXES else [_ADJECTIVES[axis] for axis in axes]
    amount = f"{round(100 * abs(sigma), 1):g}%"
    return f"{amount} {' and '.join(pair[sigma > 0] for pair in adjectives)}" if sigma else "their real size"


def amount_words(built_in: Condition) -> str:
    return built_in.words.replace("-", "−")


def condition(row: Row) -> str:
    """Such as "on clean scans", "when objects are 20% longer" or "with 100 m of visibility"."""
    if row.attack == CLEAN:
        return "on clean scans"
    if change := blind_change(row.attack):
        return f"when objects are {_resized(change[1], change[0])}"
    if built_in := condition_of(row.attack):
        return f"with {amount_words(built_in)}"
    # A chain, or a user's perturbation, may do more than resize.
    only_resizes = len(links_of(row.attack)) == 1 and not runs_python(row.attack)
    if only_resizes and (sigma := row.mean_abs_sigma_attacked):
        return f"when the attacked objects are resized by {percent(100 * sigma)} on average ({row.attack})"
    return f"under {row.attack}"


def zone(results: AuditResults) -> str:
    zone_m = results.thresholds.zone_m
    if isinstance(zone_m, tuple):
        return "in the zone (x {:g} to {:g} m, y {:g} to {:g} m)".format(*zone_m)
    return f"within {zone_m:g} m"


def _span(low: float, high: float, tested: list[float]) -> str:
    """The sizes from σ `low` to `high`. It says where an end is only that of the `tested` σ."""
    edge = "only the edge of what was tested"
    first, last = _resized(round(low, 2)), _resized(round(high, 2))
    first_note, last_note = (f" ({edge})" if end else "" for end in (low <= min(tested), high >= max(tested)))
    if first_note and last_note:
        first_note, last_note = "", f" (both ends are {edge})"
    return f"at sizes from {first}{first_note} to {last}{last_note}"


def hazard_range(results: AuditResults, model: str, class_name: str) -> str | None:
    """The sentence on the tested sizes over which hazards stay near the clean figure."""
    rows = size_sweeps(results, model, class_name).get(ALL_AXES)
    if not rows or (rows[0].objects_judged or 0) < MIN_SAMPLES:
        return None
    hazards = {sigma: row.hazard or 0 for sigma, row in rows.items()}
    failing = [sigma for sigma, row in rows.items() if fails(strains(row, rows[0])["hazard"])[0]]
    below = max((sigma for sigma in failing if sigma < 0), default=-float("inf"))
    above = min((sigma for sigma in failing if sigma > 0), default=float("inf"))
    held = [sigma for sigma in hazards if below < sigma < above]
    beyond = " and ".join(f"{percent(hazards[s])} at {_resized(s)}" for s in (below, above) if s in hazards)
    kind = f"{class_name} hazards" if results.labelled else f"hazards among its own {class_name} boxes"
    if len(held) == 1:
        clean = f"{percent(hazards[0])} at their real size, and already " if results.labelled else "already "
        return f"For {model}, {kind} are {clean}{beyond}."
    span = _span(held[0], held[-1], list(hazards))
    holding = f"For {model}, {kind} are at most {percent(max(map(hazards.__getitem__, held)))} {span}"
    return f"{holding}; they reach {beyond}." if beyond else f"{holding}."


def _recall_range(results: AuditResults, finding: Finding, clean: Row) -> str | None:
    def reach(edge: Edge | None) -> float:
        return edge.sigma if edge else 0

    low, high = reach(finding.holds_down_to), reach(finding.holds_up_to)
    if low == high:
        return None
    floor = clean.found.mean() * results.thresholds.holding_percent
    tested = list(size_sweeps(results, finding.model, finding.class_name)[ALL_AXES])
    return f"at least {percent(floor)} {_span(low, high, tested)}"


def recall_sentence(results: AuditResults, finding: Finding) -> str:
    """The paper's measure for one model and class: when clean, at its worst, and where it holds."""
    model, class_name = finding.model, finding.class_name
    clean, *attacked = results.select(model, class_name)
    found = int(clean.found.sum())
    if found == 0:
        iou = results.thresholds.iou[class_name]
        return f"{model} finds none of the {class_name} objects at IoU {iou:g}, even unchanged."
    if found < ENOUGH_FOUND:
        seen = f"finds {found} of {clean.objects:,} {class_name} objects"
        seen = seen if results.labelled else f"draws {clean.objects} confident {class_name} boxes"
        return f"{model} {seen}, too few to say how well it holds."
    own = f"its own {clean.objects:,} {class_name} boxes"
    opening = f"{model} finds {percent(clean.recall or 0)} of the {class_name} objects"
    if not attacked:
        return f"{opening if results.labelled else f'{model} was scored against {own}'}; no attack was run."
    worst = min(attacked, key=lambda row: row.recall or 0)
    left = percent(worst.recall or 0)
    opening = f"{opening}, and {left}" if results.labelled else f"{model} keeps {left} of {own}"
    sentence = f"At IoU {results.thresholds.iou[class_name]:g}, {opening} {condition(worst)}."
    if holding := _recall_range(results, finding, clean):
        return f"{sentence} It {'finds' if results.labelled else 'keeps'} {holding}."
    return sentence


def comparison_sentences(results: AuditResults) -> list[str]:
    """For each pair of models, the hazards of their first class when clean and where they differ most."""
    pairs: dict[tuple[str, str], list[Comparison]] = {}
    for each in results.comparisons:
        if "hazard" in each.figures:
            pairs.setdefault((each.model, each.other), []).append(each)
    said = []
    for (model, other), compared in pairs.items():
        class_name = compared[0].class_name
        lead = [each for each in compared if each.class_name == class_name]
        widest = max(lead, key=lambda each: abs(each.figures["hazard"].difference))
        for attack, each in {each.attack: each for each in (lead[0], widest)}.items():
            hazard, when = each.figures["hazard"], condition(results.select(model, class_name, attack)[0])
            low, high = hazard.difference_ci or (-100, 100)
            said.append(
                f"{class_name} hazards {when}: {percent(hazard.value)} for {model} and "
                f"{percent(hazard.other)} for {other}, with {counted(hazard.won or 0, 'object')} won and "
                f"{hazard.lost:,} lost. The difference is {hazard.difference:+.1f} points "
                f"({low:+.1f} to {high:+.1f}){', which may be chance' if low <= 0 <= high else ''}."
            )
    return said


def any_sizes(results: AuditResults) -> bool:
    """Whether any attack changed the sizes of objects."""
    return any(row.mean_abs_sigma is not None for row in results.rows if row.attack != CLEAN)


def sentences(results: AuditResults) -> list[str]:
    """The recall of each model and class, the first class first."""
    order = list(results.sizes)
    findings = sorted(results.findings, key=lambda finding: order.index(finding.class_name))
    return [recall_sentence(results, finding) for finding in findings]
