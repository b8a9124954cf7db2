"""Which rows of an audit can be compared with a baseline's, and what that leaves out."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from askance.errors import InputError
from askance.lidar.attacks import Rules
from askance.lidar.auditing.results import CLEAN, AuditResults, Row
from askance.lidar.classes import find_class
from askance.lidar.harm.criteria import Criteria
from askance.text import counted


def check_comparable(baseline: AuditResults, attacks: Iterable[str], rules: Rules) -> None:
    """Refuse a baseline that was made with other settings, since its figures mean something else."""
    theirs, criteria = baseline.thresholds, rules.criteria
    settings = [
        ("--protocol", baseline.protocol, rules.protocol),
        ("--scaling", baseline.scaling, rules.scaling),
        ("--min-score", theirs.min_score, rules.min_score),
        ("--zone", theirs.zone_m, criteria.zone_m),
        ("--tolerance", theirs.tolerance_m, criteria.tolerance_m),
        ("--phantom-score", theirs.phantom_score, criteria.phantom_score),
        *(
            ("--iou", f"{name}={iou}", f"{name}={float(criteria.iou_of(name))}")
            for name, iou in theirs.iou.items()
            if not rules.classes or find_class(name, rules.classes)
        ),
    ]
    if differing := [f"{flag} {old}, not {new}" for flag, old, new in settings if old not in (None, new)]:
        raise InputError(f"the baseline was made with {'; '.join(differing)}")
    if not baseline.labelled:
        raise InputError("a baseline needs labelled data; without labels, each audit scores its own objects")
    attacked = list(dict.fromkeys(row.attack for row in baseline.rows if row.attack != CLEAN))
    if attacked and not set(attacked) & set(attacks):
        raise InputError(f"none of the baseline's attacks is run, such as {attacked[0]}")


def _rules_of(results: AuditResults) -> Rules:
    used = results.thresholds
    assert used.zone_m and used.tolerance_m and used.phantom_score is not None  # noqa: PT018
    criteria = Criteria(used.iou, used.zone_m, used.tolerance_m, used.phantom_score)
    rules = Rules.checked(results.protocol, results.scaling, used.min_score, criteria=criteria)
    return replace(rules, classes=tuple(used.iou))


def _counterpart(model: str, baseline: AuditResults) -> str:
    """The name of the baseline's model that `model` is compared with."""
    names = baseline.judged_models
    if len(names) > 1 and model not in names:
        raise InputError(f"the baseline has no model called {model}; it has {', '.join(names)}")
    return model if len(names) > 1 else names[0]


def _attack_has_changed(row: Row, baseline: AuditResults) -> bool:
    """Version 1 moved sizes far less for the same φ, so the same model would now seem worse."""
    is_version_1 = baseline.thresholds.zone_m is None
    return is_version_1 and baseline.protocol != "paper" and row.attack.startswith("distribution:")


def row_pairs(results: AuditResults, baseline: AuditResults) -> list[tuple[Row, Row]]:
    """The baseline's row and the audit's, for each that both have. Refuses a baseline of other data."""
    check_comparable(baseline, (row.attack for row in results.rows), _rules_of(results))
    scored = {(found.model, found.class_name): found.objects_fingerprint for found in baseline.findings}
    pairs = []
    for finding in (finding for finding in results.findings if finding.model in results.judged_models):
        before = _counterpart(finding.model, baseline)
        if scored.get((before, finding.class_name)) not in (None, finding.objects_fingerprint):
            raise InputError(f"the baseline scored other {finding.class_name} objects; use the same frames")
        for row in results.select(finding.model, finding.class_name):
            earlier = baseline.select(before, row.class_name, row.attack)
            pairs += [(old, row) for old in earlier if not _attack_has_changed(old, baseline)]
    if (frames := baseline.provenance.data.frames) != results.provenance.data.frames:
        raise InputError(f"the baseline scored {counted(frames, 'frame')}; use the same frames")
    if not pairs:
        raise InputError(
            f"the baseline has no class in common with this audit; it has {', '.join(baseline.sizes)}"
        )
    return pairs


def lost_classes(results: AuditResults, baseline: AuditResults, classes: Sequence[str] | None) -> list[str]:
    return [
        f"{model} is no longer scored on {row.class_name}, as the baseline was"
        for model in results.judged_models
        for row in baseline.select(_counterpart(model, baseline), attack=CLEAN)
        if not results.select(model, row.class_name)
        and (classes is None or find_class(row.class_name, classes))
    ]


def limits(results: AuditResults, baseline: AuditResults) -> Iterator[str]:
    """What the reader of a passed gate must know about the comparison."""
    if baseline.thresholds.zone_m is None:
        yield (
            "The baseline is a version 1 file, so only recall and AP were compared, and not hazards, "
            "phantoms or headings. Audit its model again to gate those."
        )
        if baseline.scaling == "grounded":
            yield "Scaling has changed since, so under a size attack even the same model may differ."
        if any(_attack_has_changed(row, baseline) for row in baseline.rows):
            yield "The distribution attack has changed since, so its rows were not compared."
    elif baseline.provenance.data.sha256 != results.provenance.data.sha256:
        yield "The scans or labels differ from the baseline's, so a change may not be the model's doing."
    if baseline.verdict.passed is False:
        yield "The baseline did not pass its own gates."
    if left_out := {row.attack for row in baseline.rows} - {row.attack for row in results.rows}:
        yield f"These attacks of the baseline were not run: {', '.join(sorted(left_out))}."
    shared = {(row.class_name, row.attack) for row in baseline.rows}
    if new := dict.fromkeys(
        row.attack if row.class_name in baseline.sizes else row.class_name
        for row in results.rows
        if (row.class_name, row.attack) not in shared
    ):
        yield f"The baseline lacks these, so they were not compared: {', '.join(new)}."
