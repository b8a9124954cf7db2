"""The first screen of a LiDAR audit: its worst findings, ranked by harm."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from askance.gates.verdict import MIN_SAMPLES
from askance.lidar.auditing.results import CLEAN, AuditResults, Row
from askance.lidar.auditing.worst_cases import Case
from askance.report import lidar_words as words
from askance.report.first_screen import FirstScreen, Statement
from askance.report.lidar_limits import ap_sentence, legend, limit_sentences
from askance.report.lidar_ranking import family, phantom_score
from askance.report.lidar_steps import next_steps
from askance.report.lidar_words import percent
from askance.text import counted

_SHOWN = 3
#: The figures of harm, with their weights. An object with the wrong heading or class is at least seen.
_WEIGHTS = {"hazard": 1.0, "phantoms_per_frame": 1.0, "reversed": 0.5, "outcome_wrong_class": 0.5}
_VERBS = {
    "hazard": "misses {} or places them too far away",
    "reversed": "reverses the heading of {}",
    "outcome_wrong_class": "gives the wrong class to {}",
}
# An attack's figure is a finding of its own from this multiple of the clean one, or if it rose significantly.
_NOTABLE = 1.25


@dataclass(frozen=True)
class _Harm:
    """One figure of one row."""

    row: Row
    clean: Row
    key: str

    @property
    def value(self) -> float:
        return getattr(self.row, self.key) or 0.0

    @property
    def before(self) -> float | None:
        """The clean figure, if this one is under an attack and the data has labels."""
        return None if self.row is self.clean else getattr(self.clean, self.key)

    @property
    def significant(self) -> bool | None:
        """Whether the rise from clean is beyond its 95% interval. None for figures without a paired one."""
        changes = {"hazard": self.row.hazard_change_ci, "phantoms_per_frame": self.row.phantoms_change_ci}
        interval = changes.get(self.key)
        return None if interval is None else interval[0] > 0

    @property
    def too_few(self) -> bool:
        return self.key != "phantoms_per_frame" and (self.row.objects_judged or 0) < MIN_SAMPLES


def _score(results: AuditResults, harm: _Harm) -> float:
    """Harmful events for every 100 judged objects."""
    if harm.key != "phantoms_per_frame":
        return _WEIGHTS[harm.key] * harm.value
    return phantom_score(results, harm.row)


def _harms(results: AuditResults) -> Iterator[_Harm]:
    """Each figure of harm when clean, and at the worst severity of each attack that raises it."""
    for clean in (row for row in results.select(attack=CLEAN) if row.model in results.judged_models):
        for key in _WEIGHTS:
            harms = [_Harm(row, clean, key) for row in results.select(clean.model, clean.class_name)]
            worst = {family(harm.row.attack): harm for harm in sorted(harms, key=lambda harm: harm.value)}
            for harm in worst.values():
                if harm.value > 0 and (harm.significant or harm.value >= _NOTABLE * (harm.before or 0)):
                    yield harm


def _worst(results: AuditResults) -> list[_Harm]:
    """The worst few. A harm of one model and class counts half each time it recurs, so others show too."""
    ranked = sorted(_harms(results), key=lambda harm: (harm.too_few, -_score(results, harm)))
    repeats, discounted = Counter[object](), []
    for place, harm in enumerate(ranked):
        group = harm.row.model, harm.row.class_name, harm.key
        discounted.append((harm.too_few, -_score(results, harm) / 2 ** repeats[group], place))
        repeats[group] += 1
    return [ranked[place] for place in sorted(place for *_, place in sorted(discounted)[:_SHOWN])]


def _certainty(harm: _Harm, low: str, high: str) -> str:
    unsure = harm.significant is False and harm.row is not harm.clean
    return f"95% interval {low} to {high}{'; the rise may be chance' if unsure else ''}."


def _phantom_statement(results: AuditResults, harm: _Harm) -> tuple[str, str]:
    row, frames = harm.row, results.provenance.data.frames
    before = "" if harm.before is None else f", against {harm.before:.2f} on clean scans"
    low, high = row.phantoms_per_frame_ci or (0, float("inf"))
    return (
        f"draws {harm.value:.2f} phantoms a frame {words.zone(results)}{before}",
        f"{round(harm.value * frames):,} in {counted(frames, 'frame')}, in the {row.class_name} figures: "
        f"boxes on nothing that score {results.thresholds.phantom_score:g} or more. "
        + _certainty(harm, f"{low:.2f}", f"{high:.2f}"),
    )


def _object_statement(results: AuditResults, harm: _Harm) -> tuple[str, str]:
    row, judged = harm.row, harm.row.objects_judged or 0

    def count(share: float | None) -> str:
        return f"{round((share or 0) * judged / 100):,}"

    objects = f"the {row.class_name} objects" if results.labelled else f"its own {row.class_name} boxes"
    before = "" if harm.before is None else f", against {percent(harm.before)} on clean scans"
    verb, detail = _VERBS[harm.key], f"{count(harm.value)} of {judged:,}"
    if row.tracks:
        detail += f" sightings, on {counted(row.tracks, 'track')}"
    if harm.key == "hazard":
        if not (row.outcome_vanished and row.outcome_too_far):
            verb = "misses {}" if row.outcome_vanished else "places {} too far away"
        detail += (
            f": {count(row.outcome_vanished)} with no box, and {count(row.outcome_too_far)} with one over "
            f"{results.thresholds.tolerance_m:g} m too far"
        )
        if (row.longest_miss_frames or 0) > 1:
            detail += f". The longest miss lasts {row.longest_miss_frames} frames"
    certainty = _certainty(harm, *map(percent, getattr(row, f"{harm.key}_ci")))
    return (
        verb.format(f"{percent(harm.value)} of {objects} {words.zone(results)}") + before,
        f"{detail}. {'Too few objects to judge. ' if harm.too_few else ''}{certainty}",
    )


def _statement(results: AuditResults, harm: _Harm) -> Statement:
    describe = _phantom_statement if harm.key == "phantoms_per_frame" else _object_statement
    (what, detail), when = describe(results, harm), words.condition(harm.row)
    named = f" Attack {harm.row.attack}." if harm.row.attack not in when else ""
    return Statement(f"{when[0].upper()}{when[1:]}, {harm.row.model} {what}.", detail + named)


def _no_harm(results: AuditResults) -> Statement:
    """What may be said when no figure of harm is above 0."""
    measured = [row for row in results.rows if row.hazard is not None and row.model in results.judged_models]
    if results.thresholds.zone_m is None:
        return Statement("Harm was not measured: these results are from an earlier release.")
    if not measured:
        cause = f"no object {words.zone(results)} could be judged"
        if not results.labelled and {row.attack for row in results.rows} == {CLEAN}:
            cause = "the data has no labels, and no attack was run"
        return Statement(f"Harm was not measured: {cause}.")
    row = min(measured, key=lambda row: row.objects_judged or 0)
    conditions = counted(len({row.attack for row in measured}), "condition")
    mis_sized = max(each.outcome_mis_sized or 0 for each in measured)
    wrong_size = (
        f" Up to {percent(mis_sized)} have a box of the wrong size, which is no hazard however large."
    )
    return Statement(
        f"No hazard, phantom, wrong class or reversed heading was seen {words.zone(results)} "
        f"for {' or '.join(results.judged_models)}, "
        f"in the {conditions} tested.",
        f"With {counted(row.objects_judged or 0, f'{row.class_name} object')}, the true share of hazards "
        f"could still be {percent(row.hazard_ci[1] if row.hazard_ci else 100)}."
        + (wrong_size if mis_sized else "")
        + ("" if results.labelled else " Objects that the detector never found were not tested."),
    )


def _unjudged(results: AuditResults) -> Iterator[str]:
    for model in results.judged_models:
        rows = [row for row in results.select(model, attack=CLEAN) if row.objects_judged is not None]
        few = [
            f"{row.objects_judged} {row.class_name}"
            for row in rows
            if (row.objects_judged or 0) < MIN_SAMPLES
        ]
        if few:
            yield f"Too few objects {words.zone(results)} to judge {model}: {', '.join(few)}."
        if beyond := sum(row.objects_beyond_range or 0 for row in rows):
            yield (
                f"{model} cannot see {counted(beyond, 'object')} {words.zone(results)}, which its figures "
                "of harm leave out: they are beyond the range that it states."
            )
        if (faint := max((row.faint_phantoms_per_frame or 0 for row in rows), default=0)) >= 1:
            used = results.thresholds
            yield (
                f"{model} also draws {faint:.1f} faint phantoms a frame. Boxes count as finding an object "
                f"from a score of {used.min_score:g}, but as phantoms only from {used.phantom_score:g}."
            )


def _under_conditions(results: AuditResults) -> list[str | None]:
    """For each model's first class, how far it holds and the AP that it keeps."""
    leads = {found.model: found for found in reversed(results.resilience)}
    shown = [leads[model] for model in results.judged_models if model in leads]
    limits = [limit_sentences(results, found) for found in shown]
    return [*limits, legend(limits), *map(ap_sentence, shown)]


def first_screen(results: AuditResults, cases: Sequence[Case] = ()) -> FirstScreen:
    """With the audit's `cases`, the steps include a look at the worst of them."""
    worst, context = _worst(results), _under_conditions(results)
    for model in results.judged_models:
        # The page gives the other classes further down.
        lead = next(finding for finding in results.findings if finding.model == model)
        context += [
            words.hazard_range(results, model, lead.class_name),
            words.recall_sentence(results, lead),
        ]
    return FirstScreen(
        findings=[_statement(results, harm) for harm in worst] or [_no_harm(results)],
        steps=next_steps(
            results, [harm.row for harm in worst], sorted(cases, key=lambda case: case.harm, reverse=True)
        ),
        context=[*filter(None, context), *words.comparison_sentences(results), *_unjudged(results)],
    )
