"""Words for how far a LiDAR detector holds under weather, sensor faults, mounting errors and lasers."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from askance.lidar.auditing.results import CLEAN, AuditResults, Limit, Resilience
from askance.lidar.perturbations import CONDITIONS
from askance.report.lidar_words import amount_words, percent
from askance.report.page import number
from askance.report.verdict_files import Table
from askance.text import counted

_FIGURES = {"recall": "recall", "hazard": "hazards", "phantoms_per_frame": "phantoms"}


class LimitWords(NamedTuple):
    """One side of one condition."""

    #: "holds", "seems to hold", "fails", "seems to fail" or "cannot be judged". With "seems", the 95%
    #: intervals leave the opposite possible.
    verb: str
    #: Such as "down to about 180 m of visibility", where "about" marks an interpolated amount.
    reach: str
    #: Such as "not at 100 m of visibility, by hazards".
    detail: str = ""


def limit_words(name: str, limit: Limit) -> LimitWords:
    kind = CONDITIONS[name]

    def at(amount: float) -> str:
        return ("" if amount in limit.tested else "about ") + amount_words(kind(amount))

    by = _listed([_FIGURES[figure] for figure in limit.fails_by])
    if limit.status == "too_few_objects":
        return LimitWords("cannot be judged", f"at {at(limit.tested[0])}", "too few objects")
    if limit.holds_to is None:
        sure = limit.surely_fails_at
        later = f" (surely at {at(sure)})" if sure not in (None, limit.fails_at) else ""
        verb = "fails" if sure == limit.fails_at else "seems to fail"
        return LimitWords(verb, f"already at {at(limit.tested[0])}{later}", f"by {by}")
    # A limit is stated as a fact only as far as the intervals bear it out.
    amount = limit.holds_to if limit.surely_holds_to is None else limit.surely_holds_to
    marks = ["only the edge of what was tested"] if amount == limit.tested[-1] else []
    marks += [f"probably to {at(limit.holds_to)}"] if amount != limit.holds_to else []
    reach = f"{'down to' if amount < kind.clean and not kind.signed else 'to'} {at(amount)}"
    return LimitWords(
        "seems to hold" if limit.surely_holds_to is None else "holds",
        f"{reach} ({'; '.join(marks)})" if marks else reach,
        "" if limit.fails_at is None else f"not at {at(limit.fails_at)}, by {by}",
    )


def any_judged(found: Resilience) -> bool:
    """Whether there is a limit or an AP to show."""
    statuses = {limit.status for each in found.conditions for limit in each.limits}
    return found.ap is not None or statuses != {"too_few_objects"}


def _listed(texts: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(texts[:-1]), *texts[-1:]]))


def bounds(results: AuditResults, found: Resilience) -> str:
    """What holding comes to for one model and class, in absolute figures."""
    clean, allowed = results.select(found.model, found.class_name, CLEAN)[0], results.thresholds
    recall = percent(clean.found.mean() * allowed.holding_percent)
    hazards = percent(min((clean.hazard or 0) + (allowed.holding_points or 0), 100))
    phantoms = (clean.phantoms_per_frame or 0) + (allowed.holding_phantoms or 0)
    return (
        f"To hold is to {'find' if results.labelled else 'keep'} at least {recall}, "
        f"with at most {hazards} hazards and {phantoms:.2f} phantoms a frame."
    )


def limit_sentences(results: AuditResults, found: Resilience) -> str:
    """Every limit of one model and class, the failures first."""
    said: dict[str, list[str]] = {}
    for each in found.conditions:
        for words in (limit_words(each.condition, limit) for limit in each.limits):
            said.setdefault(words.verb, []).append(words.reach)
    unjudged = said.pop("cannot be judged", None)
    sentences: list[str] = []
    for verb in ("fails", "holds", "seems to fail", "seems to hold"):
        if reaches := said.get(verb):
            reaches[1:] = [reach.removeprefix("already at ") for reach in reaches[1:]]
            subject = "It" if sentences else f"For {found.class_name} objects, {found.model}"
            sentences.append(f"{subject} {verb} {_listed(reaches)}.")
    if unjudged:
        where = "the other conditions" if sentences else "these conditions"
        sentences.append(
            f"There are too few {found.class_name} objects to say whether {found.model} holds under {where}."
        )
    return " ".join([*sentences, *([bounds(results, found)] if said else [])])


def legend(sentences: Sequence[str]) -> str | None:
    """Explains the words of caution that these `limit_sentences` use."""
    meanings = {
        " seems to ": "“Seems to” means that there is too little data to be sure.",
        " to about ": "“About” marks an interpolated limit.",
    }
    return " ".join(text for word, text in meanings.items() if word in " ".join(sentences)) or None


def ap_sentence(found: Resilience) -> str | None:
    if found.ap_kept is None:
        return None
    least = min(found.conditions, key=lambda each: each.ap or 0)
    sentence = (
        f"Over {counted(len(found.conditions), 'condition')}, {found.model} keeps {found.ap_kept:.0f}% "
        f"of its clean {found.class_name} AP: {found.ap:.1f} of {found.clean_ap:.1f}."
    )
    worst = f" It keeps least under {least.condition}: {least.ap_kept:.0f}%, or {least.ap:.1f}."
    return sentence + worst if len(found.conditions) > 1 else sentence


def _table_rows(found: Resilience) -> Iterator[list[str]]:
    def ap_cells(ap: float | None, kept: float | None) -> list[str]:
        return [number(found.clean_ap), number(ap), number(kept)]

    if not any_judged(found):
        yield [found.model, found.class_name, "all", "too few objects to judge", *ap_cells(None, None)]
        return
    for each in found.conditions:
        for limit in each.limits:
            words = limit_words(each.condition, limit)
            cells = ap_cells(each.ap, each.ap_kept) if limit is each.limits[0] else [""] * 3
            yield [found.model, found.class_name, each.condition, f"{words.verb} {words.reach}", *cells]
    if found.ap_kept is not None and len(found.conditions) > 1:
        yield [found.model, found.class_name, "mean", "", *ap_cells(found.ap, found.ap_kept)]


def limits_table(results: AuditResults) -> Table:
    """For the terminal and `summary.md`, the first class first."""
    order = list(results.sizes)
    by_class = sorted(results.resilience, key=lambda found: order.index(found.class_name))
    header = ["Model", "Class", "Condition", "Limit", "Clean AP", "AP", "AP kept"]
    rows = [row for found in by_class for row in _table_rows(found)]
    return Table("Limits, and the share of clean AP kept", header, rows, text_columns=4)
