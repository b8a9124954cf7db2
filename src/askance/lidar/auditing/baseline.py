"""The baseline gate: pairs an audit's rows with an earlier audit's, and finds what became worse."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from askance.arrays import Ints, Mask
from askance.errors import InputError
from askance.gates.baseline import FALSE_FAILURE_RATE, LEAST_UNITS, Paired, cut_up, is_collapse, p_values
from askance.gates.verdict import MIN_SAMPLES, Reasons
from askance.lidar.attacks import Rules
from askance.lidar.auditing.comparisons import Pair, frame_pairs, object_pairs
from askance.lidar.auditing.results import CLEAN, AuditResults, Row
from askance.lidar.auditing.summary import Audit
from askance.lidar.classes import find_class
from askance.lidar.harm.criteria import Criteria
from askance.text import counted

#: About what it takes to stop from 40 km/h. Gains further away must not hide new hazards this near.
NEAR_M = 15.0
_NEAR_HAZARD = f"hazard within {NEAR_M:g} m"
# Noise seldom causes these, so a collapse in one of them needs no test.
_RARE_HARMS = ("hazard", _NEAR_HAZARD, "reversed", "phantoms_per_frame")
# Data with fewer drives, tracks or frames than the first number is cut into the second number of parts.
_ENOUGH_UNITS, _PARTS = 8, 12


class _Test(NamedTuple):
    row: Row
    figure: str
    paired: Paired
    #: What happened, if it is a change for the worse.
    words: str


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


def counterpart(model: str, baseline: AuditResults) -> str:
    """The name of the baseline's model that `model` is compared with."""
    names = baseline.judged_models
    if len(names) > 1 and model not in names:
        raise InputError(f"the baseline has no model called {model}; it has {', '.join(names)}")
    return model if len(names) > 1 else names[0]


def _row_pairs(results: AuditResults, baseline: AuditResults) -> list[tuple[Row, Row]]:
    """The baseline's row and the audit's, for each that both have."""
    scored = {(found.model, found.class_name): found.objects_fingerprint for found in baseline.findings}
    pairs = []
    for finding in (finding for finding in results.findings if finding.model in results.judged_models):
        before = counterpart(finding.model, baseline)
        if scored.get((before, finding.class_name)) not in (None, finding.objects_fingerprint):
            raise InputError(f"the baseline scored other {finding.class_name} objects; use the same frames")
        for row in results.select(finding.model, finding.class_name):
            pairs += [(old, row) for old in baseline.select(before, row.class_name, row.attack)]
    if (frames := baseline.provenance.data.frames) != results.provenance.data.frames:
        raise InputError(f"the baseline scored {counted(frames, 'frame')}; use the same frames")
    if not pairs:
        raise InputError(
            f"the baseline has no class in common with this audit; it has {', '.join(baseline.sizes)}"
        )
    return pairs


def distinct_objects(audit: Audit, row: Row, chosen: Mask | None = None) -> int:
    """How many of a row's objects there are, or of those `chosen`. A tracked object counts once."""
    units = audit.units[row.model, row.class_name]
    units = units if chosen is None else units[chosen]
    # Tracked data is resampled by drive only if it has many drives, and so many objects.
    return len(np.unique(units) if audit.results.resampled.unit == "track" else units)


def _units(audit: Audit) -> tuple[dict[str, Ints], Ints, bool]:
    """The unit of each class's objects and of each frame, and whether those had to be cut up."""
    classes = {class_name: units for (_, class_name), units in audit.units.items()}
    objects, frames = np.concatenate(list(classes.values())), audit.frame_units
    cut = len(np.unique(objects)) < _ENOUGH_UNITS
    if cut or audit.results.resampled.unit == "track":
        # Objects and frames then have units of their own, which negative numbers tell apart.
        frames = -1 - (cut_up(frames, _PARTS) if len(np.unique(frames)) < _ENOUGH_UNITS else frames)
    if cut:
        ends = np.cumsum([len(units) for units in classes.values()])
        classes = dict(zip(classes, np.split(cut_up(objects, _PARTS), ends[:-1]), strict=True))
    return classes, frames, cut


def _tests(old: Row, row: Row, units: Ints, frame_units: Ints, audit: Audit) -> Iterator[_Test]:
    clean, pairs = row.attack == CLEAN, object_pairs(old, row)
    if clean and (hazard := pairs.get("hazard")):
        near = hazard.counted & (audit.ranges_m[row.model, row.class_name] <= NEAR_M)
        if near.any():
            pairs[_NEAR_HAZARD] = Pair(near, *(side[near[hazard.counted]] for side in hazard[1:]))
    for figure, (among, before, now) in pairs.items():
        change = f"from {100 * before.mean():.1f} to {100 * now.mean():.1f}"
        if figure == "recall":
            yield _Test(row, figure, Paired(~before, ~now, units, clean), f"fell {change}")
        else:
            yield _Test(row, figure, Paired(before, now, units[among], clean), f"rose {change}")
    for figure, (_, before, now) in frame_pairs(old, row).items():
        change = f"from {before.mean():.2f} to {now.mean():.2f}"
        yield _Test(row, figure, Paired(before, now, frame_units, clean), f"rose {change}")
    if old.ap is not None and row.ap is not None and not (old.precisions is None or row.precisions is None):
        paired = Paired(1 - old.precisions, 1 - row.precisions, units, clean)
        # The test is on each frame's AP, and counts only if the benchmark's own figure agrees.
        yield _Test(row, "ap", paired, f"fell from {old.ap:.1f} to {row.ap:.1f}" if row.ap < old.ap else "")


def _worsened(tests: Sequence[_Test], pairs: Sequence[tuple[Row, Row]]) -> list[str]:
    """A sentence for each row in which a figure became worse, the clean rows first."""
    found: dict[str, dict[str, str]] = {
        row.name: {} for _, row in sorted(pairs, key=lambda pair: pair[1].attack != CLEAN)
    }
    for (row, figure, paired, words), p in zip(tests, p_values([test.paired for test in tests]), strict=True):
        if words and p <= FALSE_FAILURE_RATE:
            found[row.name][figure] = f"{words} (p {f'= {p:.1g}' if p >= 0.001 else '< 0.001'})"
        elif paired.primary and figure in _RARE_HARMS and is_collapse(paired):
            found[row.name][figure] = f"{words} (a collapse)"
    # This is all that a version 1 file allows for AP, and it also sees scores that differ between frames.
    for old, row in pairs:
        if old.ap_ci and row.ap_ci and row.ap_ci[1] < old.ap_ci[0] and row.objects >= MIN_SAMPLES:
            words = f"fell from {old.ap:.1f} to {row.ap:.1f} (the intervals do not overlap)"
            found[row.name].setdefault("ap", words)
    return [f"{name}: {'; '.join(map(' '.join, own.items()))}" for name, own in found.items() if own]


def _lost_classes(results: AuditResults, baseline: AuditResults, classes: Sequence[str] | None) -> list[str]:
    return [
        f"{model} is no longer scored on {row.class_name}, as the baseline was"
        for model in results.judged_models
        for row in baseline.select(counterpart(model, baseline), attack=CLEAN)
        if not results.select(model, row.class_name)
        and (classes is None or find_class(row.class_name, classes))
    ]


def _limits(results: AuditResults, baseline: AuditResults, cut: bool) -> Iterator[str]:
    """What the reader of a passed gate must know about the comparison."""
    if baseline.thresholds.zone_m is None:
        yield (
            "The baseline is a version 1 file, so only recall and AP were compared, and not hazards, "
            "phantoms or headings. Audit its model again to gate those."
        )
        if baseline.scaling == "grounded":
            yield "Scaling has changed since, so under a size attack even the same model may differ."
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
    if cut:
        yield (
            f"The objects come from fewer than {_ENOUGH_UNITS} drives, tracks or frames, whose parts were "
            "taken to be independent. An equally good model may fail more often than 5% of the time."
        )


def compare_with_baseline(audit: Audit, baseline: AuditResults, classes: Sequence[str] | None) -> Reasons:
    """`classes` are those that the user asked for, if any: the baseline's others may then be missing."""
    results = audit.results
    check_comparable(baseline, (row.attack for row in results.rows), _rules_of(results))
    pairs, (units, frame_units, cut) = _row_pairs(results, baseline), _units(audit)
    tests = [
        test for old, row in pairs for test in _tests(old, row, units[row.class_name], frame_units, audit)
    ]
    failures = _lost_classes(results, baseline, classes) + _worsened(tests, pairs)
    testable = {
        (row.model, row.class_name)
        for old, row in pairs
        if distinct_objects(audit, row) >= MIN_SAMPLES
        and len(np.unique(units[row.class_name][old.found])) >= LEAST_UNITS
    }
    failures += [
        f"{model}: too few objects or drives to judge. Even losing every object that the baseline found "
        "would not be significant; add frames from more drives"
        for model in results.judged_models
        if all(model != other for other, _ in testable)
    ]
    names = ", ".join(dict.fromkeys(old.model for old, _ in pairs))
    notes = [f"Compared {counted(len(pairs), 'row')} with {names}."]
    if few := dict.fromkeys(
        row.class_name for _, row in pairs if (row.model, row.class_name) not in testable
    ):
        notes.append(
            f"{', '.join(few)}: too few objects or drives to test; only phantoms or a collapse would fail."
        )
    return Reasons(failures, [*notes, *_limits(results, baseline, cut)])


def regressions(
    audit: Audit, baseline: AuditResults | Audit, classes: Sequence[str] | None = None
) -> list[str]:
    """One sentence for each row that is significantly worse than the baseline's: what `--baseline` tests.

    A baseline of one model is compared with every model; otherwise models are paired by name. Too little data
    to judge is a failure too, and so is a class that the audit lacks, unless `classes` leaves it out.
    """
    earlier = baseline.results if isinstance(baseline, Audit) else baseline
    return list(compare_with_baseline(audit, earlier, classes).failures)
