"""The baseline gate: finds what is worse in an audit than in an earlier one."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from askance.arrays import Ints, Mask
from askance.gates.baseline import (
    COLLAPSED_COUNT,
    FALSE_FAILURE_RATE,
    LEAST_UNITS,
    Paired,
    cut_up,
    is_collapse,
    is_jump,
    p_values,
)
from askance.gates.requirements import Samples
from askance.gates.verdict import MIN_SAMPLES, MIN_TRACKS, Reasons
from askance.lidar.auditing.baseline_rows import limits, lost_classes, row_pairs
from askance.lidar.auditing.comparisons import Pair, frame_pairs, object_pairs
from askance.lidar.auditing.results import CLEAN, AuditResults, Row
from askance.lidar.auditing.summary import Audit
from askance.text import counted

#: About what it takes to stop from 40 km/h. Gains further away must not hide new hazards this near.
NEAR_M = 15.0
_NEAR_HAZARD = f"hazard within {NEAR_M:g} m"
_RARE_HARMS = ("hazard", _NEAR_HAZARD, "reversed", "phantoms_per_frame")
# Data with fewer drives, tracks or frames than the first number is cut into the second number of parts.
_ENOUGH_UNITS, _PARTS = 8, 12
#: Frames of one drive share their cars, so a test that takes them to be independent needs a wide margin.
P_BY_FRAME = 0.002


class _Test(NamedTuple):
    """One figure of one row, in the baseline and now."""

    row: Row
    figure: str
    paired: Paired
    #: Such as "rose from 9.4 to 32.7". Empty if the figure cannot fail, though it is one of those tested.
    change: str
    #: Each object's frame, if the figure counts objects and its units are drives.
    frames: Ints | None = None

    @property
    def is_rare_harm(self) -> bool:
        """Noise seldom causes these on clean scans, so a large rise needs less proof."""
        return self.row.attack == CLEAN and self.figure in _RARE_HARMS


def object_samples(audit: Audit, row: Row, chosen: Mask, noun: str) -> Samples:
    """How many of a row's objects are `chosen`; or their tracks, if it is those that are too few."""
    # Tracked data is resampled by drive only if it has many drives, and so many tracks.
    tracks = len(np.unique(audit.units[row.model, row.class_name][chosen]))
    if audit.results.resampled.unit == "track" and tracks < MIN_TRACKS:
        return Samples(tracks, f"tracks of {noun}", MIN_TRACKS)
    return Samples(int(chosen.sum()), noun)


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
    clean, pairs, key = row.attack == CLEAN, object_pairs(old, row), (row.model, row.class_name)
    if clean and (hazard := pairs.get("hazard")):
        near = hazard.counted & (audit.ranges_m[key] <= NEAR_M)
        if near.any():
            pairs[_NEAR_HAZARD] = Pair(near, *(side[near[hazard.counted]] for side in hazard[1:]))
    for figure, (among, before, now) in pairs.items():
        change = f"from {100 * before.mean():.1f} to {100 * now.mean():.1f}"
        if figure == "recall":
            yield _Test(row, figure, Paired(~before, ~now, units, clean), f"fell {change}")
        else:
            frames = audit.frames[key][among] if audit.results.resampled.unit == "drive" else None
            yield _Test(row, figure, Paired(before, now, units[among], clean), f"rose {change}", frames)
    for figure, (_, before, now) in frame_pairs(old, row).items():
        # A frame's stored count stops at 255, and the row's own figure does not.
        change = f"rose from {before.mean():.2f} to {getattr(row, figure):.2f}"
        yield _Test(row, figure, Paired(before, now, frame_units, clean), change)
    if old.ap is not None and row.ap is not None and not (old.precisions is None or row.precisions is None):
        # The test is on each frame's AP. One false box lowers that for every track in its frame, and one lost
        # car in every frame of its track. So the frames are tested, and the tracks and benchmark must agree.
        paired = Paired(1 - old.precisions, 1 - row.precisions, frame_units[audit.frames[key]], clean)
        agreed = row.ap < old.ap and (
            audit.results.resampled.unit != "track"
            or p_values([paired._replace(units=units)])[0] <= FALSE_FAILURE_RATE
        )
        yield _Test(row, "ap", paired, f"fell from {old.ap:.1f} to {row.ap:.1f}" if agreed else "")


def _p_text(p: float) -> str:
    return f"p = {p:.1g}" if p >= 0.001 else "p < 0.001"


def _proof(test: _Test, p: float) -> str | None:
    """Why the figure counts as worse, if it does. `p` is that of the test by drive or track."""
    if test.change and p <= FALSE_FAILURE_RATE:
        return _p_text(p)
    if test.is_rare_harm and is_collapse(test.paired):
        return "a collapse"
    # One long drive may hold most of the objects, and yet it is a single coin.
    if test.is_rare_harm and test.frames is not None and is_jump(test.paired):
        [p_by_frame] = p_values([test.paired._replace(units=test.frames)])
        return f"a jump; by frame, {_p_text(p_by_frame)}" if p_by_frame <= P_BY_FRAME else None
    return None


def _row_failures(old: Row, row: Row) -> Iterator[tuple[str, str]]:
    """The figures that are worse by the look of the two rows alone, each with what happened to it."""
    # This is all that a version 1 file allows for AP, and it also sees scores that differ between frames.
    if old.ap_ci and row.ap_ci and row.ap_ci[1] < old.ap_ci[0] and row.objects >= MIN_SAMPLES:
        yield "ap", f"fell from {old.ap:.1f} to {row.ap:.1f} (the intervals do not overlap)"
    # A rare class is in too few drives for any test, but blindness to it is no bad luck.
    all_lost = not row.found.any() and (row.hazard or 0) + (row.outcome_wrong_class or 0) > 99.9
    if row.attack == CLEAN and all_lost and old.found.sum() >= COLLAPSED_COUNT:
        yield "recall", f"fell from {old.recall:.1f} to 0.0 (blind to the class)"


def _worsened(tests: Sequence[_Test], pairs: Sequence[tuple[Row, Row]]) -> Reasons:
    """A failure for each row that became worse, the clean rows first, and notes on what may have."""
    clean_first = sorted(pairs, key=lambda pair: pair[1].attack != CLEAN)
    worse: dict[str, dict[str, str]] = {row.name: {} for _, row in clean_first}
    for test, p in zip(tests, p_values([test.paired for test in tests]), strict=True):
        if proof := _proof(test, p):
            worse[test.row.name][test.figure] = f"{test.change} ({proof})"
    for old, row in pairs:
        for figure, change in _row_failures(old, row):
            worse[row.name].setdefault(figure, change)
    return Reasons(
        [f"{name}: {'; '.join(map(' '.join, own.items()))}" for name, own in worse.items() if own],
        [
            f"{test.row.name}: {test.figure} {test.change}, but this data is too little to rule out chance."
            for test in tests
            if test.is_rare_harm and is_jump(test.paired) and not worse[test.row.name]
        ],
    )


def compare_with_baseline(audit: Audit, baseline: AuditResults, classes: Sequence[str] | None) -> Reasons:
    """`classes` are those that the user asked for, if any: the baseline's others may then be missing."""
    results = audit.results
    pairs, (units, frame_units, cut) = row_pairs(results, baseline), _units(audit)
    tests = [
        test for old, row in pairs for test in _tests(old, row, units[row.class_name], frame_units, audit)
    ]
    worsened, doubts = _worsened(tests, pairs)
    testable = {
        (row.model, row.class_name)
        for old, row in pairs
        if object_samples(audit, row, np.ones(row.objects, bool), "objects").enough
        and len(np.unique(units[row.class_name][old.found])) >= LEAST_UNITS
    }
    untestable = [
        f"{model}: too few objects or drives to judge. Some class needs {MIN_SAMPLES} objects, and the "
        f"baseline must have found it in {LEAST_UNITS} drives, tracks or frames; add frames"
        for model in results.judged_models
        if all(model != other for other, _ in testable)
    ]
    names = ", ".join(dict.fromkeys(old.model for old, _ in pairs))
    notes = [f"Compared {counted(len(pairs), 'row')} with {names}.", *doubts]
    if few := dict.fromkeys(
        row.class_name for _, row in pairs if (row.model, row.class_name) not in testable
    ):
        notes.append(
            f"{', '.join(few)}: too few objects or drives to test; "
            "only phantoms, a collapse or blindness would fail."
        )
    if cut:
        notes.append(
            f"The objects come from fewer than {_ENOUGH_UNITS} drives, tracks or frames, whose parts were "
            "taken to be independent. An equally good model may fail more often than 5% of the time."
        )
    return Reasons(
        [*lost_classes(results, baseline, classes), *worsened, *untestable],
        [*notes, *limits(results, baseline)],
    )


def regressions(
    audit: Audit, baseline: AuditResults | Audit, classes: Sequence[str] | None = None
) -> list[str]:
    """One sentence for each row that is significantly worse than the baseline's: what `--baseline` tests.

    A baseline of one model is compared with every model; otherwise models are paired by name. Too little data
    to judge is a failure too, and so is a class that the audit lacks, unless `classes` leaves it out.
    """
    earlier = baseline.results if isinstance(baseline, Audit) else baseline
    return list(compare_with_baseline(audit, earlier, classes).failures)
