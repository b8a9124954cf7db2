"""The severity up to which a detector holds under each condition, and the share of AP that it keeps."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from askance.gates.verdict import MIN_SAMPLES
from askance.lidar.attacks import condition_of
from askance.lidar.auditing.holding import ENOUGH_FOUND, crossings, fails, strains
from askance.lidar.auditing.results import ConditionFinding, Limit, LimitStatus, Resilience, Row
from askance.lidar.perturbations import Condition

# A limit is interpolated only between tested severities of which one is at most this many times the other.
# Clean is never one of them: some conditions do most of their harm at the first trace.
_WIDEST_RATIO = 4 + 1e-9


def severity(condition: Condition) -> float:
    """0 when clean, and further from 0 the worse. The other side, such as nose up, is negative."""
    if math.isinf(condition.clean):
        return 1 / condition.amount
    return (condition.amount - condition.clean) * (-1 if condition.worse_when_lower() else 1)


def condition_sweeps(rows: Sequence[Row]) -> dict[str, dict[Condition, Row]]:
    """By name, the built-in conditions among one model's rows of one class, in ascending `severity`.

    The clean row comes first. A condition that left most frames unchanged counts only if it did harm anyway.
    """
    sweeps: dict[str, dict[Condition, Row]] = {}
    for row in rows:
        if row.mostly_unchanged and not any(fails(used[0]) for used in strains(row, rows[0]).values()):
            continue
        if (condition := condition_of(row.attack)) and severity(condition):
            sweeps.setdefault(condition.name, {})[condition] = row
    return {
        name: dict(sorted(each.items(), key=lambda pair: severity(pair[0]))) for name, each in sweeps.items()
    }


def _amount_at(limit: float, side: Sequence[Condition]) -> float | None:
    """The amount that has the severity `limit`, to two digits and rounded towards clean. None for clean."""
    held = [each for each in side if abs(severity(each)) <= abs(limit)]
    if not held or (last := held[-1]) is side[-1] or severity(last) == limit:
        return held[-1].amount if held else None
    amount = 1 / limit if math.isinf(last.clean) else last.clean + limit * (-1) ** last.worse_when_lower()
    step = 1 if last.whole else 10 ** (math.floor(math.log10(abs(amount))) - 1)
    steps = round(amount / step, 6)
    if amount < last.clean:
        return min(round(math.ceil(steps) * step, 12), last.amount)
    return max(round(math.floor(steps) * step, 12), last.amount)


def _limit(sweep: dict[Condition, Row], side: Sequence[Condition], clean: Row) -> Limit:
    """`side` holds the conditions on one side of clean, mildest first."""
    severities = np.array([0, *map(severity, side)])
    interpolated = np.abs(severities) <= _WIDEST_RATIO * np.abs(np.append(0, severities[:-1]))
    used = [strains(sweep[each], clean) for each in side]
    # Each is (figures, severities), where clean uses nothing.
    estimate, worst, best = np.pad([list(each.values()) for each in used], ((1, 0), (0, 0), (0, 0))).T
    amount, sure_amount = (
        _amount_at(min(crossings(severities, strain, interpolated)[0], key=abs), side)
        for strain in (estimate, worst)
    )
    first, first_sure = (int(fails(strain).any(axis=0).argmax()) for strain in (estimate, best))
    tested = [each.amount for each in side]
    status: LimitStatus
    judged = sweep[side[0]].tracks or sweep[side[0]].objects_judged or 0
    if first_sure != 1 and (clean.found.sum() < ENOUGH_FOUND or judged < MIN_SAMPLES):
        status, amount, sure_amount, first = "too_few_objects", None, None, 0
    elif first < 2:
        status = "fails_at_mildest" if first else "edge_of_tested"
    else:
        status = "last_tested" if amount in tested else "interpolated"
    return Limit(
        tested=tested,
        status=status,
        holds_to=amount,
        surely_holds_to=sure_amount,
        fails_at=tested[first - 1] if first else None,
        surely_fails_at=tested[first_sure - 1] if first_sure else None,
        fails_by=[name for name, strain in zip(used[0], estimate[:, first], strict=True) if fails(strain)],
    )


def _ap_figures(groups: Sequence[Sequence[Row]], clean: Row) -> dict[str, Any]:
    """The mean AP over groups that count alike, and its share of clean AP: Robo3D's resilience rate."""
    if (
        clean.found.sum() < ENOUGH_FOUND
        or not clean.ap
        or any(row.ap is None for rows in groups for row in rows)
    ):
        return {}
    ap, low, high = np.mean(
        [np.mean([[row.ap or 0, *(row.ap_ci or (0, 100))] for row in rows], axis=0) for rows in groups],
        axis=0,
    ).tolist()
    kept, (clean_low, clean_high), interval = 100 * ap / clean.ap, clean.ap_ci or (0, 100), None
    if clean_low > 0 and ap > 0:
        # The two intervals are joined as if independent, which errs on the wide side.
        below = math.hypot(math.log(ap / low), math.log(clean_high / clean.ap)) if low > 0 else math.inf
        above = math.hypot(math.log(high / ap), math.log(clean.ap / clean_low))
        interval = kept * math.exp(-below), kept * math.exp(above)
    return {"ap": ap, "ap_ci": (low, high), "ap_kept": kept, "ap_kept_ci": interval}


def _limits(sweep: dict[Condition, Row], clean: Row) -> Iterator[Limit]:
    for sign in (1, -1):
        if side := [each for each in sweep if severity(each) * sign > 0][::sign]:
            yield _limit(sweep, side, clean)


def resilience(rows: Sequence[Row]) -> Resilience | None:
    """Given one model's rows of one class, the clean one first. None if no built-in condition was tested."""
    clean, sweeps = rows[0], condition_sweeps(rows)
    if not sweeps:
        return None
    conditions = [
        ConditionFinding(
            condition=name, limits=list(_limits(sweep, clean)), **_ap_figures([list(sweep.values())], clean)
        )
        for name, sweep in sweeps.items()
    ]
    overall = _ap_figures([list(sweep.values()) for sweep in sweeps.values()], clean)
    return Resilience(
        model=clean.model, class_name=clean.class_name, clean_ap=clean.ap, conditions=conditions, **overall
    )
